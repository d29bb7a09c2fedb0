"""The typical distances in a set of tracks, used to detect a wrong unit."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from shiftlab.envs.scenes import Ints
from shiftlab.envs.tracks.timeline import Timeline

MAX_SAMPLES = 20_000
SUSPECT_FACTOR = 20
"""Tracks that differ from the training data by this factor probably have another unit."""


@dataclass(frozen=True)
class Magnitude:
    """Statistics of some tracks' size. Each is 0 if there are too few samples to compute it."""

    move: float
    """The mean distance that an agent covers in a step."""
    straightness: float
    """The speed over four steps divided by that over one. Pure jitter gives about 0.25."""
    distance: float
    """The median distance between the tracks of two agents."""

    @classmethod
    def of(cls, timeline: Timeline) -> Self:
        tracks, bounds = timeline.tracks, timeline.rows
        rows = _spread(len(tracks.frame))
        agent = tracks.agent[rows]
        lag = timeline.samples_per_step[agent]

        def speed(steps: int) -> float:
            later = np.minimum(rows + steps * lag, bounds[agent + 1] - 1)
            frames = tracks.frame[later] - tracks.frame[rows]
            unbroken = frames <= 2 * (later - rows) * timeline.interval[agent]
            moves = np.hypot(*(tracks.positions[later] - tracks.positions[rows]).T)
            return float(moves[unbroken].sum() / max(frames[unbroken].sum(dtype=float), 1))

        agents = np.flatnonzero(np.diff(bounds))
        pairs = np.column_stack([agents[:-1], agents[1:]])[_spread(len(agents) - 1)]
        if (together := np.diff(timeline.scene[pairs])[:, 0] == 0).any():
            pairs = pairs[together]
        middles = tracks.positions[(bounds[pairs] + bounds[pairs + 1]) // 2]
        distances = np.hypot(*(middles[:, 1] - middles[:, 0]).T)
        distance, one_step = float(np.median(distances)) if len(pairs) else 0.0, speed(1)
        return cls(one_step * timeline.step, one_step and speed(4) / one_step, distance)

    @property
    def cell(self) -> float:
        """The width of the grid on which such tracks are fingerprinted: an eighth of a move."""
        return self.move / 8 or 1.0

    def suspect_factor(self, usual: Self) -> float | None:
        """Return the factor by which moves and distances differ, if it suggests a wrong unit."""
        if not (self.move and usual.move):
            return None
        ratios = [self.move / usual.move]
        if self.distance and usual.distance:
            ratios.append(self.distance / usual.distance)
        factor = math.prod(ratios) ** (1 / len(ratios))
        if factor > SUSPECT_FACTOR and min(ratios) > SUSPECT_FACTOR / 2:
            return factor
        # Agents that stand still have small moves too, but a low straightness.
        travels = len(ratios) > 1 and self.straightness > 0.75 * usual.straightness
        smaller = factor < 1 / SUSPECT_FACTOR and max(ratios) < 2 / SUSPECT_FACTOR
        return factor if travels and smaller else None


def _spread(count: int) -> Ints:
    """Return evenly spread indices. A fixed stride could alias with the tracks' length."""
    return np.linspace(0, count - 1, max(0, min(count, MAX_SAMPLES))).astype(np.int64)
