"""Array helpers of the detectors. Points and velocities in the plane are complex numbers."""

from collections.abc import Mapping
from dataclasses import field, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.scenes import Floats

Points = NDArray[np.complexfloating[Any, Any]]


def empty(dtype: type = float) -> Any:
    """Declare a field of a dataclass that starts as an empty array."""
    return field(default_factory=lambda: np.zeros(0, dtype))


def quantile(values: Floats, share: float = 0.5) -> float:
    """Return an order statistic. On small arrays this is ten times as fast as `np.quantile`."""
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank])


def evenly(count: int, limit: int) -> NDArray[np.int64]:
    """Return at most `limit` evenly spread indices below `count`."""
    size = min(count, limit)
    return np.arange(size) * count // max(size, 1)


def arrays_of(parts: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Copy the fields of nested dataclasses into real arrays, named by their paths."""
    arrays: dict[str, np.ndarray] = {}
    for name, value in vars(parts).items():
        if is_dataclass(value):
            arrays |= arrays_of(value, f"{prefix}{name}.")
        else:
            array = np.array(value, ndmin=1)
            arrays[prefix + name] = array.view(float) if np.iscomplexobj(array) else array
    return arrays


def fill(parts: Any, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
    """Set the fields of nested dataclasses to what `arrays_of` returned."""
    for name, value in vars(parts).items():
        if is_dataclass(value):
            fill(value, arrays, f"{prefix}{name}.")
        else:
            array = np.array(arrays[prefix + name])
            array = array.view(complex) if np.iscomplexobj(value) else array
            setattr(parts, name, array if isinstance(value, np.ndarray) else array.item())
