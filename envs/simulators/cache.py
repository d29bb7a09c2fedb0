"""Keep arrays that take long to compute in the user's cache folder."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import numpy as np

from shiftlab.core.files import cache_folder
from shiftlab.envs.scenes import Floats

LARGEST_CACHE = 4 * 2**30
"""Past this many bytes in a folder, the files that were used longest ago are removed."""


def cached(folder: str, key: bytes, compute: Callable[[], Floats]) -> Floats:
    """Return what `compute` gives. A damaged file or a full disk only costs the time again."""
    path = cache_folder(folder) / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
        with path.open("rb") as file, np.load(file) as stored:  # a zip file checks its own CRC
            array: Floats = stored["array"]
        with suppress(OSError):
            path.touch()
        return array
    array = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            np.savez(draft := Path(scratch, path.name), array=array)
            draft.replace(path)
        _prune(path.parent)
    return array


def _prune(folder: Path) -> None:
    room = LARGEST_CACHE
    for path in sorted(folder.glob("*.npz"), key=lambda path: -path.stat().st_mtime):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()
