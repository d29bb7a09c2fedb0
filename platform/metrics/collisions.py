"""Collisions between agents, as TrajNet++ defines them (Kothari et al., 2021)."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from shiftlab.envs.scenes import Floats, Ints, members_of
from shiftlab.metrics.registry import Metric, Outcome

PAIRS_PER_CHUNK = 20_000


def collision_rate(distance: float) -> Metric:
    """Return a metric that is true for each agent whose first forecast collides with another."""

    def by_agent(outcome: Outcome) -> Tensor:
        past, paths = outcome.batch.past, outcome.forecast.paths[0].cpu().numpy()
        return past.from_host(collides(paths, past.sizes, distance))

    return Metric("collision_rate", by_agent, "collision rate", is_length=False)


def collides(futures: Floats, sizes: Ints, distance: float) -> NDArray[np.bool_]:
    """Return whether each future [A, T, 2] comes within `distance` of another in its scene.

    Positions are compared at each step, and halfway between steps. A sweep along x finds the pairs
    whose bounding boxes overlap, and only those are compared.
    """
    scene, _ = members_of(sizes)
    order = np.lexsort((futures[..., 0].min(1), scene))
    points = np.concatenate([futures, (futures[:, 1:] + futures[:, :-1]) / 2], axis=1)[order]
    low, high = points.min(1), points.max(1) + distance
    hit, left = np.zeros(len(points), bool), np.arange(len(points))
    for lag in range(1, int(sizes.max())):
        left = left[left + lag < len(points)]
        left = left[(scene[left] == scene[left + lag]) & (low[left + lag, 0] <= high[left, 0])]
        right = left + lag
        near = left[(low[right, 1] <= high[left, 1]) & (low[left, 1] <= high[right, 1])]
        for start in range(0, len(near), PAIRS_PER_CHUNK):
            chunk = near[start : start + PAIRS_PER_CHUNK]
            gaps = np.square(points[chunk] - points[chunk + lag]).sum(-1).min(1)
            colliding = chunk[gaps <= distance**2]
            hit[colliding] = hit[colliding + lag] = True
    return hit[np.argsort(order)]
