"""Tracks that need not fill a window: they may start late, end early or have gaps.

Who is present at a moment, and what is known of them, follows from samples up to that moment alone.
Scenes for training and for `predict` both get their histories here.
"""

from typing import NamedTuple

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints, members_of, offsets_of
from shiftlab.envs.tracks.segments import JITTER, ROUNDING, Segments
from shiftlab.envs.tracks.timeline import Timeline


class Observed(NamedTuple):
    positions: Floats
    """[A, O, 2]. Gaps are interpolated, and steps before the first sample extrapolated."""
    features: Floats
    """[A, O, C]"""
    mask: Flags
    """[A, O]: whether the agent was seen at each step. At the last, it always was."""


def present(timeline: Timeline, scene: Ints, frame: Floats | Ints) -> tuple[Ints, Ints]:
    """Find the agents of each scene [Q] that have missed no step at its frame [Q].

    Return pairs of an index into Q and an agent's latest row, ordered by both.
    """
    tracks, max_age = timeline.tracks, np.maximum(timeline.interval, timeline.step)
    time, step = timeline.disjoint_frames(), int(max_age.max()) + 1
    order = np.argsort(time, kind="stable")
    example = timeline.rows[offsets_of(np.bincount(timeline.scene))[scene]]
    now = frame + (time - tracks.frame)[example]
    begin, end = np.searchsorted(time[order], [now - step, now], "right")
    moment, rank = members_of(end - begin)
    row = order[begin[moment] + rank]
    following = np.minimum(row + 1, len(time) - 1)
    same = (tracks.agent[following] == tracks.agent[row]) & (following > row)
    fresh = now[moment] - time[row] < (1 - JITTER) * max_age[tracks.agent[row]]
    latest = np.flatnonzero(fresh & ~(same & (time[following] <= now[moment])))
    latest = latest[np.argsort(moment[latest] * len(time) + row[latest])]
    return moment[latest], row[latest]


class PartialTracks:
    """Reads the steps around moments. Each agent is given by its latest row and a frame, [A].

    Args:
        timeline: The samples. One that lacks a feature counts as missing, and cannot be given.
        observe: Steps of a history.
        bridge: Whether a track goes on after a gap, if the samples around it fit into one history.
    """

    def __init__(self, timeline: Timeline, observe: int, bridge: bool = True) -> None:
        self._observe, self._step = observe, timeline.step
        self.complete = timeline.tracks.complete()
        self._rank, timeline = np.cumsum(self.complete) - 1, timeline.where(self.complete)
        self._tracks = self._unbroken = Segments(timeline)
        agent = timeline.tracks.agent
        if bridge and (~self._unbroken.joined & (agent[1:] == agent[:-1])).any():
            self._tracks = Segments(timeline, bridged=observe - 2)

    def known(self, rows: Ints) -> Floats:
        """Return the frames from the first sample of each row's track to that row."""
        tracks, rows = self._tracks, self._rank[rows]
        return np.asarray(tracks.axis[rows] - tracks.axis[tracks.offsets[tracks.of(rows)]])

    def past(self, rows: Ints, frame: Floats | Ints, known: Floats) -> Observed:
        """Return the histories, from the samples of at most `known` frames before each row."""
        tracks, axis, rows = self._tracks, self._tracks.axis, self._rank[rows]
        times = self._times(rows, frame, np.arange(1 - self._observe, 1))
        whole = self._unbroken.covers(rows, frame, self._observe - 1, 0)[0]
        start = axis[self._unbroken.offsets[self._unbroken.of(rows)]]
        earliest, latest = np.maximum(axis[rows] - known, np.where(whole, start, 0)), axis[rows]
        mask = self._seen(times) & (times > earliest[:, None] - ROUNDING * self._step)
        mask[whole & (earliest == start)] = mask[:, -1] = True
        stretch = times, earliest, latest
        return Observed(tracks.positions(*stretch), tracks.features(*stretch), mask)

    def future(self, rows: Ints, frame: Floats | Ints, steps: int) -> tuple[Floats, Flags]:
        """Return positions [A, T, 2] and their mask [A, T]. An ended track goes straight on."""
        tracks, track = self._tracks, self._tracks.of(rows := self._rank[rows])
        times = self._times(rows, frame, np.arange(1, steps + 1))
        earliest, latest = (tracks.axis[tracks.offsets[track + end] - end] for end in (0, 1))
        mask = self._seen(times) & (times < latest[:, None] + ROUNDING * self._step)
        return tracks.positions(times, earliest, latest), mask

    def _times(self, rows: Ints, frame: Floats | Ints, steps: Ints) -> Floats:
        now = self._tracks.axis[rows] + (frame - self._tracks.tracks.frame[rows])
        return np.asarray(now[:, None] + self._step * steps)

    def _seen(self, times: Floats) -> Flags:
        """Tell whether each time is that of a sample, or lies between two that have no gap."""
        axis, slack = self._tracks.axis, ROUNDING * self._step
        before = (np.searchsorted(axis, times + slack, "right") - 1).clip(min=0)
        return np.asarray(
            (times - axis[before] < slack) | np.append(self._unbroken.joined, False)[before]
        )
