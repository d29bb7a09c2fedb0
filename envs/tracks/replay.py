"""Play recordings through a site memory, to find the precedents of the scenes cut from them."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np

from shiftlab.envs.scenes import Ints, Scenes, offsets_of, rows_of
from shiftlab.envs.tracks.memory import PRECEDENTS, WIDTH, Queries, Samples, SiteMemory, kind_codes
from shiftlab.envs.tracks.segments import ROUNDING
from shiftlab.envs.tracks.timeline import Timeline

CHUNK_QUERIES = 20_000


def replayed(scenes: Scenes, start: SiteMemory) -> Scenes:
    """Give each agent its precedents among the samples of its recording up to its own moment.

    Each recording begins with a copy of the memory `start`.
    """
    assert scenes.moment is not None
    assert scenes.track is not None
    precedents = np.zeros((scenes.agents, PRECEDENTS, WIDTH), np.float16)
    kind, moment = kind_codes(scenes.kind, scenes.agents), scenes.moment.repeat(scenes.sizes)
    for timeline, first, end, chosen in recordings_of(scenes):
        memory, samples = deepcopy(start), samples_of(timeline, first, end)
        rows, done = rows_of(scenes.sizes, chosen), 0
        for part in np.array_split(rows, 1 + len(rows) // CHUNK_QUERIES):
            time, history = moment[part] / timeline.step, scenes.positions[part, : scenes.observe]
            until = int(np.searchsorted(samples.time, time[-1], "right"))
            queries = Queries(time, scenes.track[part] - first, history, kind[part])
            precedents[part] = memory.play(samples.where(slice(done, until)), queries)
            done = until
    return replace(scenes, precedents=precedents)


def remember(memory: SiteMemory, scenes: Scenes) -> None:
    """Add the whole recordings of some scenes to a memory, one after another."""
    for timeline, first, end, _ in recordings_of(scenes):
        memory.play(samples_of(timeline, first, end))
        memory.close()


def confined(scenes: Scenes) -> Scenes:
    """Cut the scenes' recordings down to the times that the scenes span."""
    assert scenes.timeline is not None
    assert scenes.moment is not None
    timelines = scenes.timeline.copy()
    for timeline, own in _by_timeline(scenes):
        moments, frame = np.sort(scenes.moment[own]), timeline.tracks.frame
        before, after = timeline.step * (np.array([scenes.observe - 1, scenes.predict]) + ROUNDING)
        spanning = np.searchsorted(moments, frame + before, "right")
        timelines[own] = timeline.where(spanning > np.searchsorted(moments, frame - after))
    return replace(scenes, timeline=timelines)


def recordings_of(scenes: Scenes) -> Iterator[tuple[Timeline, int, int, Ints]]:
    """Yield each recording's timeline, its range of agents there, and its scenes in time order."""
    assert scenes.moment is not None
    assert scenes.track is not None
    someone = scenes.track[offsets_of(scenes.sizes)[:-1]]
    for timeline, own in _by_timeline(scenes):
        own = own[np.lexsort((scenes.moment[own], timeline.scene[someone[own]]))]
        numbers, starts = np.unique(timeline.scene[someone[own]], return_index=True)
        for number, chosen in zip(numbers, np.split(own, starts[1:]), strict=True):
            first, end = np.searchsorted(timeline.scene, [number, number + 1]).tolist()
            yield timeline, first, end, chosen


def _by_timeline(scenes: Scenes) -> Iterator[tuple[Timeline, Ints]]:
    assert scenes.timeline is not None
    owners = np.array(list(map(id, scenes.timeline)))
    for timeline in dict.fromkeys(scenes.timeline):
        yield timeline, np.flatnonzero(owners == id(timeline))


def samples_of(timeline: Timeline, first: int, end: int) -> Samples:
    """Return the samples of a range of agents."""
    tracks, (begin, stop) = timeline.tracks, timeline.rows[[first, end]]
    rows = begin + np.argsort(tracks.frame[begin:stop], kind="stable")
    slot = tracks.agent[rows] - first
    kind = kind_codes(timeline.kinds_of(np.arange(first, end)), end - first)[slot]
    return Samples(tracks.frame[rows] / timeline.step, slot, tracks.positions[rows], kind)
