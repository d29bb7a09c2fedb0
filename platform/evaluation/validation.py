"""A validation during training: one score over several domains, and its noise between scenes."""

from collections.abc import Sequence

import torch

from shiftlab.config.selection import SelectionRule
from shiftlab.core.distributed import DistributedContext
from shiftlab.evaluation.scoring import score_by_agent
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster

BLOCKS = 10
"""Blocks hold consecutive scenes, as overlapping windows are not independent."""


def validate(
    domains: Sequence[tuple[Forecaster, Batch]],
    best_of: int,
    scorer: Scorer,
    rule: SelectionRule,
    distributed: DistributedContext,
) -> tuple[float, tuple[float, ...]]:
    """Return the score of each model on its scenes, combined by `rule`, and its pseudo-values.

    The jackknife's pseudo-value b is B × score − (B − 1) × the score without block b of each
    domain. For a mean over equal blocks, that is the mean of block b.
    """
    metric, k, by_domain = scorer.metric, scorer.sampler.count(best_of), []
    for model, batch in domains:
        values = score_by_agent(scorer.method(model), batch, k, 0, distributed, [metric])
        errors = values[metric.name][batch.scored].cpu()
        scene = batch.past.scene[batch.scored].cpu()
        rests = (errors[scene * BLOCKS // len(batch) != block] for block in range(BLOCKS))
        means = [errors.mean(), *((rest if len(rest) else errors).mean() for rest in rests)]
        by_domain.append(torch.stack(means).tolist())
    score, *without = map(rule.combine, zip(*by_domain, strict=True))
    return score, tuple(BLOCKS * score - (BLOCKS - 1) * each for each in without)
