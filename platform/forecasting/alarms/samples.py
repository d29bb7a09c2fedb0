"""What the detectors compare: samples of the recent traffic, and of the usual traffic before."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.forecasting.alarms.arrays import Points, empty, evenly, quantile
from shiftlab.forecasting.alarms.density import density
from shiftlab.forecasting.alarms.trails import PIECE, Pieces

START, MIDDLE, END = range(3)
STRAIGHT = 0.8
"""An agent moves if it gets this share of its path's length away. Jitter hardly ever does."""
NEW_SAMPLES = 64
MEMORY_SECONDS = 1800
"""A sample's chance to be among the usual ones falls by a factor e in this time."""


@dataclass
class Samples:
    """N summaries of pieces of tracks, oldest first."""

    clock: Floats = empty()
    """Seconds of traffic: those in which an agent was present."""
    track: Ints = empty(np.int64)
    role: Ints = empty(np.int64)
    """`START`, `MIDDLE` or `END` of the track."""
    point: Points = empty(complex)
    heading: Points = empty(complex)
    """Of length 1."""
    speed: Floats = empty()
    """0 for an agent that stands."""
    noise: Floats = empty()
    """The standard deviation of a position's error along one axis."""
    priority: Floats = empty()
    """Random, and higher for later and moving samples. The highest stay among the usual ones."""

    @classmethod
    def of(cls, pieces: Pieces, clock: float, random: np.random.Generator) -> Self:
        """Summarise the starts and ends of tracks, and the latest piece of each."""
        role, rows = np.nonzero([pieces.starts, pieces.age == 0, pieces.ends])
        chosen = random.permutation(len(rows))[:NEW_SAMPLES]
        role, rows = role[chosen], rows[chosen]
        times, points = pieces.times[rows], pieces.points[rows]
        move = points[:, -1] - points[:, 0]
        moves = abs(move) > STRAIGHT * abs(np.diff(points)).sum(1)
        return cls(
            np.full(len(rows), clock),
            pieces.track[rows],
            role,
            points[np.arange(len(rows)), role * (PIECE - 1) // END],
            np.sign(move),
            moves * abs(move) / (times[:, -1] - times[:, 0]),
            _noise(times, points),
            clock / MEMORY_SECONDS + random.gumbel(size=len(rows)) + 2 * moves,
        )

    def __len__(self) -> int:
        return len(self.clock)

    def __getitem__(self, rows: Ints | Flags | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __add__(self, later: Self) -> Self:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def since(self, clock: float) -> Self:
        return self[self.clock.searchsorted(clock) :]

    def middles(self) -> Self:
        return self[self.role == MIDDLE]

    def tracks(self) -> int:
        return len(set(self.track.tolist()))

    def weights(self) -> Floats:
        """Return weights that sum to 1 over the samples of each track."""
        ordered = np.sort(self.track)
        return 1 / (ordered.searchsorted(self.track, "right") - ordered.searchsorted(self.track))

    def spread(self) -> float:
        """Return the median distance of the points from their centre."""
        centre = complex(quantile(self.point.real), quantile(self.point.imag))
        return quantile(abs(self.point - centre))

    def count(
        self,
        others: Self,
        width: Floats | float,
        step: float,
        points: Points | None = None,
        degrees: float = 30,
    ) -> Floats:
        """Count the samples near each of the others [M], or near the points [M, C] given for them.

        Near is within `width` across the heading, and as far along it as the samples of one track
        are uncertain or apart.
        """
        along = np.hypot(width, others.speed * step * np.where(others.role == MIDDLE, PIECE, 1.5))
        points = others.point[:, None] if points is None else points
        tried = points, others.heading, others.role, along, np.full(len(others), width)
        return density(*tried, self.point, self.heading, self.role, degrees)

    def thinned(self, limit: int) -> Self:
        """Choose some. Starts and ends show a shift in any direction, so they get most places."""
        middle = self.role == MIDDLE
        edges, middles = np.flatnonzero(~middle), np.flatnonzero(middle)
        edges = edges[evenly(len(edges), 2 * limit // 3)]
        return self[np.sort(np.append(edges, middles[evenly(len(middles), limit - len(edges))]))]


def _noise(times: Floats, points: Points) -> Floats:
    """Estimate the noise from what a parabola leaves unexplained, by third divided differences."""
    fours = np.arange(PIECE - 3)[:, None] + np.arange(4)
    times, points = times[:, fours], (points - points[:, :1])[:, fours]
    weights = 1 / (times[..., None] - times[..., None, :] + np.eye(4)).prod(-1)
    variance = abs((weights * points).sum(-1)) ** 2 / (weights**2).sum(-1)
    return np.asarray(np.sqrt(variance.mean(1) / 2))
