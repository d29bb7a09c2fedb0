"""Cache the results of long simulations in the user's cache folder."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import numpy as np

from shiftlab.core.files import cache_folder
from shiftlab.envs.scenes import Floats

MAX_CACHE_BYTES = 4 * 2**30
"""Above this size, a folder's least recently used files are removed."""


def cached(folder: str, simulator: Callable[..., Floats], *args: object) -> Floats:
    """Return `simulator(*args)`, cached by its arguments and by the simulators' source code.

    If the file is damaged or cannot be written, the result is simply computed again.
    """
    code = [Path(inspect.getfile(simulator)), *sorted(Path(__file__).parent.glob("*.py"))]
    key = hashlib.sha256(b"".join(file.read_bytes() for file in code))
    for value in map(np.asarray, args):
        key.update(f"{value.dtype} {value.shape}".encode() + value.tobytes())
    path = cache_folder(folder) / f"{key.hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
        with path.open("rb") as file, np.load(file) as stored:  # a zip file checks its own CRC
            array: Floats = stored["array"]
        with suppress(OSError):
            path.touch()
        return array
    array = simulator(*args)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            np.savez(draft := Path(scratch, path.name), array=array)
            draft.replace(path)
        _prune(path.parent)
    return array


def _prune(folder: Path) -> None:
    room = MAX_CACHE_BYTES
    for path in sorted(folder.glob("*.npz"), key=lambda path: -path.stat().st_mtime):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()
