"""A model's metrics on some scenes: for each agent, and as means."""

from collections.abc import Collection

import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.core.distributed import SINGLE_PROCESS, DistributedContext
from shiftlab.evaluation.sampling import slices
from shiftlab.metrics.registry import METRICS, Metric, Outcome
from shiftlab.metrics.scorer import Sample, Sampler, Scorer
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster


def score_by_agent(
    sample: Sample,
    batch: Batch,
    k: int,
    seed: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
    metrics: Collection[Metric] = METRICS.values(),
) -> dict[str, Tensor]:
    """Return the values [A] of each metric. Ranks share the work, and each gets all values."""
    found = []
    with repeatable(seed), torch.no_grad():
        for part in slices(batch, k):
            shard, share = part.shard_of(distributed.rank, distributed.world_size)
            outcome = Outcome(Forecast.of(sample(shard.past, k)), shard)
            values = torch.stack([metric.by_agent(outcome).double() for metric in metrics])
            found.append(values if share else values[:, :0])
    if distributed.world_size > 1:
        by_rank = distributed.all_gather([each.cpu() for each in found])
        found = [each for by_slice in zip(*by_rank, strict=True) for each in by_slice]
    return {m.name: values for m, values in zip(metrics, torch.cat(found, 1), strict=True)}


def score(
    sample: Sample,
    batch: Batch,
    k: int,
    seed: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
    metrics: Collection[Metric] = METRICS.values(),
) -> dict[str, float]:
    """Return the means over agents of `score_by_agent`."""
    by_agent = score_by_agent(sample, batch, k, seed, distributed, metrics)
    return {name: values.mean().item() for name, values in by_agent.items()}


def score_model(
    model: Forecaster,
    batch: Batch,
    best_of: int,
    scorer: Scorer,
    seed: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> float:
    """Return the one number that selection and adaptation compare."""
    sample, k = scorer.sampler.method(model), scorer.sampler.count(best_of)
    return score(sample, batch, k, seed, distributed, [scorer.metric])[scorer.metric.name]


def score_samplers(model: Forecaster, batch: Batch, best_of: int, seed: int) -> dict[str, float]:
    """Return every metric with every sampler, by its name in tables."""
    scores = {
        sampler: score(sampler.method(model), batch, sampler.count(best_of), seed)
        for sampler in Sampler
        if sampler is not Sampler.DIVERSE or model.has_diverse_sets()
    }
    return {
        name + sampler.value: value
        for sampler in Sampler
        for name, value in scores.get(sampler, scores[Sampler.INDEPENDENT]).items()
    }
