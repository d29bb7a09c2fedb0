"""Detect copied tracks, even under other ids, frames, rates, units and file names.

A fingerprint has a hash for each stretch of eight steps in which an agent moves. Its upper bits
come from positions on a coarse grid, and so survive rounding. Its lower bits come from nearly exact
positions. Run folders store these hashes, so the way they are computed must never change.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.scenes import Flags, Floats, Ints, members_of
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.timeline import Timeline

Hashes = NDArray[np.uint64]

HASHED_STEPS = 8
MAX_HASHES = 250_000
"""Beyond this, only the smallest hashes are kept: a random sample that is the same for copies."""
MIN_SHARED = 0.02
"""The share of the smaller fingerprint's hashes that must match for an overlap."""
SKETCH_SIZE = 32
_ALL = 2**64 - 1
_FIRST, _COARSE, _EXACT, _CURVED = map(np.uint64, (0xFFFF << 48, 0xFFFFFFF << 20, 0xFFFFE, 1))
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Hashes that identify a set of tracks."""

    hashes: Hashes
    """Sorted."""
    cell: float
    """The width of the coarse grid. Only fingerprints with the same width can be compared."""
    limit: int = _ALL
    """All of the tracks' hashes up to this value are included."""

    @classmethod
    def of(cls, timelines: Iterable[Timeline], cell: float, whole: bool = False) -> Self:
        """Hash some tracks. Large ones are subsampled, unless `whole` is set."""
        parts = []
        for timeline in timelines:
            limit = _ALL if whole else _limit_for(len(timeline.tracks.frame))
            parts.append(cls(np.sort(_hashes_of(timeline, cell, limit)[0]), cell, limit))
        return cls.union(parts, whole)

    @classmethod
    def union(cls, parts: Sequence[Self], whole: bool = False) -> Self:
        if len(parts) == 1:
            return parts[0]
        hashes = np.sort(np.concatenate([part.hashes for part in parts]))
        limit = min(part.limit for part in parts)
        if len(hashes) > MAX_HASHES and not whole:
            limit = min(limit, int(hashes[MAX_HASHES] | ~_FIRST))
        return cls(hashes, parts[0].cell)._up_to(limit)

    def curved(self) -> Self:
        """Drop the hashes of uniform motion, which can recur by chance and cannot be memorised."""
        return replace(self, hashes=self.hashes[self.hashes & _CURVED > 0])

    def sketch(self) -> list[int]:
        """Return the smallest few hashes (MinHash). Nearly equal tracks share most of them."""
        return list(map(int, np.unique(self._coarse[: 100 * SKETCH_SIZE])[:SKETCH_SIZE]))

    def overlaps(self, other: Self) -> bool:
        """Return whether the two share more hashes than the repeats within each would explain."""
        limit = min(self.limit, other.limit)
        few, many = sorted((self._up_to(limit), other._up_to(limit)), key=lambda f: len(f.hashes))
        if not (alike := int(_isin_sorted(few._coarse, many._coarse).sum())):
            return False
        small, large = len(few.hashes), len(many.hashes)
        by_chance = 2 * small * large * (few._repeats + many._repeats) / (small**2 + large**2)
        same = _isin_sorted(few.hashes, many.hashes).mean()
        return bool(same > 0.5 or alike > max(4, MIN_SHARED * small, 10 * by_chance))

    def found_in(self, timelines: Iterable[Timeline]) -> bool:
        return self.overlaps(Fingerprint.of(timelines, self.cell))

    def covers(self, timeline: Timeline) -> Flags:
        """Return a mask of the rows between the first and the last copied sample of each scene."""
        frame, scene = timeline.tracks.frame, timeline.scene[timeline.tracks.agent]
        hashes, first, last = _hashes_of(timeline, self.cell, self.limit)
        if not self.overlaps(replace(self, hashes=np.sort(hashes))):
            return np.zeros(len(frame), bool)
        found = _isin_sorted(hashes & (_FIRST | _COARSE), self._coarse)
        begin = np.full(len(timeline.scene), frame.max() + 1)
        end = np.full(len(timeline.scene), frame.min() - 1)
        np.minimum.at(begin, scene[first[found]], frame[first[found]])
        np.maximum.at(end, scene[last[found]], frame[last[found]])
        return np.asarray((frame >= begin[scene]) & (frame <= end[scene]))

    def _up_to(self, limit: int) -> Self:
        if limit >= self.limit:
            return self
        count = np.searchsorted(self.hashes, np.uint64(limit), "right")
        return type(self)(self.hashes[:count], self.cell, limit)

    @cached_property
    def _coarse(self) -> Hashes:
        return self.hashes & (_FIRST | _COARSE)

    @cached_property
    def _repeats(self) -> int:
        return int((self._coarse[1:] == self._coarse[:-1]).sum())


@dataclass(frozen=True)
class TrackSummary:
    """What a run stores about its training tracks, so that it can check new ones without them."""

    magnitude: Magnitude
    fingerprint: Fingerprint

    @classmethod
    def of(cls, timelines: Sequence[Timeline]) -> Self:
        magnitude = Magnitude.of(max(timelines, key=lambda each: len(each.tracks.frame)))
        return cls(magnitude, Fingerprint.of(timelines, magnitude.cell))


