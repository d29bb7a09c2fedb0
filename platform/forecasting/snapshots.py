"""Keeps a few short clips of a replay's forecasts, to draw them afterwards."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tracks.windows import Windows

if TYPE_CHECKING:
    from shiftlab.forecasting.stream import LiveForecast, Stream
    from shiftlab.uncertainty.regions import Polygon

CLIPS, CLIP_STEPS = 4, 20
MAX_AGENTS, MAX_PATHS, MAX_MOVES = 3, 5, 20_000
"""The agents whose regions are kept at a step, their forecasts, and the moves of a memory."""


@dataclass(frozen=True)
class Shown:
    """One agent with its forecast."""

    past: Floats
    future: Floats
    paths: Floats
    """[K, T, 2]: the single forecast, and then the most probable others."""
    regions: list[list[Polygon]]
    """Halfway, and at the last step."""


@dataclass(frozen=True)
class Snapshot:
    seconds: float
    """Of traffic."""
    pasts: Floats
    """[A, observe, 2], of all scored agents."""
    shown: list[Shown | None]
    """An agent keeps its place in this list for as long as it is scored."""


@dataclass(frozen=True)
class Flows:
    """Some of a memory's moves per step [N, 2], and where they were made."""

    positions: Floats
    moves: Floats
    remembered: int

    @classmethod
    def of(cls, stream: Stream) -> Flows | None:
        if stream.memory is None:
            return None
        positions, moves = stream.memory.flows()
        some = np.random.default_rng(0).permutation(len(moves))[:MAX_MOVES]
        return cls(positions[some], moves[some], len(stream.memory))


@dataclass(frozen=True)
class Clip:
    flows: Flows | None
    """At its start."""
    snapshots: list[Snapshot] = field(default_factory=list)


class Snapshots:
    """Records the start of a recording, and the busiest steps of each later quarter."""

    def __init__(self, windows: Windows) -> None:
        self.clips: list[Clip] = []
        positions = windows.timeline.tracks.positions
        self.bounds: Floats = np.quantile(positions, [0.001, 0.999], axis=0)
        """[2, 2]: the lower and the upper corner of the site."""
        self._observe, self._agents = windows.observe, [-1] * MAX_AGENTS
        self._clip_at: dict[int, int] = {}
        parts = min(CLIPS, len(windows.sizes))
        for index, scenes in enumerate(np.array_split(np.arange(len(windows.sizes)), parts)):
            length = min(CLIP_STEPS, len(scenes))
            busy = np.convolve(windows.sizes[scenes], np.ones(length), "valid")
            chosen = scenes[busy.argmax() if index else 0 :][:length]
            self._clip_at |= dict.fromkeys(windows.moment[chosen].tolist(), index)
        self._current: int | None = None

    def offer(
        self,
        moment: int,
        seconds: float,
        stream: Stream,
        forecast: LiveForecast,
        agents: Ints,
        tracks: Floats,
    ) -> None:
        """Keep a forecast if its moment is in a clip. `tracks` are the windows of the `agents`."""
        if (index := self._clip_at.get(moment)) is None:
            return
        if index != self._current:
            self._current = index
            self.clips.append(Clip(Flows.of(stream)))
        pasts, futures = np.split(tracks, [self._observe], axis=1)
        rows = {agent: row for row, agent in enumerate(forecast.agents)}
        own = {agent: row for row, agent in enumerate(agents.tolist()) if agent in rows}
        moved = np.linalg.norm(pasts[:, -1] - pasts[:, 0], axis=-1)
        order = sorted(own.keys() - self._agents, key=lambda agent: -moved[own[agent]])
        self._agents = [a if a in own else order.pop(0) if order else -1 for a in self._agents]

        def shown(agent: int) -> Shown:
            row, steps = rows[agent], futures.shape[1]
            others = 1 + np.argsort(-forecast.probabilities[1:, row])[: MAX_PATHS - 1]
            regions = [forecast.regions.polygons(row, s) for s in ((steps - 1) // 2, steps - 1)]
            paths = forecast.paths[[0, *others], row]
            return Shown(pasts[own[agent]], futures[own[agent]], paths, regions)

        drawn = [shown(agent) if agent in own else None for agent in self._agents]
        self.clips[-1].snapshots.append(Snapshot(seconds, pasts.copy(), drawn))
