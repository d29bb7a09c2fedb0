"""Split tracks at their gaps, and interpolate within the pieces.

Every window, for training or for a forecast, gets its positions from `Segments.positions`. The past
is interpolated only from samples up to the last observed moment, so the future cannot leak into it.
"""

from functools import cached_property

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints, as_complex, offsets_of
from shiftlab.envs.tracks.timeline import GAP_INTERVALS, Timeline

JITTER = 0.05
"""A whole step counts as missing even if the next sample is early by this share of an interval."""
ROUNDING = 1e-5
"""Times that differ by this share of a step are equal."""


class Segments:
    """Tracks split into segments: runs of one agent's samples in which no step is missing."""

    def __init__(self, timeline: Timeline, bridged: int = 0) -> None:
        """A gap of up to `bridged` missing steps does not end a segment."""
        self.timeline, self.tracks, self.step = timeline, timeline.tracks, timeline.step
        interval, agent = timeline.interval, self.tracks.agent
        reach = np.maximum(GAP_INTERVALS * interval, self.step + (1 - JITTER) * interval)
        reach += bridged * self.step
        self.gaps = np.diff(self.tracks.frame)
        self.joined = (agent[1:] == agent[:-1]) & (self.gaps < reach[agent[1:]])
        """[N - 1]: whether the next row is in the same segment."""
        self.offsets = np.unique(np.r_[0, np.flatnonzero(~self.joined) + 1, len(agent)])
        """The first row of each segment, and one past the last row."""

    @cached_property
    def off_step(self) -> Ints:
        """The rows whose next sample is not exactly one step later."""
        return np.flatnonzero(self.joined & (self.gaps != self.step))

    @cached_property
    def axis(self) -> Floats:
        """[N]: each sample's time on a common axis, on which the segments follow one another."""
        return offsets_of(np.where(self.joined, self.gaps, 1)).astype(np.float64)

    def of(self, rows: Ints) -> Ints:
        """Return the segment of each row."""
        if len(rows) < len(self.gaps) // 20:
            return np.searchsorted(self.offsets, rows, "right") - 1
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))[rows]

    def covers(
        self, rows: Ints, moments: Floats | Ints, before: int, after: int
    ) -> tuple[Flags, Flags]:
        """Tell whether each row's segment has so many steps before its moment, and after it."""
        segment, frame = self.of(rows), self.tracks.frame
        first, last = self.offsets[:-1][segment], self.offsets[1:][segment] - 1
        if not len(self.off_step):
            return rows - first >= before, last - rows >= after
        interval, waited = self.timeline.interval[self.tracks.agent[rows]], moments - frame[rows]

        def reaches(frames: Floats | Ints, nominal: Floats, steps: int) -> Flags:
            """Accept a span with enough samples if jitter shortened it by under one interval."""
            span = np.maximum(frames, np.minimum(nominal, frames + (1 - JITTER) * interval))
            return np.asarray(span >= (steps - ROUNDING) * self.step)

        past = reaches(moments - frame[first], (rows - first) * interval + waited, before)
        future = reaches(frame[last] - moments, (last - rows) * interval - waited, after)
        return past & (rows > first), future

    def around(self, times: Floats, segment: Ints) -> tuple[Ints, Ints]:
        """For times [A, 2] on the axis, return the first and last rows that they depend on."""
        slack = ROUNDING * self.step
        first = np.searchsorted(self.axis, times[:, 0] + slack, "right") - 1
        last = np.searchsorted(self.axis, times[:, 1] - slack)
        low, high = self.offsets[segment], self.offsets[segment + 1] - 1
        return first.clip(low, high), last.clip(low, high)

    def positions(self, times: Floats, earliest: Floats, latest: Floats) -> Floats:
        """Return positions [A, T, 2] at ascending times [A, T] on the axis.

        Only samples from `earliest` to `latest`, [A], are read. Later positions are extrapolated at
        the last step's velocity, and earlier ones at the mean velocity.
        """
        if not len(times):
            return np.zeros((*times.shape, 2))
        inside = times.clip(earliest[:, None], latest[:, None])
        points = np.interp(inside, self.axis, self._points)
        if len(late := np.flatnonzero(times[:, -1] > latest)):
            ends = np.column_stack([np.maximum(latest - self.step, earliest), latest])[late]
            points[late] += (times - inside)[late].clip(min=0) * self._velocity(ends)
        if len(early := np.flatnonzero(times[:, 0] < earliest)):
            ends = inside[early][:, [0, -1]]
            points[early] += (times - inside)[early].clip(max=0) * self._velocity(ends)
        return np.asarray(points.view(np.float64).reshape(*times.shape, 2))

    def features(self, times: Floats, earliest: Floats, latest: Floats) -> Floats:
        """Return features [A, T, C] likewise. They are extrapolated as constants."""
        inside = times.clip(earliest[:, None], latest[:, None])
        found = np.empty((*times.shape, len(self._channels)))
        for index, values in enumerate(self._channels if len(times) else ()):
            found[..., index] = np.interp(inside, self.axis, values)
        return found

    def _velocity(self, ends: Floats) -> np.ndarray:
        moves = np.diff(np.interp(ends, self.axis, self._points))
        return np.asarray(moves / np.maximum(np.diff(ends), 1e-9))

    @cached_property
    def _points(self) -> np.ndarray:
        """The positions as complex numbers, so that one `np.interp` handles x and y."""
        return as_complex(self.tracks.positions)

    @cached_property
    def _channels(self) -> Floats:
        features = self.tracks.features
        return np.zeros((0, 0)) if features is None else np.ascontiguousarray(features.T)
