"""Whole recordings, and the windows that are cut from them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.scenes import Floats, Ints, Scenes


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

    def where(self, keep: NDArray[np.bool_]) -> Tracks:
        """Return the sightings for which `keep` holds."""
        return replace(
            self, frame=self.frame[keep], agent=self.agent[keep], positions=self.positions[keep]
        )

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


def cut_windows(
    tracks: Tracks, observe: int, predict: int, frame_step: int, min_agents: int = 1
) -> Windows:
    """Start a scene at every frame, with the agents that are seen at each of its steps."""
    length = observe + predict
    order = np.lexsort((tracks.frame, tracks.agent))
    frame, agent = tracks.frame[order], tracks.agent[order]

    # A run is a stretch of one agent's sightings without a gap.
    continues = (np.diff(agent) == 0) & (np.diff(frame) == frame_step)
    run_ends = np.append(np.flatnonzero(~continues), len(frame) - 1)
    row = np.arange(len(frame))
    remaining = run_ends[np.searchsorted(run_ends, row)] - row + 1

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
    return Windows(scenes, incomplete, lone=len(whole) - len(first))
