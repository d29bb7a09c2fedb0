"""Recorded tracks frame by frame, as a tracker would have delivered them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shiftlab.envs.scenes import Floats, Ints, Names, offsets_of
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.windows import Windows


class RecordedFrame(NamedTuple):
    """The A agents that were sampled at one time. Its fields are the arguments of a stream."""

    time: float
    """Seconds since the recording's first frame."""
    agents: Ints
    """[A], ascending."""
    positions: Floats
    """[A, 2]"""
    kinds: Names | None
    """[A]"""
    features: Floats | None
    """[A, C]"""


def split_recordings(timeline: Timeline) -> Iterator[Timeline]:
    """Yield each scene that has samples as a timeline of its own, whose agents count from 0."""
    for first, end in pairwise(offsets_of(np.bincount(timeline.scene))):
        if len(rows := np.arange(timeline.rows[first], timeline.rows[end])):
            tracks, agents = timeline.tracks.where(rows), np.arange(first, end)
            yield Timeline(
                replace(tracks, agent=tracks.agent - first),
                timeline.step,
                timeline.interval[agents],
                np.zeros_like(agents),
                kinds=timeline.kinds_of(agents),
            )


def frames_of(recording: Timeline, step: float) -> Iterator[tuple[int, RecordedFrame]]:
    """Yield the number and the contents of each frame of one scene. `step` is in seconds."""
    tracks = recording.tracks
    order = np.argsort(tracks.frame, kind="stable")
    numbers, counts = np.unique(tracks.frame, return_counts=True)
    for number, (first, end) in zip(numbers, pairwise(offsets_of(counts)), strict=True):
        now = tracks.where(order[first:end])
        time = float((number - numbers[0]) / recording.step * step)
        features = now.features if now.features is not None and now.features.size else None
        kinds = recording.kinds_of(now.agent)
        yield int(number), RecordedFrame(time, now.agent, now.positions, kinds, features)


def at_own_samples(windows: Windows) -> Windows:
    """Move each window of one scene back to its agent's latest sample, where a stream forecasts it.

    This changes nothing if all agents are sampled together.
    """
    frame, rows = windows.timeline.tracks.frame, np.unique(windows.rows)
    rows = rows[np.argsort(frame[rows], kind="stable")]
    moments, sizes = np.unique(frame[rows], return_counts=True)
    return replace(windows, rows=rows, sizes=sizes, moment=moments, context=None)
