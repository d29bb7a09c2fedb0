"""The windows that are cut from a recording."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints, Scenes, offsets_of
from shiftlab.envs.tracks.moments import moments_of
from shiftlab.envs.tracks.segments import JITTER, ROUNDING, Segments
from shiftlab.envs.tracks.timeline import Timeline

POINTS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Windows:
    """Where the scenes of a recording lie, before their positions are copied."""

    segments: Segments
    rows: Ints
    """[A]: each agent's latest sample at the last observed moment, scene by scene."""
    sizes: Ints
    """[S]"""
    moment: Ints
    """[S]: the frame of that moment."""
    observe: int
    predict: int
    left_out: Counter[str]

    @property
    def timeline(self) -> Timeline:
        return self.segments.timeline

    @property
    def start(self) -> Ints:
        """[S]: each scene's first step."""
        step = self.timeline.step
        return (self.moment // (int(step) if step % 1 == 0 else step)).astype(np.int64) - (
            self.observe - 1
        )

    def every(self, count: int) -> Windows:
        """Keep one scene in so many."""
        return self.without(np.arange(len(self.sizes)) % count != 0, "thinned")

    def where(self, keep: Flags) -> Windows:
        rows = self.rows[np.repeat(keep, self.sizes)]
        return replace(self, rows=rows, sizes=self.sizes[keep], moment=self.moment[keep])

    def without(self, scenes: Flags, reason: str) -> Windows:
        """Leave out these scenes, and count their windows."""
        lost = Counter({reason: int(self.sizes[scenes].sum())})
        return replace(self.where(~scenes), left_out=self.left_out + lost)

    def spans(self) -> tuple[Ints, Ints]:
        """Return the first and the last row, [A], that each window depends on."""
        if not len(self.segments.off_step):
            return self.rows - (self.observe - 1), self.rows + self.predict
        times = self._now()[:, None] + self.timeline.step * np.r_[1 - self.observe, self.predict]
        return self.segments.around(times, self.segments.of(self.rows))

    def by_scene(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce values [A] over the agents of each scene."""
        return reduction.reduceat(values, offsets_of(self.sizes)[:-1])

    def scenes(self, channels: tuple[str, ...] = ()) -> Scenes:
        tracks, observe = self.timeline.tracks, self.observe
        steps = np.arange(1 - observe, self.predict + 1)
        features: Floats = np.zeros((len(self.rows), observe, len(channels)), np.float32)
        if len(self.segments.off_step):
            positions = np.empty((len(self.rows), len(steps), 2), tracks.positions.dtype)
            self._interpolate(positions, features, steps * self.timeline.step)
        else:
            rows = self.rows[:, None] + steps
            positions = tracks.positions.take(rows, 0)
            if channels and tracks.features is not None:
                features = tracks.features.astype(np.float32).take(rows[:, :observe], 0)
        names = np.full(len(self.sizes), tracks.name)
        return Scenes(positions, features, self.sizes, names, self.start, channels)

    def _now(self) -> Floats:
        """[A]: the last observed moment, on the segments' axis."""
        waited = np.repeat(self.moment, self.sizes) - self.timeline.tracks.frame[self.rows]
        return np.asarray(self.segments.axis[self.rows] + waited)

    def _interpolate(self, positions: Floats, features: Floats, ahead: Floats) -> None:
        segments, observe, now = self.segments, self.observe, self._now()
        segment, order = segments.of(self.rows), np.argsort(self.rows, kind="stable")
        for part in np.array_split(order, 1 + positions[..., 0].size // POINTS_AT_ONCE):
            first, end = (segments.offsets[segment[part] + n] for n in (0, 1))
            earliest, seen, latest = (segments.axis[r] for r in (first, self.rows[part], end - 1))
            past, future = np.split(now[part, None] + ahead, [observe], axis=1)
            positions[part, :observe] = segments.positions(past, earliest, seen)
            positions[part, observe:] = segments.positions(future, earliest, latest)
            if features.size:
                features[part] = segments.features(past, earliest, seen)


@dataclass(frozen=True)
class Cutter:
    observe: int
    predict: int
    min_agents: int = 1
    stride: int = 1

    def windows(self, timeline: Timeline) -> Windows:
        """Start a scene every `stride` steps, with the agents that are seen all through it."""
        segments, left_out = Segments(timeline), Counter[str]()
        rows, moments = moments_of(segments, self.stride, self.observe - 1)
        segment = segments.of(rows)
        has_past, has_future = self._covered(segments, rows, moments, segment)
        whole = np.flatnonzero(has_past & has_future)
        left_out["incomplete"] = int(has_past.sum()) - len(whole)
        left_out["short"] = int(
            (np.bincount(segment[whole], None, len(segments.offsets) - 1) == 0).sum()
        )
        rows, moments, segment = rows[whole], moments[whole], segment[whole]
        if not timeline.tracks.complete().all():
            filled = self._have_features(segments, rows, moments, segment)
            rows, moments, left_out["featureless"] = (
                rows[filled],
                moments[filled],
                int((~filled).sum()),
            )

        order = np.argsort(moments, kind="stable")
        rows, moments = rows[order], moments[order]
        scene = timeline.scene[timeline.tracks.agent[rows]]
        changes = np.flatnonzero((np.diff(moments) != 0) | (np.diff(scene) != 0)) + 1
        edges = np.unique(np.r_[0, changes, len(rows)])
        sizes, firsts = np.diff(edges), edges[:-1]
        found = Windows(
            segments, rows, sizes, moments[firsts], self.observe, self.predict, left_out
        )
        return found.without(sizes < self.min_agents, "lone")

    def _covered(
        self, segments: Segments, rows: Ints, moments: Ints, segment: Ints
    ) -> tuple[Flags, Flags]:
        """Tell whether a segment reaches back far enough from each moment, and ahead."""
        first, last = segments.offsets[:-1][segment], segments.offsets[1:][segment] - 1
        if not len(segments.off_step):
            return rows - first >= self.observe - 1, last - rows >= self.predict
        timeline, frame = segments.timeline, segments.tracks.frame
        interval = timeline.interval[segments.tracks.agent[rows]]
        waited = moments - frame[rows]

        def reaches(frames: Ints, nominal: Floats, steps: int) -> Flags:
            """Enough samples will also do, if jitter has made them less than one interval short."""
            span = np.maximum(frames, np.minimum(nominal, frames + (1 - JITTER) * interval))
            return np.asarray(span >= (steps - ROUNDING) * timeline.step)

        past = reaches(moments - frame[first], (rows - first) * interval + waited, self.observe - 1)
        future = reaches(frame[last] - moments, (last - rows) * interval - waited, self.predict)
        return past & (rows > first), future

    def _have_features(self, segments: Segments, rows: Ints, moments: Ints, segment: Ints) -> Flags:
        axis, incomplete = segments.axis, (~segments.tracks.complete()).astype(np.float64)
        now, filled = axis[rows] + (moments - segments.tracks.frame[rows]), np.ones(len(rows), bool)
        earliest, seen = axis[segments.offsets[segment]], axis[rows]
        for back in range(self.observe):
            times = (now - back * segments.step).clip(earliest, seen)
            filled &= np.interp(times, axis, incomplete) == 0
        return filled
