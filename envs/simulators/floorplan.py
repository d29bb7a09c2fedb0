"""Random floor plans: a hall with doors, walls and obstacles, and the routes that people take.

Points in the plane are complex numbers, in metres.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import shortest_path

from shiftlab.envs.scenes import Flags, Floats
from shiftlab.envs.simulators.avoidance import Points

CELL = 0.25
CLEARANCE = 0.9
"""How far routes keep from the corners of obstacles, on each axis."""
PASSAGE = 2.6
"""The least gap between two obstacles. It keeps every part of the hall within reach."""
THICKNESS = 0.3
ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class FloorPlan:
    """A hall from the origin to `size`, with B obstacles and D doors."""

    size: complex
    obstacles: Points
    """[B, 2]: the lower left and the upper right corner of each inner wall or block."""
    doors: Points
    """[D]: where people appear and vanish, just inside the outer walls."""
    counter: complex
    """Where some people stop for a while."""

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        size = complex(rng.integers(20, 27), rng.integers(14, 19))
        obstacles = np.empty((0, 2), complex)
        for draw, count in ((_wall, rng.integers(2, 4)), (_block, rng.integers(2, 5))):
            wanted = len(obstacles) + count
            for box in (draw(rng, size).round(1) for _ in range(ATTEMPTS)):
                if len(obstacles) < wanted and (_gaps(box, obstacles) >= PASSAGE).all():
                    obstacles = np.vstack([obstacles, box])

        def free(points: Points) -> Points:
            points = points.round(1)
            gaps = _gaps(np.stack([points, points], -1)[:, None], obstacles)
            return np.asarray(points[gaps.min(1) > 1.5 * CLEARANCE])

        doors = _spread(free(_along_walls(rng, size)), int(rng.integers(4, 7)))
        inner = free(_between(rng, 2 + 2j, size - (2 + 2j), ATTEMPTS))
        return cls(size, obstacles, doors, inner[(_lengths(inner[:, None] - doors) > 3).all(1)][0])

    @property
    def targets(self) -> Points:
        """[D + 1]: the doors, and then the counter."""
        return np.append(self.doors, self.counter)

    @property
    def boxes(self) -> Points:
        """[B + 4, 2]: the obstacles and the outer walls."""
        width, height = self.size.real, 1j * self.size.imag
        outer = [[0, width], [0, height], [height, self.size], [width, self.size]]
        return np.vstack([self.obstacles, np.array(outer)])

    def headings(self) -> Points:
        """[D + 1, X, Y]: the direction of the shortest route to each target, from each `CELL`.

        Routes are straight between the corners of obstacles (a visibility graph).
        """
        low, high = _grown(self.obstacles, CLEARANCE).T
        corners = np.r_[low, high, low.real + 1j * high.imag, high.real + 1j * low.imag]
        corners = corners[_gaps(np.stack([corners, corners], -1), np.array([0, self.size])) == 0]
        nodes = np.r_[self.targets, corners]
        direct = np.where(self._in_sight(nodes, nodes), _lengths(nodes[:, None] - nodes), np.inf)
        remaining = shortest_path(direct, indices=range(len(self.targets)))

        x, y = (np.arange(CELL / 2, side, CELL) for side in (self.size.real, self.size.imag))
        cells = (x[:, None] + 1j * y).ravel()
        ways = nodes - cells[:, None]
        lengths = _lengths(ways)
        # From a cell next to an obstacle no node is in sight, and the nearest one is taken.
        costs = np.where(self._in_sight(cells, nodes), lengths, 1000 * (1 + lengths))
        chosen = np.arange(len(cells)), (costs + remaining[:, None]).round(6).argmin(-1)
        return np.asarray((ways[chosen] / lengths[chosen]).round(3).reshape(-1, len(x), len(y)))

    def _in_sight(self, starts: Points, ends: Points) -> Flags:
        """[S, E]: whether the line from each start to each end stays clear of the obstacles."""
        ways, clear = ends - starts[:, None], np.ones((len(starts), len(ends)), bool)
        for low, high in _grown(self.obstacles, CLEARANCE - CELL):
            enter, leave = np.zeros(ways.shape), np.ones(ways.shape)
            for axis in (np.real, np.imag):
                way = np.where(axis(ways) == 0, 1e-9, axis(ways))
                one, other = (axis(edge - starts[:, None]) / way for edge in (low, high))
                enter = np.maximum(enter, np.minimum(one, other))
                leave = np.minimum(leave, np.maximum(one, other))
            clear &= enter >= leave
        return clear


def _wall(rng: np.random.Generator, size: complex) -> Points:
    """Return a wall that reaches from an outer wall to about the middle of the hall."""
    along, reach = rng.uniform(0.2, 0.8), rng.uniform(0.4, 0.65)
    if rng.random() < 0.7:
        box = along * size.real + np.array([0, THICKNESS + 1j * reach * size.imag])
    else:
        box = 1j * along * size.imag + np.array([0, 0.7 * reach * size.real + 1j * THICKNESS])
    return np.asarray(box if rng.random() < 0.5 else size - box[::-1])


def _block(rng: np.random.Generator, size: complex) -> Points:
    """Return a free-standing obstacle, from a pillar to a kiosk."""
    extent, margin = _between(rng, 0.6 + 0.6j, 4 + 4j, 1)[0], PASSAGE * (1 + 1j)
    return np.asarray(_between(rng, margin, size - margin - extent, 1) + np.array([0, extent]))


def _between(rng: np.random.Generator, low: complex, high: complex, count: int) -> Points:
    return rng.uniform(low.real, high.real, count) + 1j * rng.uniform(low.imag, high.imag, count)


def _along_walls(rng: np.random.Generator, size: complex) -> Points:
    """Return random points at `CLEARANCE` from an outer wall, and away from the hall's corners."""
    points = _between(rng, 2 + 2j, size - (2 + 2j), ATTEMPTS)
    side, far = rng.integers(4, size=ATTEMPTS), size - CLEARANCE * (1 + 1j)
    x = np.choose(side, [CLEARANCE, far.real, points.real, points.real])
    y = np.choose(side, [points.imag, points.imag, CLEARANCE, far.imag])
    return np.asarray(x + 1j * y)


def _spread(points: Points, count: int) -> Points:
    """Return the first `count` points that are well apart."""
    kept = points[:1]
    for point in points:
        if len(kept) < count and _lengths(kept - point).min() > 7:
            kept = np.append(kept, point)
    return kept


def _grown(boxes: Points, margin: float) -> Points:
    return np.asarray(boxes + margin * np.array([-1 - 1j, 1 + 1j]))


def _gaps(boxes: Points, others: Points) -> Floats:
    """Return the gaps between boxes [..., 2] on the axis where they are widest, or 0."""
    sides = np.stack([boxes[..., 0] - others[..., 1], others[..., 0] - boxes[..., 1]])
    return np.asarray(np.maximum(sides.real, sides.imag).max(0).clip(min=0))


def _lengths(ways: Points) -> Floats:
    """Unlike `abs`, this gives the same last digit on every processor."""
    return np.asarray(np.sqrt(ways.real**2 + ways.imag**2))
