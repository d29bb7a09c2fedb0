"""How large the numbers of some tracks are. A wrong unit changes them all by one factor."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from shiftlab.envs.scenes import Ints
from shiftlab.envs.tracks.timeline import Timeline

SAMPLES = 20_000
SUSPECT = 20
"""Tracks that differ from the training data by this factor are unlikely to have its unit."""


@dataclass(frozen=True)
class Magnitude:
    """Each is 0 if the tracks cannot tell."""

    move: float
    """The mean distance that an agent covers in a step."""
    straightness: float
    """Its speed over four steps, as a share of that over one. Jitter has about a quarter."""
    distance: float
    """The median distance between the tracks of two agents."""

    @classmethod
    def of(cls, timeline: Timeline) -> Magnitude:
        tracks, bounds = timeline.tracks, timeline.rows
        rows = _some(len(tracks.frame))
        agent = tracks.agent[rows]

        def speed(steps: int) -> float:
            later = np.minimum(rows + steps * timeline.lag[agent], bounds[agent + 1] - 1)
            frames = tracks.frame[later] - tracks.frame[rows]
            unbroken = frames <= 2 * (later - rows) * timeline.interval[agent]
            moves = np.hypot(*(tracks.positions[later] - tracks.positions[rows]).T)
            return float(moves[unbroken].sum() / max(frames[unbroken].sum(dtype=float), 1))

        agents = np.flatnonzero(np.diff(bounds))
        pairs = np.column_stack([agents[:-1], agents[1:]])[_some(len(agents) - 1)]
        if (together := np.diff(timeline.scene[pairs])[:, 0] == 0).any():
            pairs = pairs[together]
        middles = tracks.positions[(bounds[pairs] + bounds[pairs + 1]) // 2]
        distances = np.hypot(*(middles[:, 1] - middles[:, 0]).T)
        near = speed(1)
        return cls(
            near * timeline.step,
            near and speed(4) / near,
            float(np.median(distances)) if len(pairs) else 0.0,
        )

    def factor_over(self, usual: Magnitude) -> float | None:
        """Return the factor by which moves and distances alike differ, if it is suspect."""
        if not (self.move and usual.move):
            return None
        ratios = [self.move / usual.move]
        if self.distance and usual.distance:
            ratios.append(self.distance / usual.distance)
        factor = math.prod(ratios) ** (1 / len(ratios))
        if factor > SUSPECT and min(ratios) > SUSPECT / 2:
            return factor
        # Agents that stand still have small moves too, but those lead nowhere.
        travel = len(ratios) > 1 and self.straightness > 0.75 * usual.straightness
        return factor if travel and factor < 1 / SUSPECT and max(ratios) < 2 / SUSPECT else None


def _some(count: int) -> Ints:
    """Return evenly spread indices. A fixed stride could fall in step with the tracks' length."""
    return np.linspace(0, count - 1, max(0, min(count, SAMPLES))).astype(np.int64)
