"""The one array form that every source yields."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.errors import DataError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def offsets_of(sizes: Ints) -> Ints:
    """Return the first row of each scene, and one past the last row."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def rows_of(sizes: Ints, chosen: Ints) -> Ints:
    """Return the rows of the agents of the chosen scenes, scene by scene.

    >>> rows_of(np.array([2, 1, 3]), np.array([2, 0])).tolist()
    [3, 4, 5, 0, 1]
    """
    before, after = offsets_of(sizes)[chosen], offsets_of(sizes[chosen])
    return np.arange(after[-1]) + np.repeat(before - after[:-1], sizes[chosen])


@dataclass(frozen=True, eq=False)
class Scenes:
    """S windows of equal length that hold A agents in all, stored scene after scene."""

    positions: Floats
    """[A, observe + predict, 2]"""
    features: Floats
    """[A, observe, C]: one channel for each name in `channels`."""
    sizes: Ints
    """[S]: agents in each scene."""
    recording: NDArray[np.str_]
    """[S]: where each scene was cut from."""
    start: Ints
    """[S]: each scene's first step within its recording."""
    channels: tuple[str, ...] = ()
    step: float = 0.4
    """Seconds between two positions."""
    unit: str = "m"

    @classmethod
    def episodes(cls, positions: Floats, sizes: Ints, observe: int, name: str) -> Scenes:
        """Wrap scenes that have no moment in common, such as separate simulations."""
        return cls(
            positions=positions,
            features=np.zeros((len(positions), observe, 0)),
            sizes=sizes,
            recording=np.full(len(sizes), name),
            start=np.arange(len(sizes)) * positions.shape[1],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Scenes]) -> Scenes:
        """Join scenes that agree in horizon, channels, step and unit."""
        if len({(p.observe, p.predict, p.channels, p.step, p.unit) for p in parts}) != 1:
            raise DataError("Scenes that differ in horizon, channels, step or unit cannot be mixed")
        arrays = ("positions", "features", "sizes", "recording", "start")
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(p, name) for p in parts]) for name in arrays
        }
        return replace(parts[0], **joined)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def agents(self) -> int:
        return len(self.positions)

    @property
    def observe(self) -> int:
        return int(self.features.shape[1])

    @property
    def predict(self) -> int:
        return int(self.positions.shape[1]) - self.observe

    def select(self, chosen: Ints) -> Scenes:
        """Return the scenes with these indices, in this order."""
        rows = rows_of(self.sizes, chosen)
        return replace(
            self,
            positions=self.positions[rows],
            features=self.features[rows],
            sizes=self.sizes[chosen],
            recording=self.recording[chosen],
            start=self.start[chosen],
        )

    def with_channel(self, name: str, values: Floats) -> Scenes:
        """Add a feature channel with values [A, observe]."""
        if name in self.channels:
            raise DataError(f"The scenes already have a feature channel named {name!r}")
        features = np.concatenate([self.features, values[..., None]], axis=-1)
        return replace(self, features=features, channels=(*self.channels, name))

    def overlaps(self, other: Scenes) -> NDArray[np.bool_]:
        """Tell for each scene whether it shares a moment of its recording with one of `other`."""
        length = self.observe + self.predict
        _, recording = np.unique(np.append(self.recording, other.recording), return_inverse=True)
        start = np.append(self.start, other.start)
        time = start + recording * (np.ptp(start) + length)  # recordings laid end to end
        ours, theirs = time[: len(self)], np.sort(time[len(self) :])
        first, end = np.searchsorted(theirs, [ours - length + 1, ours + length])
        return np.asarray(end > first)

    def digest(self) -> str:
        """Return a SHA-256 of everything that a model can see."""
        digest = hashlib.sha256(repr((self.channels, self.observe, self.step)).encode())
        for array in (self.positions, self.features.astype(np.float32), self.sizes):
            digest.update(array.tobytes())
        return digest.hexdigest()
