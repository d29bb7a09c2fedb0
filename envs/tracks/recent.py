"""The latest samples of a live recording, from which histories and outcomes are read.

They are read by the code that cuts scenes from files, so a stream and a file give the same.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.envs.tracks.partial import Observed, PartialTracks, present
from shiftlab.envs.tracks.timeline import MAX_UPSAMPLING, STEP, Timeline, Tracks, intervals_of

MIN_SPACING = STEP // 32
"""A sample that follows another so soon is kept only until the next, which bounds the work."""


class Present(NamedTuple):
    """The A agents that have missed no step, by slot."""

    slot: Ints
    past: Observed
    moving: Flags
    """[A]: who has more than one sample, and so can be forecast."""


class RecentSamples:
    """Frames count `STEP` to a step. An agent has a slot, which is free again once it has left."""

    def __init__(self, observe: int, predict: int, channels: int, partial: bool) -> None:
        self._observe, self._predict, self._partial = observe, predict, partial
        none = np.zeros(0, np.int64)
        self._tracks = Tracks("", none, none, np.zeros((0, 2)), np.zeros((0, channels)))
        self._reader: tuple[Timeline, PartialTracks] | None = None
        self._passing: Flags = np.zeros(0, bool)
        """For each sample, whether its agent's next one replaces it."""

    def add(self, frame: int, slots: Ints, positions: Floats, features: Floats, keep: bool) -> None:
        """Append a frame. With `keep`, it stays however soon the next one follows."""
        old, passing = self._tracks, self._passing
        waited = min(frame - int(old.frame.max(initial=0)), MAX_UPSAMPLING * STEP)
        rows = old.frame >= frame - 2 * waited - (max(2 * self._observe, self._predict) + 4) * STEP
        rows[passing] &= ~np.isin(old.agent[passing], slots)
        old, passing = old.where(rows), passing[rows]
        assert old.features is not None
        close = old.agent[np.searchsorted(old.frame, frame - MIN_SPACING * (not keep), "right") :]
        self._passing = np.append(passing, np.isin(slots, close))
        self._tracks = Tracks(
            "",
            np.append(old.frame, np.full(len(slots), frame)),
            np.append(old.agent, slots),
            np.concatenate([old.positions, positions]),
            np.concatenate([old.features, features]),
        )
        self._reader = None

    def slots(self) -> Ints:
        """Return the slots that are in use."""
        return np.flatnonzero(np.bincount(self._tracks.agent))

    def present(self, frame: int) -> Present:
        """Return the histories that end at the latest frame."""
        timeline, reader = self._read()
        rows = np.zeros(0, np.int64)
        if len(timeline.tracks.frame):
            _, rows = present(timeline, np.zeros(1, np.int64), np.array([frame]))
        known = reader.known(rows)
        if not self._partial:
            rows, known = rows[known > 0], known[known > 0]
        past = reader.past(rows, np.full(len(rows), frame), known)
        return Present(timeline.tracks.agent[rows], past, known > 0)

    def futures(self, frame: int, slots: Ints) -> Floats:
        """Return the steps [A, T, 2] after an earlier frame, with NaN where they were not seen."""
        (timeline, reader), futures = self._read(), np.full((len(slots), self._predict, 2), np.nan)
        tracks, count = timeline.tracks, max(len(timeline.scene), int(slots.max(initial=0)) + 1)
        earlier = np.bincount(tracks.agent[tracks.frame <= frame], minlength=count)[slots]
        if (found := earlier > 0).any():
            rows = timeline.rows[slots[found]] + earlier[found] - 1
            points, seen = reader.future(rows, np.full(len(rows), frame), self._predict)
            futures[found] = np.where(seen[..., None], points, np.nan)
        return futures

    @property
    def interval(self) -> float:
        """The usual steps between two samples of an agent."""
        return float(min(self._read()[0].interval, default=STEP)) / STEP

    def state(self) -> dict[str, NDArray[Any]]:
        tracks = self._tracks
        arrays = {n: getattr(tracks, n) for n in ("frame", "agent", "positions", "features")}
        return arrays | {"passing": self._passing}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        arrays = (state[name] for name in ("frame", "agent", "positions", "features"))
        self._tracks, self._passing, self._reader = Tracks("", *arrays), state["passing"], None

    def _read(self) -> tuple[Timeline, PartialTracks]:
        if self._reader is None:
            tracks = self._tracks.where(np.argsort(self._tracks.agent, kind="stable"))
            gaps = tracks.gaps()
            gaps = gaps[gaps <= MAX_UPSAMPLING * STEP]
            middle = (len(gaps) - 1) // 2
            usual = float(np.partition(gaps, middle)[middle]) if len(gaps) else STEP
            intervals = intervals_of(tracks, usual, STEP)
            timeline = Timeline(tracks, STEP, intervals, np.zeros(len(intervals), np.int64))
            self._reader = timeline, PartialTracks(timeline, self._observe, self._partial)
        return self._reader
