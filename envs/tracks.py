"""Whole recordings, as rows of sightings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Floats, Ints, members_of

MOST_UPSAMPLING = 20
LONGEST_STEP = 1.5
"""Two sightings that are this many steps apart have a gap between them."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """N sightings of agents in one recording, at most one for each agent and frame."""

    name: str
    frame: Ints
    """[N]"""
    agent: Ints
    """[N]"""
    positions: Floats
    """[N, 2]"""
    features: Floats | None = None
    """[N, C], with NaN for a missing value."""

    def where(self, keep: NDArray[np.bool_] | Ints) -> Tracks:
        """Return the sightings for which `keep` holds, or those that it lists."""
        rows = np.flatnonzero(keep) if keep.dtype == bool else keep
        features = None if self.features is None else self.features.take(rows, 0)
        positions = self.positions.take(rows, 0)
        return Tracks(self.name, self.frame[rows], self.agent[rows], positions, features)

    def order(self) -> Ints:
        """Return the rows by agent, and then by frame."""
        if self._is_sorted():
            return np.arange(len(self.frame))
        span = int(np.ptp(self.frame)) + 1
        if span * (int(np.abs(self.agent).max()) + 1) > 2**62:
            return np.lexsort((self.frame, self.agent))
        return np.argsort(self.agent * span + (self.frame - self.frame.min()), kind="stable")

    def sorted(self) -> Tracks:
        return self if self._is_sorted() else self.where(self.order())

    def complete(self) -> NDArray[np.bool_]:
        """Tell which sightings have all their features."""
        if self.features is None:
            return np.ones(len(self.frame), bool)
        return np.asarray(~np.isnan(self.features).any(1))

    def gaps(self) -> Ints:
        """Return the frames between each two consecutive sightings of an agent."""
        tracks = self.sorted()
        return np.diff(tracks.frame).compress(np.diff(tracks.agent) == 0)

    def frame_step(self) -> int:
        """Return the most common gap."""
        values, counts = np.unique(self.gaps(), return_counts=True)
        return int(values[counts.argmax()]) if len(values) else 1

    def joined(self, step: float) -> NDArray[np.bool_]:
        """Tell, in sorted tracks, whether the next sighting goes on from each without a gap."""
        follows = (np.diff(self.agent) == 0) & (np.diff(self.frame) < LONGEST_STEP * step)
        return np.append(follows, False)

    def resampled(self, every: float, step: float | None = None) -> Tracks:
        """Interpolate at every so many frames, which are then numbered 0, 1, 2, ...

        No gap is bridged: two sightings are joined only if they are about one `step` apart.
        """
        if not len(self.frame):
            return self
        tracks = self.sorted()
        step = step or tracks.frame_step()
        check_upsampling(self.name, step, every)
        time = ((tracks.frame - tracks.frame.min()) / every).round(6)
        joined = tracks.joined(step)
        following = np.arange(len(time)) + joined
        first = np.ceil(time)
        counts = np.where(joined, np.ceil(time[following]) - first, first == time).astype(np.int64)
        before, rank = members_of(counts)
        frame = first[before] + rank
        share = (frame - time[before]) / np.where(joined, time[following] - time, 1)[before]
        after = np.where(share > 0, following[before], before)

        def between(values: Floats) -> Floats:
            start = values.take(before, 0)
            return np.asarray(start + share[:, None] * (values.take(after, 0) - start))

        features = None if tracks.features is None else between(tracks.features)
        agent, positions = tracks.agent[before], between(tracks.positions)
        return Tracks(self.name, frame.astype(np.int64), agent, positions, features)

    def _is_sorted(self) -> bool:
        agents = np.diff(self.agent)
        return bool((agents >= 0).all() and ((agents > 0) | (np.diff(self.frame) >= 0)).all())


def check_upsampling(name: str, step: float, every: float) -> None:
    if step > MOST_UPSAMPLING * every:
        raise DataError(
            f"{name}: its sightings are {step / every:.3g} steps apart, too far to "
            "interpolate. Check data.step and data.rate"
        )
