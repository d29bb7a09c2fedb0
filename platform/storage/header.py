"""The header of a weights file: the model's kind, settings and shape."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from shiftlab.core.errors import DamagedRun, ModelError, ShiftlabError
from shiftlab.models.forecaster import Shape


def read_header(path: Path) -> dict[str, Any]:
    with reading_weights(path), safe_open(path, "pt") as file:
        header: dict[str, Any] = json.loads((file.metadata() or {})["shiftlab"])
        shape = {k: tuple(v) if isinstance(v, list) else v for k, v in header["shape"].items()}
        return header | {"shape": Shape(**shape)}  # type: ignore[arg-type]


@contextmanager
def reading_weights(path: Path) -> Iterator[None]:
    """Report errors from reading a weights file as `DamagedRun`."""
    try:
        yield
    except ModelError:
        raise
    except (SafetensorError, KeyError, ValueError, RuntimeError, ShiftlabError) as error:
        raise DamagedRun(
            f"{path} is damaged ({error}). Delete it, and run the command that made it again"
        ) from error
