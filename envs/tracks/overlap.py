"""Whether tracks are copies of others, whatever their ids, frames, rate, unit and file names.

A mark is a hash of eight steps in which an agent moves. Its upper bits come from positions on a
coarse grid, and so survive rounding. Its lower bits come from nearly exact positions. Run folders
store marks, so the way in which they are made may never change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.scenes import Flags, Floats, Ints, members_of
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.tracks import Tracks

Hashes = NDArray[np.uint64]

LENGTH = 8
CELLS_IN_A_MOVE = 8
MOST_MARKS = 250_000
"""Of larger tracks, the smallest marks are kept. They are a random sample, and alike for copies."""
SHARED = 0.02
"""The least share of the smaller side's marks that makes an overlap."""
SKETCH = 32
_ALL = 2**64 - 1
_FIRST, _COARSE, _EXACT, _CURVED = map(np.uint64, (0xFFFF << 48, 0xFFFFFFF << 20, 0xFFFFE, 1))
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    marks: Hashes
    """Sorted."""
    cell: float
    """The width of the coarse grid. Only fingerprints with the same one can be compared."""
    limit: int = _ALL
    """It has all marks of its tracks up to this one."""

    @classmethod
    def of(cls, timelines: Iterable[Timeline], cell: float, whole: bool = False) -> Fingerprint:
        """Unless `whole`, large tracks are sampled."""
        parts = []
        for timeline in timelines:
            limit = _ALL if whole else _limit_for(len(timeline.tracks.frame))
            parts.append(cls(np.sort(_marks(timeline, cell, limit)[0]), cell, limit))
        return cls.union(parts, whole)

    @classmethod
    def union(cls, parts: Sequence[Fingerprint], whole: bool = False) -> Fingerprint:
        if len(parts) == 1:
            return parts[0]
        marks = np.sort(np.concatenate([part.marks for part in parts]))
        limit = min(part.limit for part in parts)
        if len(marks) > MOST_MARKS and not whole:
            limit = min(limit, int(marks[MOST_MARKS] | ~_FIRST))
        return cls(marks, parts[0].cell)._up_to(limit)

    def curved(self) -> Fingerprint:
        """Leave out uniform motion, which may recur in a recording and cannot be memorised."""
        return replace(self, marks=self.marks[self.marks & _CURVED > 0])

    def sketch(self) -> list[int]:
        """Return its few smallest marks. Tracks that are nearly the same share most of them."""
        return list(map(int, np.unique(self._coarse[: 100 * SKETCH])[:SKETCH]))

    def overlaps(self, other: Fingerprint) -> bool:
        """Tell whether they have more in common than the repeats within each would explain."""
        limit = min(self.limit, other.limit)
        few, many = sorted((self._up_to(limit), other._up_to(limit)), key=lambda f: len(f.marks))
        if not (alike := int(_among(few._coarse, many._coarse).sum())):
            return False
        small, large = len(few.marks), len(many.marks)
        by_chance = 2 * small * large * (few._repeats + many._repeats) / (small**2 + large**2)
        same = _among(few.marks, many.marks).mean()
        return bool(same > 0.5 or alike > max(4, SHARED * small, 10 * by_chance))

    def found_in(self, timelines: Iterable[Timeline]) -> bool:
        return self.overlaps(Fingerprint.of(timelines, self.cell))

    def covers(self, timeline: Timeline) -> Flags:
        """Tell which rows lie between the first and the last copied sample of their scene."""
        frame, scene = timeline.tracks.frame, timeline.scene[timeline.tracks.agent]
        marks, first, last = _marks(timeline, self.cell, self.limit)
        if not self.overlaps(replace(self, marks=np.sort(marks))):
            return np.zeros(len(frame), bool)
        found = _among(marks & (_FIRST | _COARSE), self._coarse)
        begin = np.full(len(timeline.scene), frame.max() + 1)
        end = np.full(len(timeline.scene), frame.min() - 1)
        np.minimum.at(begin, scene[first[found]], frame[first[found]])
        np.maximum.at(end, scene[last[found]], frame[last[found]])
        return np.asarray((frame >= begin[scene]) & (frame <= end[scene]))

    def _up_to(self, limit: int) -> Fingerprint:
        if limit >= self.limit:
            return self
        count = np.searchsorted(self.marks, np.uint64(limit), "right")
        return Fingerprint(self.marks[:count], self.cell, limit)

    @cached_property
    def _coarse(self) -> Hashes:
        return self.marks & (_FIRST | _COARSE)

    @cached_property
    def _repeats(self) -> int:
        return int((self._coarse[1:] == self._coarse[:-1]).sum())


def cell_for(magnitude: Magnitude) -> float:
    return magnitude.move / CELLS_IN_A_MOVE or 1.0


def nearly_same(sketch: Sequence[int], other: Sequence[int]) -> bool:
    return len({*sketch} & {*other}) > 0.8 * max(len(sketch), len(other))