def nearly_same(sketch: Sequence[int], other: Sequence[int]) -> bool:
    return len({*sketch} & {*other}) > 0.8 * max(len(sketch), len(other))


def likeliest_originals(fingerprints: Sequence[Fingerprint]) -> list[int | None]:
    """For each fingerprint, return the index of the earlier one that most of its hashes are from.

    Comparing only these pairs keeps the time linear in the number of fingerprints.
    """
    owner, original = _first_occurrences([each._coarse for each in fingerprints])
    size = len(fingerprints)
    pairs, counts = np.unique((owner * size + original)[original < owner], return_counts=True)
    likeliest = dict(divmod(int(pair), size) for pair in pairs[np.argsort(counts)])
    return [likeliest.get(index) for index in range(size)]


def find_copies(timelines: Sequence[Timeline]) -> list[bool]:
    """Return for each recording whether over 90% of it is in larger or earlier ones."""
    sizes = np.array([len(each.tracks.frame) for each in timelines])
    order = np.argsort(-sizes, kind="stable")
    cell, limit = Magnitude.of(timelines[order[0]]).cell, _limit_for(sizes.sum() // 4)
    hashes = [_hashes_of(timelines[index], cell, limit)[0] for index in order]
    counts = np.array(list(map(len, hashes)))
    owner, original = _first_occurrences(hashes)
    known = np.bincount(owner[original < owner], minlength=len(hashes))
    return list(map(bool, ((known > 0.9 * counts) & (counts > 0))[np.argsort(order)]))


def with_shared_clock(timeline: Timeline) -> Timeline:
    """Set `shared_clock` if many moves occur twice, at the same frame and position."""
    if not np.ptp(timeline.bounds[0]):
        return timeline
    tracks = timeline.tracks
    x, y = tracks.positions.astype(np.float64, copy=False).view(np.uint64).T
    hashes = mix_hashes(mix_hashes(tracks.frame.view(np.uint64), x), y)
    moves = (np.diff(tracks.agent) == 0) & ((x[1:] != x[:-1]) | (y[1:] != y[:-1]))
    hashes = np.sort(mix_hashes(hashes[:-1], hashes[1:])[moves])
    overlapping = (hashes[1:] == hashes[:-1]).sum() > 0.05 * len(hashes)
    return replace(timeline, shared_clock=True) if overlapping else timeline


def mix_hashes(first: Hashes, second: Hashes) -> Hashes:
    found: Hashes = first * _MULTIPLIER
    found += second
    found ^= found >> np.uint64(32)
    found *= _MULTIPLIER
    return found


def _first_occurrences(hashes: Sequence[Hashes]) -> tuple[Ints, Ints]:
    """For the concatenated hashes, return the array that each is from, and the first with it."""
    owner, _ = members_of(np.array(list(map(len, hashes))))
    _, first, inverse = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    return owner, owner[first][inverse]


def _hashes_of(timeline: Timeline, cell: float, limit: int) -> tuple[Hashes, Ints, Ints]:
    """Return the hashes up to `limit`, and the first and the last row that each covers."""
    positions, agent = timeline.tracks.positions, timeline.tracks.agent
    starts = _cell_hashes(positions, cell) & _FIRST
    first = np.flatnonzero(starts <= np.uint64(limit))
    lag = timeline.samples_per_step[agent[first]]
    whole = first + (HASHED_STEPS - 1) * lag < timeline.rows[agent[first] + 1]
    first, lag = first[whole], lag[whole]
    points = [positions.take(first + step * lag, 0) for step in range(HASHED_STEPS)]
    coarse = exact = np.zeros(len(first), np.uint64)
    for each in points:
        coarse = mix_hashes(coarse, _cell_hashes(each, cell))
        exact = mix_hashes(exact, _cell_hashes(each, cell / 1024))
    bend = (points[3] + points[4] - points[0] - points[-1]) / 2
    curved = (np.hypot(*bend.T) > cell).astype(np.uint64)
    hashes = starts[first] | coarse & _COARSE | exact >> np.uint64(44) & _EXACT | curved
    moves = np.hypot(*(points[-1] - points[0]).T) > 4 * cell
    return hashes[moves], first[moves], (first + (HASHED_STEPS - 1) * lag)[moves]


def _cell_hashes(points: Floats, cell: float) -> Hashes:
    """Hash each point's grid cell. The grid is offset, so that round numbers are off its lines."""
    scaled = np.multiply(points, 1 / cell, dtype=np.float64)
    scaled += 0.381966
    x, y = np.floor(scaled, out=scaled).view(np.uint64).T
    return mix_hashes(mix_hashes(x >> np.uint64(32) ^ x, y >> np.uint64(32)), y)


def _limit_for(rows: int) -> int:
    return min(_ALL, int(2**64 * MAX_HASHES / max(int(rows), 1)) | int(~_FIRST))


def _isin_sorted(hashes: Hashes, ordered: Hashes) -> Flags:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    nearest = np.searchsorted(ordered, hashes).clip(max=len(ordered) - 1)
    return np.asarray(ordered[nearest] == hashes)
