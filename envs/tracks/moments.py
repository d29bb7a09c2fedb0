"""The moments at which the observed part of a window ends.

Each is the time of a real sample, as when a tracker asks for a forecast. Between two samples, the
last observed position could only be had from the later one, or by a guess.
"""

from __future__ import annotations

import numpy as np

from shiftlab.envs.scenes import Flags, Ints, members_of
from shiftlab.envs.tracks.segments import Segments

SIMULTANEOUS = 0.1
"""Samples within this share of an interval count as one round of the tracker."""


def moments_of(segments: Segments, stride: int, phase: int) -> tuple[Ints, Ints]:
    """Return pairs of an agent's latest row and a moment's frame, for one step in `stride`.

    `phase` is a step that has a moment. In a scene whose samples all keep to the step, each is its
    agent's moment, so agents that are sampled at different phases of the step stay apart.
    """
    timeline, frame = segments.timeline, segments.tracks.frame
    scene_of, agent = timeline.scene, segments.tracks.agent
    uneven = np.zeros(scene_of.max(initial=0) + 1, bool)
    uneven[scene_of[agent[segments.off_step]]] = True
    resampled = uneven[scene_of][agent]
    rows = np.flatnonzero(~resampled)
    if stride > 1:
        rows = rows[(frame[rows] // timeline.step - phase) % stride == 0]
    if not uneven.any():
        return rows, frame[rows]
    others, moments = _shared_moments(segments, resampled, stride, phase)
    return np.append(rows, others), np.append(frame[rows], moments)


def _shared_moments(
    segments: Segments, resampled: Flags, stride: int, phase: int
) -> tuple[Ints, Ints]:
    """Take a scene's first sample in each period. It serves all agents that are there."""
    timeline, tracks, step = segments.timeline, segments.tracks, segments.step
    ticks, tick_of = _ranked(timeline.apart())
    example = np.empty(len(ticks), np.int64)
    example[tick_of] = np.arange(len(tick_of))
    frame, agent = tracks.frame[example], tracks.agent[example]
    scene = timeline.scene[agent]
    shortest = np.full(scene.max() + 1, step, np.float64)
    np.minimum.at(shortest, scene, timeline.interval[agent])
    near = SIMULTANEOUS * shortest[scene]

    period = ((frame + near) / step - phase) // stride
    opens = np.flatnonzero(np.append(True, (np.diff(period) != 0) | (np.diff(scene) != 0)))
    chosen = np.zeros(len(ticks), bool)
    chosen[np.searchsorted(ticks, ticks[opens] + near[opens].astype(np.int64), "right") - 1] = True
    if stride == 1 and (as_slow := shortest[scene] > 0.99 * step).any():
        # Every round is a step here, though jitter may put two into one period.
        rounds = tick_of[1:][segments.joined & (np.diff(tick_of) == 1)]
        chosen[rounds] |= as_slow[rounds]

    before = np.append(0, np.cumsum(chosen))
    # A row serves the moments from its own tick up to its agent's next one.
    earlier, counts = before[tick_of], chosen[tick_of].astype(np.int64)
    np.subtract(earlier[1:], earlier[:-1], out=counts[:-1], where=segments.joined)
    serving = np.flatnonzero((counts > 0) & resampled)
    own, rank = members_of(counts[serving])
    return serving[own], frame[chosen][earlier[serving[own]] + rank]


def _ranked(times: Ints) -> tuple[Ints, Ints]:
    """Return the distinct times in order, and each time's place among them."""
    import pyarrow as pa

    coded = pa.array(times).dictionary_encode()  # hashing is quicker than sorting
    ticks, rank = np.unique(coded.dictionary.to_numpy(), return_inverse=True)
    return ticks, rank[coded.indices.to_numpy()]