def likeliest_originals(prints: Sequence[Fingerprint]) -> list[int | None]:
    """For each, return the earlier one that was the first to have most of its marks.

    Comparing only these pairs keeps the time linear in the number of fingerprints.
    """
    owner, original = _first_owners([each._coarse for each in prints])
    pairs, counts = np.unique(
        (owner * len(prints) + original)[original < owner], return_counts=True
    )
    likeliest = dict(divmod(int(pair), len(prints)) for pair in pairs[np.argsort(counts)])
    return [likeliest.get(index) for index in range(len(prints))]


def copies_among(timelines: Sequence[Timeline]) -> list[bool]:
    """Tell which recordings hold next to nothing that a larger or an earlier one lacks."""
    sizes = np.array([len(each.tracks.frame) for each in timelines])
    order = np.argsort(-sizes, kind="stable")
    cell, limit = cell_for(Magnitude.of(timelines[order[0]])), _limit_for(sizes.sum() // 4)
    marks = [_marks(timelines[index], cell, limit)[0] for index in order]
    counts = np.array(list(map(len, marks)))
    owner, original = _first_owners(marks)
    known = np.bincount(owner[original < owner], minlength=len(marks))
    return list(map(bool, ((known > 0.9 * counts) & (counts > 0))[np.argsort(order)]))


def with_shared_clock(timeline: Timeline) -> Timeline:
    """Note whether its scenes are overlapping cuts of one recording."""
    overlapping = np.ptp(timeline.bounds[0]) and _repeats_itself(timeline.tracks)
    return replace(timeline, shared_clock=True) if overlapping else timeline


def _repeats_itself(tracks: Tracks) -> bool:
    """Tell whether many of the agents' moves occur twice, at the same frame and place."""
    x, y = tracks.positions.astype(np.float64, copy=False).view(np.uint64).T
    hashes = mixed(mixed(tracks.frame.view(np.uint64), x), y)
    moves = (np.diff(tracks.agent) == 0) & ((x[1:] != x[:-1]) | (y[1:] != y[:-1]))
    hashes = np.sort(mixed(hashes[:-1], hashes[1:])[moves])
    return bool((hashes[1:] == hashes[:-1]).sum() > 0.05 * len(hashes))


def mixed(first: Hashes, second: Hashes) -> Hashes:
    found: Hashes = first * _ODD
    found += second
    found ^= found >> np.uint64(32)
    found *= _ODD
    return found


def _first_owners(marks: Sequence[Hashes]) -> tuple[Ints, Ints]:
    """For all marks in a row, return whose each is, and who was the first to have it."""
    owner, _ = members_of(np.array(list(map(len, marks))))
    _, first, inverse = np.unique(np.concatenate(marks), return_index=True, return_inverse=True)
    return owner, owner[first][inverse]


def _marks(timeline: Timeline, cell: float, limit: int) -> tuple[Hashes, Ints, Ints]:
    """Return the marks up to a limit, and the first and the last row of each."""
    positions, agent = timeline.tracks.positions, timeline.tracks.agent
    starts = _hashed(positions, cell) & _FIRST
    first = np.flatnonzero(starts <= np.uint64(limit))
    lag = timeline.lag[agent[first]]
    whole = first + (LENGTH - 1) * lag < timeline.rows[agent[first] + 1]
    first, lag = first[whole], lag[whole]
    points = [positions.take(first + step * lag, 0) for step in range(LENGTH)]
    coarse = exact = np.zeros(len(first), np.uint64)
    for each in points:
        coarse, exact = mixed(coarse, _hashed(each, cell)), mixed(exact, _hashed(each, cell / 1024))
    bend = (points[3] + points[4] - points[0] - points[-1]) / 2
    curved = (np.hypot(*bend.T) > cell).astype(np.uint64)
    marks = starts[first] | coarse & _COARSE | exact >> np.uint64(44) & _EXACT | curved
    moves = np.hypot(*(points[-1] - points[0]).T) > 4 * cell
    return marks[moves], first[moves], (first + (LENGTH - 1) * lag)[moves]


def _hashed(points: Floats, cell: float) -> Hashes:
    """The grid is shifted, so that round numbers do not fall on its lines."""
    scaled = np.multiply(points, 1 / cell, dtype=np.float64)
    scaled += 0.381966
    x, y = np.floor(scaled, out=scaled).view(np.uint64).T
    return mixed(mixed(x >> np.uint64(32) ^ x, y >> np.uint64(32)), y)


def _limit_for(rows: int) -> int:
    return min(_ALL, int(2**64 * MOST_MARKS / max(int(rows), 1)) | int(~_FIRST))


def _among(hashes: Hashes, ordered: Hashes) -> Flags:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    return np.asarray(
        ordered[np.searchsorted(ordered, hashes).clip(max=len(ordered) - 1)] == hashes
    )
