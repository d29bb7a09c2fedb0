"""Extract from a recording the observed histories that `predict` forecasts from."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shiftlab.envs.readers.recording import Recording
from shiftlab.envs.readers.table import Column
from shiftlab.envs.scenes import Flags, Floats, Ints, Names
from shiftlab.envs.tracks.partial import PartialTracks, present
from shiftlab.envs.tracks.timeline import Timeline


@dataclass(frozen=True)
class ForecastOrigins:
    """The Q moments from which forecasts start."""

    names: Column
    scene: Ints
    frame: Floats
    earliest: Floats
    """No sample before this frame is used."""


@dataclass(frozen=True)
class Histories:
    """The observed steps of A agents, ordered by the moment that they are forecast from."""

    moments: ForecastOrigins
    moment: Ints
    """[A]: indices into `moments`."""
    agent: Ints
    """[A]: indices of the recording's agents."""
    wanted: Flags
    """[A]: whether the agent is to be forecast, rather than only a neighbour."""
    positions: Floats
    """[A, observe, 2]"""
    features: Floats
    """[A, observe, C]"""
    mask: Flags
    """[A, observe]"""
    kind: Names | None
    """[A]"""
    short: int
    """How many agents to forecast have fewer than `observe` steps of history."""
    skipped: dict[str, Ints]
    """Agents that are present but cannot be forecast, by reason."""
    absent: dict[str, Ints]
    """Agents that are not present at any moment, by reason."""


def histories_of(
    recording: Recording, timeline: Timeline, observe: int, predict: int, partial: bool
) -> Histories:
    """Return the last `observe` steps of each agent that is present when a forecast starts.

    Steps that an agent lacks are filled in and masked. One with a single sample is only context.
    Without `partial`, that one is left out, and a history starts after its last gap.
    """
    tracks, step = timeline.tracks, timeline.step
    moments = _moments(recording, timeline, predict * step)
    moment, row = present(timeline, moments.scene, moments.frame)
    reader = PartialTracks(timeline, observe, bridge=partial)
    complete, known = reader.complete[row], np.zeros(len(row))
    since = tracks.frame[row] - moments.earliest[moment]
    known[complete] = np.minimum(reader.known(row[complete]), since[complete]).clip(min=0)

    wanted = np.ones(len(row), bool)
    if recording.hidden.any():
        is_last = np.append(np.diff(tracks.agent) != 0, True)[row]
        on_time = tracks.frame[row] == moments.frame[moment]
        wanted = recording.hidden[tracks.agent[row]] & is_last & on_time
    forecasts = np.bincount(tracks.agent[row[wanted]], minlength=len(recording.scene_of))
    others = np.flatnonzero(forecasts == 0)
    absent = {_absence_reason(recording): others} if len(others) else {}
    skipped = {
        "lacks a feature's value": tracks.agent[row[wanted & ~complete]],
        "seen for a single step": tracks.agent[row[wanted & complete & (known <= 0)]],
    }
    skipped = {reason: np.unique(agents) for reason, agents in skipped.items() if len(agents)}
    kept = complete if partial else known > 0
    moment, row, known = moment[kept], row[kept], known[kept]
    agent, wanted = tracks.agent[row], wanted[kept] & (known > 0)
    past = reader.past(row, moments.frame[moment], known)
    short, kind = int((wanted & ~past.mask.all(1)).sum()), timeline.kinds_of(agent)
    return Histories(moments, moment, agent, wanted, *past, kind, short, skipped, absent)


def _absence_reason(recording: Recording) -> str:
    if recording.trajnet_scenes:
        return "not there when a scene's forecast begins"
    return "no ? for its future" if recording.hidden.any() else "not seen at the last frame"


def _moments(recording: Recording, timeline: Timeline, horizon: float) -> ForecastOrigins:
    """Return each scene's last frame, unless `?` rows or TrajNet++ scenes say where to start."""
    if recording.trajnet_scenes:
        return _trajnet_moments(recording, timeline.rows, horizon)
    names, scene, frame = recording.scene_names, np.unique(recording.scene_of), timeline.bounds[1]
    if recording.hidden.any():
        last = recording.tracks.frame[timeline.rows[1:] - 1]
        asked = np.column_stack([recording.scene_of, last])[recording.hidden]
        scene, frame = np.unique(asked, axis=0).T
        named = "scene" in recording.columns and len(np.unique(scene)) == len(scene)
        names = names.take(scene) if named else pa.array(np.arange(len(scene)))
    return ForecastOrigins(names, scene, frame.astype(np.float64), np.full(len(scene), -np.inf))


def _trajnet_moments(recording: Recording, rows: Ints, horizon: float) -> ForecastOrigins:
    """Return the start of each TrajNet++ scene's future, which the file may or may not hold."""
    agents = {str(name): index for index, name in enumerate(recording.agent_names.to_pylist())}
    frames, ends = recording.tracks.frame, []
    for scene in recording.trajnet_scenes:
        end = scene.last - horizon if scene.last - horizon > scene.first else scene.last
        if (agent := agents.get(str(scene.primary))) is not None:
            own = frames[rows[agent] : rows[agent + 1]]
            seen = own[(own >= scene.first) & (own <= scene.last)]
            end = min(end, int(seen.max(initial=own[0])))
        ends.append(end)
    ids = [scene.id for scene in recording.trajnet_scenes]
    names = pa.array(ids if all(type(name) is int for name in ids) else list(map(str, ids)))
    earliest = np.array([scene.first for scene in recording.trajnet_scenes], np.float64)
    scene_of = np.zeros(len(ids), np.int64)
    return ForecastOrigins(names, scene_of, np.array(ends, np.float64), earliest)
