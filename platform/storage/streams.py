"""A saved stream: one safetensors file, with its other values as JSON in the header."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import BLANK_CHECKSUM, checksum_matches, with_checksum, write
from shiftlab.models.forecaster import Forecaster

FORMAT = 1
HEADER = "shiftlab stream"


@dataclass(frozen=True)
class SavedStream:
    values: Mapping[str, Any]
    arrays: Mapping[str, Mapping[str, NDArray[Any]]]
    """By the part of the stream that they belong to."""

    def write(self, path: Path) -> None:
        """Write the file atomically. It replaces nothing but an earlier saved stream."""
        path = path.expanduser()
        if path.is_dir() or (path.exists() and path.stat().st_size and not _is_stream(path)):
            raise ShiftlabError(f"{path} exists and is no saved stream. Choose another name")
        tensors = {
            f"{part}/{name}": np.array(array, order="C")
            for part, arrays in self.arrays.items()
            for name, array in arrays.items()
        }
        header = {"checksum": BLANK_CHECKSUM, "format": FORMAT, **self.values}
        write(path, with_checksum(save(tensors, {HEADER: json.dumps(header)})))

    @classmethod
    def read(cls, path: Path) -> Self:
        path = path.expanduser()
        if not path.is_file():
            raise ShiftlabError(f"There is no saved stream at {path}")
        with _reading(path), safe_open(path, "np") as file:
            values = json.loads((file.metadata() or {})[HEADER])
            if not checksum_matches(content := path.read_bytes()):
                raise ValueError("its checksum does not match")
            if values["format"] > FORMAT:
                raise ShiftlabError(f"{path} was saved by a later release of Shiftlab")
            arrays: dict[str, dict[str, NDArray[Any]]] = {}
            for key, array in load(content).items():
                part, name = key.split("/", 1)
                arrays.setdefault(part, {})[name] = array
        return cls(values, arrays)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Report errors from reading a saved stream in plain words."""
    try:
        yield
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ShiftlabError(f"{path} is damaged, or is no saved stream ({error})") from error


def model_digest(model: Forecaster) -> str:
    """Return a hash of a model's shape and weights, by which a saved stream knows its model."""
    shape = model.shape
    digest = hashlib.sha256(repr((shape.observe, shape.predict, shape.step)).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def _is_stream(path: Path) -> bool:
    with path.open("rb") as file:
        return HEADER.encode() in file.read(100)
