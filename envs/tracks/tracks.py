"""The samples of a whole recording, one per row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class Tracks:
    """N samples of the agents in one recording, at most one for each agent and frame."""

    name: str
    frame: Ints
    """[N]"""
    agent: Ints
    """[N]"""
    positions: Floats
    """[N, 2]"""
    features: Floats | None = None
    """[N, C], with NaN for a missing value."""

    def where(self, keep: Flags | Ints) -> Tracks:
        """Return the rows that a mask or an array of indices selects."""
        rows = np.flatnonzero(keep) if keep.dtype == bool else keep
        features = None if self.features is None else self.features.take(rows, 0)
        positions = self.positions.take(rows, 0)
        return Tracks(self.name, self.frame[rows], self.agent[rows], positions, features)

    def order(self) -> Ints:
        """Return the indices that sort the rows by agent, and then by frame."""
        if self._is_sorted():
            return np.arange(len(self.frame))
        span = int(np.ptp(self.frame)) + 1
        if span * (int(np.abs(self.agent).max()) + 1) > 2**62:
            return np.lexsort((self.frame, self.agent))
        return np.argsort(self.agent * span + (self.frame - self.frame.min()), kind="stable")

    def sorted(self) -> Tracks:
        return self if self._is_sorted() else self.where(self.order())

    def complete(self) -> Flags:
        """Return a mask of the samples that have all their features."""
        if self.features is None or not self.features.size:
            return np.ones(len(self.frame), bool)
        return np.asarray(~np.isnan(self.features).any(1))

    def gaps(self) -> Ints:
        """Return the frames between consecutive samples of each agent."""
        tracks = self.sorted()
        return np.diff(tracks.frame).compress(np.diff(tracks.agent) == 0)

    def frame_step(self) -> int:
        """Return the most common gap."""
        values, counts = np.unique(self.gaps(), return_counts=True)
        return int(values[counts.argmax()]) if len(values) else 1

    def _is_sorted(self) -> bool:
        agents = np.diff(self.agent)
        return bool((agents >= 0).all() and ((agents > 0) | (np.diff(self.frame) >= 0)).all())
