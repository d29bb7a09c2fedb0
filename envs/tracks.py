"""Whole recordings, and the windows that are cut from them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Floats, Ints, Scenes, members_of

MOST_UPSAMPLING = 20


@dataclass(frozen=True, eq=False)
class Tracks:
    """N sightings of agents in one recording, at most one for each agent and frame."""

    name: str
    frame: Ints
    """[N]"""
    agent: Ints
    """[N]"""
    positions: Floats
    """[N, 2]"""
    marked: NDArray[np.bool_] | None = None
    """[N]: whether the agent is a special one, such as the ball."""

    def where(self, keep: NDArray[np.bool_] | Ints) -> Tracks:
        """Return the sightings for which `keep` holds, or those that it lists."""
        marked = None if self.marked is None else self.marked[keep]
        return Tracks(self.name, self.frame[keep], self.agent[keep], self.positions[keep], marked)

    def resampled(self, every: float) -> Tracks:
        """Interpolate positions at every so many frames, which are then numbered 0, 1, 2, ...

        No gap is bridged: two sightings are joined only if they are about one frame step apart.
        """
        if not len(self.frame):
            return self
        if (step := self.frame_step()) > MOST_UPSAMPLING * every:
            raise DataError(
                f"{self.name}: its sightings are {step / every:.3g} steps apart, too far to "
                "interpolate. Check data.step and data.rate"
            )
        tracks = self.where(np.lexsort((self.frame, self.agent)))
        time = ((tracks.frame - tracks.frame.min()) / every).round(6)
        gaps = np.diff(tracks.frame)
        joined = np.append((np.diff(tracks.agent) == 0) & (gaps < 1.5 * step), False)
        following = np.arange(len(time)) + joined
        first = np.ceil(time)
        counts = np.where(joined, np.ceil(time[following]) - first, first == time).astype(np.int64)
        before, rank = members_of(counts)
        frame = first[before] + rank
        share = (frame - time[before]) / np.where(joined, time[following] - time, 1)[before]
        start, end = tracks.positions[before], tracks.positions[following[before]]
        positions = start + share[:, None] * (end - start)
        return replace(tracks.where(before), frame=frame.astype(np.int64), positions=positions)

    def frame_step(self) -> int:
        """Return the most common number of frames between two sightings of one agent."""
        order = np.lexsort((self.frame, self.agent))
        gaps = np.diff(self.frame[order])[np.diff(self.agent[order]) == 0]
        values, counts = np.unique(gaps, return_counts=True)
        return int(values[counts.argmax()]) if len(values) else 1


@dataclass(frozen=True)
class Windows:
    """The scenes of a recording, and how many windows of single agents were left out."""

    scenes: Scenes
    incomplete: int
    """The agent was seen at every observed step, but its future has a gap or ends early."""
    lone: int
    """The window was whole, but its scene had too few agents."""
    sighting: Ints
    """[A]: the row of the tracks at which each agent of the scenes starts."""


def cut_windows(
    tracks: Tracks,
    observe: int,
    predict: int,
    frame_step: int,
    min_agents: int = 1,
    stride: int = 1,
) -> Windows:
    """Start a scene every `stride` steps, with the agents that are seen at each of its steps."""
    length = observe + predict
    order = np.lexsort((tracks.frame, tracks.agent))
    frame, agent = tracks.frame[order], tracks.agent[order]

    # A run is a stretch of one agent's sightings without a gap.
    continues = (np.diff(agent) == 0) & (np.diff(frame) == frame_step)
    run_ends = np.append(np.flatnonzero(~continues), len(frame) - 1)
    row = np.arange(len(frame))
    remaining = run_ends[np.searchsorted(run_ends, row)] - row + 1
    remaining[frame // frame_step % stride != 0] = 0

    whole = np.flatnonzero(remaining >= length)
    whole = whole[np.argsort(frame[whole], kind="stable")]
    starts, sizes = np.unique(frame[whole], return_counts=True)
    kept = sizes >= min_agents
    first = whole[np.repeat(kept, sizes)]
    scenes = Scenes(
        positions=tracks.positions[order][first[:, None] + np.arange(length)],
        features=np.zeros((len(first), observe, 0)),
        sizes=sizes[kept],
        recording=np.full(int(kept.sum()), tracks.name),
        start=starts[kept] // frame_step,
    )
    incomplete = int(np.count_nonzero(remaining >= observe)) - len(whole)
    return Windows(scenes, incomplete, len(whole) - len(first), order[first])
