"""Best-of-K displacement errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.core.distributed import SINGLE_PROCESS, DistributedContext
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster
from shiftlab.models.losses import distance

METRICS = ("joint_ade", "joint_fde", "ade", "fde")
POINTS_AT_ONCE = 250_000
"""Scenes are scored in slices of about this many forecast points, so memory stays flat."""
PAST_WEIGHT = 5
"""Encoding an observed step takes about as much memory as forecasting so many."""

Sampler = Callable[[Past, int], Tensor]


def summed_errors(forecasts: Tensor, batch: Batch) -> Tensor:
    """Return each of `METRICS` for forecasts [K, A, T, 2], summed over agents.

    A joint error takes the one forecast that is best for the whole scene. A marginal error lets
    each agent take its own best. ADE and FDE choose separately.
    """
    gaps = distance(forecasts, batch.future)
    errors = torch.stack([gaps.mean(-1).T, gaps[..., -1].T], dim=-1).double()  # [A, K, 2]
    joint = batch.past.scene_mean(errors).amin(1)[batch.past.scene]
    return torch.cat([joint.sum(0), errors.amin(1).sum(0)])


def slices(scenes: Batch, k: int) -> Iterator[Batch]:
    """Cut scenes into parts whose pasts and k forecasts fit in little memory."""
    points = max(k * scenes.future.shape[1], PAST_WEIGHT * scenes.past.positions.shape[1])
    return scenes.split_agents(max(1, POINTS_AT_ONCE // points))


def score(
    sampler: Sampler,
    scenes: Batch,
    k: int,
    seed: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> dict[str, float]:
    """Return each of `METRICS` as a mean over agents. A distributed shares the work."""
    total = scenes.future.new_zeros(len(METRICS), dtype=torch.float64)
    with repeatable(seed), torch.no_grad():
        for part in slices(scenes, k):
            own, share = part.shard_of(distributed.rank, distributed.size)
            total += summed_errors(sampler(own.past, k), own) * (share > 0)
    return dict(zip(METRICS, (distributed.sum(total) / len(scenes.future)).tolist(), strict=True))


def score_samplers(model: Forecaster, scenes: Batch, k: int, seed: int) -> dict[str, float]:
    """Score the model's diverse set of k, k independent draws (`@iid`) and one forecast (`@1`)."""
    independent = score(model.sample, scenes, k, seed)
    single = score(model.diverse, scenes, 1, seed)
    return {
        **(score(model.diverse, scenes, k, seed) if model.has_diverse_sets() else independent),
        **{f"{name}@iid": value for name, value in independent.items()},
        **{f"{name}@1": value for name, value in single.items()},
    }
