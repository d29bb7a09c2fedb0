"""The positions of the last few steps, cut into short pieces of tracks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.forecasting.alarms.arrays import Points, empty

PIECE = 5
"""Positions in a piece of a track, and steps between two cuts."""
MARGIN = 3
"""Steps that a track must be missing before its start, or after its end."""
KEPT = 2 * PIECE + MARGIN
UNEVEN = 3.5
"""A piece whose longest step takes this many times its shortest spans a pause, and is left out."""


class Pieces(NamedTuple):
    """N runs of consecutive positions of one track. They overlap."""

    track: Ints
    """[N]"""
    times: Floats
    """[N, PIECE]"""
    points: Points
    """[N, PIECE]"""
    age: Ints
    """[N]: the steps since each piece's last position."""
    starts: Flags
    """[N]: whether its first position is where its track starts. Each start is given once."""
    ends: Flags
    """[N]: likewise for its last position."""


@dataclass
class Trails:
    """One row for each track at each of the last steps."""

    steps: int = 0
    step: Ints = empty(np.int64)
    track: Ints = empty(np.int64)
    time: Floats = empty()
    point: Points = empty(complex)

    def add(self, time: float, tracks: Ints, points: Points) -> None:
        self.steps += 1
        old = slice(self.step.searchsorted(self.steps - KEPT, "right"), None)
        self.step = np.concatenate([self.step[old], np.full(len(tracks), self.steps)])
        self.time = np.concatenate([self.time[old], np.full(len(tracks), time)])
        self.track = np.concatenate([self.track[old], tracks])
        self.point = np.concatenate([self.point[old], points])

    def pieces(self) -> Pieces:
        """Cut the tracks into pieces. Call this every `PIECE` steps."""
        order = self.track.argsort(kind="stable")
        track, age = self.track[order], self.steps - self.step[order]
        edges = np.concatenate([[True], track[1:] != track[:-1], [True]])
        starts = _apart(edges[:-1], age) & (age >= PIECE) & (age < 2 * PIECE)
        ends = _apart(edges[1:], age) & (age >= MARGIN) & (age < MARGIN + PIECE)
        first = np.flatnonzero(track[PIECE - 1 :] == track[: 1 - PIECE])
        rows = order[first[:, None] + np.arange(PIECE)]
        gaps = np.diff(self.time[rows.T], axis=0)
        even = gaps.max(0) < UNEVEN * gaps.min(0)
        first, rows = first[even], rows[even]
        last = first + PIECE - 1
        return Pieces(
            track[first], self.time[rows], self.point[rows], age[last], starts[first], ends[last]
        )


def _apart(edges: Flags, age: Ints) -> Flags:
    """Leave out the starts or ends that all tracks share, as at a pause or a tracker's restart."""
    present = np.bincount(age)
    shared = (np.bincount(age, edges) == present) & (present > 2)
    return np.asarray(edges & ~shared[age])
