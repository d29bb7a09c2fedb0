"""Recordings of any step and unit, laid end to end as the tracks of one domain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Ints, offsets_of
from shiftlab.envs.tracks import Tracks

if TYPE_CHECKING:
    from shiftlab.envs.tables.recording import Recording

STEP = 2**20
"""Frames in a step of a timeline. Agents that are seen at different phases of it stay apart."""
MOST_STEPS = 2**42


def timeline(
    name: str, recordings: Sequence[Recording], unit: str, seconds: float | None, period: int = 1
) -> Tracks:
    """Join all scenes, with a gap after each. Each starts on a multiple of `period` steps."""
    parts: list[Tracks] = []
    steps = agents = 0
    for recording in recordings:
        tracks, scene, step = _in_steps(recording, seconds)
        index, phase = np.divmod(tracks.frame, step)
        phase = (phase * (STEP / step)).astype(np.int64)
        if recording.scenes_overlap:  # they stay on one clock, and a phase of its own parts each
            phase, scene = (phase + scene) % STEP, np.zeros_like(scene)
        spans = np.zeros(scene.max(initial=0) + 1, np.int64)
        np.maximum.at(spans, scene, index)
        spans = ((spans + 1) // period + 1) * period
        if steps + spans.sum(dtype=float) > MOST_STEPS:
            raise DataError(f"{recording.name} spans over {MOST_STEPS:,} steps. Check its frames")
        frame = (steps + offsets_of(spans)[scene] + index) * STEP + phase
        positions = tracks.positions * recording.factor_to(unit)
        parts.append(Tracks(name, frame, tracks.agent + agents, positions, tracks.features))
        steps, agents = steps + int(spans.sum()), agents + int(tracks.agent.max(initial=0)) + 1
    if len(parts) == 1:
        return parts[0]
    fields = ("frame", "agent", "positions", "features")
    return Tracks(name, *(np.concatenate([getattr(p, key) for p in parts]) for key in fields))


def _in_steps(recording: Recording, seconds: float | None) -> tuple[Tracks, Ints, int]:
    """Return tracks in which each scene starts at 0, each row's scene, and their step."""
    tracks, scene_of, step = recording.tracks, recording.scene_of, recording.step
    first, _ = recording.bounds
    origin = first.min() if recording.scenes_overlap else first[scene_of[tracks.agent]]
    tracks, every = replace(tracks, frame=tracks.frame - origin), recording.frames_in(seconds)
    if every == step and recording.even:
        return tracks, scene_of[tracks.agent], int(step)
    # Each run becomes an agent, or a gap that is shorter than the new step would vanish.
    starts = np.append(True, ~tracks.joined(step)[:-1])
    runs = replace(tracks, agent=np.cumsum(starts) - 1).resampled(every, step)
    return runs, scene_of[tracks.agent[starts]][runs.agent], 1
