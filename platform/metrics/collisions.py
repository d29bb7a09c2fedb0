"""Whether agents run into each other, as TrajNet++ defines it (Kothari et al., 2021)."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from shiftlab.envs.scenes import Floats, Ints, members_of
from shiftlab.metrics.registry import Metric, Outcome

PAIRS_AT_ONCE = 20_000


def collision_rate(distance: float) -> Metric:
    """Return the metric of whether an agent's first forecast collides. It needs a distance."""

    def by_agent(outcome: Outcome) -> Tensor:
        past, paths = outcome.batch.past, outcome.forecast.paths[0].cpu().numpy()
        return past.from_host(collides(paths, past.sizes, distance))

    return Metric("collision_rate", by_agent, "collision rate", is_length=False)


def collides(futures: Floats, sizes: Ints, distance: float) -> NDArray[np.bool_]:
    """Tell for each future [A, T, 2] whether it comes within `distance` of another in its scene.

    They are compared at each step, and halfway between steps. Agents are swept from left to right,
    so only those whose paths share a strip of the scene are compared.
    """
    scene, _ = members_of(sizes)
    order = np.lexsort((futures[..., 0].min(1), scene))
    points = np.concatenate([futures, (futures[:, 1:] + futures[:, :-1]) / 2], axis=1)[order]
    low, high = points.min(1), points.max(1) + distance
    hit, ours = np.zeros(len(points), bool), np.arange(len(points))
    for ahead in range(1, int(sizes.max())):
        ours = ours[ours + ahead < len(points)]
        ours = ours[(scene[ours] == scene[ours + ahead]) & (low[ours + ahead, 0] <= high[ours, 0])]
        near = ours[
            (low[ours + ahead, 1] <= high[ours, 1]) & (low[ours, 1] <= high[ours + ahead, 1])
        ]
        for start in range(0, len(near), PAIRS_AT_ONCE):
            some = near[start : start + PAIRS_AT_ONCE]
            gaps = np.square(points[some] - points[some + ahead]).sum(-1).min(1)
            hit[some[gaps <= distance**2]] = hit[some[gaps <= distance**2] + ahead] = True
    return hit[np.argsort(order)]
