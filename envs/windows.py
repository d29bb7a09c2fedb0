"""The windows that are cut from a recording."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Floats, Ints, Scenes, offsets_of
from shiftlab.envs.tracks import Tracks

RECORDED_KNOBS = ("density", "speed")


@dataclass(frozen=True)
class Windows:
    """Where the scenes of a recording begin, before their positions are copied."""

    tracks: Tracks
    rows: Ints
    """[A]: the sighting at which each agent starts, scene by scene."""
    sizes: Ints
    """[S]"""
    start: Ints
    """[S], in steps."""
    observe: int
    predict: int
    left_out: Counter[str]

    def every(self, count: int) -> Windows:
        """Keep one scene in so many."""
        kept = self.where(np.arange(len(self.sizes)) % count == 0)
        thinned = Counter(thinned=len(self.rows) - len(kept.rows))
        return replace(kept, left_out=self.left_out + thinned)

    def where(self, keep: NDArray[np.bool_]) -> Windows:
        rows = self.rows[np.repeat(keep, self.sizes)]
        return replace(self, rows=rows, sizes=self.sizes[keep], start=self.start[keep])

    def within(self, sightings: NDArray[np.bool_]) -> Windows:
        """Keep only these sightings, which must include those of every window."""
        rows = np.cumsum(sightings)[self.rows] - 1
        return replace(self, tracks=self.tracks.where(sightings), rows=rows)

    def scenes(self, channels: tuple[str, ...] = ()) -> Scenes:
        tracks, count = self.tracks, len(self.rows)
        rows = self.rows[:, None] + np.arange(self.observe + self.predict)
        features: Floats = np.zeros((count, self.observe, 0))
        if channels and tracks.features is not None:
            features = tracks.features.astype(np.float32).take(rows[:, : self.observe], 0)
        names = np.full(len(self.sizes), tracks.name)
        positions = tracks.positions.take(rows, 0)
        return Scenes(positions, features, self.sizes, names, self.start, channels)


@dataclass(frozen=True)
class Cutter:
    observe: int
    predict: int
    min_agents: int = 1
    stride: int = 1

    def windows(self, tracks: Tracks, step: int) -> Windows:
        """Start a scene every `stride` steps, with the agents that are seen all through it."""
        tracks, length = tracks.sorted(), self.observe + self.predict
        frame, row = tracks.frame, np.arange(len(tracks.frame))

        # A run is a stretch of one agent's sightings without a gap.
        continues = (np.diff(tracks.agent) == 0) & (np.diff(frame) == step)
        run_ends = np.append(np.flatnonzero(~continues), len(frame) - 1)
        remaining = np.repeat(run_ends, np.diff(run_ends, prepend=-1)) - row + 1
        if self.stride > 1:
            remaining[frame // step % self.stride != 0] = 0

        whole = np.flatnonzero(remaining >= length)
        left_out = Counter(incomplete=int(np.count_nonzero(remaining >= self.observe)) - len(whole))
        if not (complete := tracks.complete()).all():
            before = offsets_of((~complete).astype(np.int64))
            filled = before[whole + self.observe] == before[whole]
            whole, left_out["featureless"] = whole[filled], int((~filled).sum())
        whole = whole[np.argsort(frame[whole], kind="stable")]
        starts, sizes = np.unique(frame[whole], return_counts=True)
        kept = sizes >= self.min_agents
        rows = whole[np.repeat(kept, sizes)]
        left_out["lone"] = len(whole) - len(rows)
        start = starts[kept] // step
        return Windows(tracks, rows, sizes[kept], start, self.observe, self.predict, left_out)

    def replayed(self, tracks: Tracks, step: int, part: str, knobs: Mapping[str, float]) -> Windows:
        """Cut a recording's `early` or `late` half, or for any other part all of it.

        `speed` plays it faster or slower, and `density` leaves out agents.
        """
        density, speed = knobs.get("density", 1), knobs.get("speed", 1)
        if density > 1:
            raise DataError("A recording cannot be made denser: density must be at most 1")
        if part in ("early", "late"):
            early = tracks.frame < self._middle(tracks, step)
            tracks = tracks.where(early if part == "early" else ~early)
        if density < 1:
            agents, agent = np.unique(tracks.agent, return_inverse=True)
            tracks = tracks.where(np.random.default_rng(0).random(len(agents))[agent] < density)
        if speed != 1:
            tracks, step = tracks.resampled(speed * step), 1
        return self.windows(tracks, step)

    def _middle(self, tracks: Tracks, step: int) -> float:
        """Return the frame that has about as many scenes before it as after it."""
        starts = self.windows(tracks, step).start
        first = float(np.median(starts)) if len(starts) else 0
        return step * (first + (self.observe + self.predict) / 2)
