"""A model's metrics on some scenes: for each agent, and as means."""

from collections.abc import Collection

import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.core.distributed import SINGLE_PROCESS, DistributedContext
from shiftlab.evaluation.sampling import forecast_slice, slices
from shiftlab.metrics.groups import AGENTS, EVERYONE, HISTORY, KIND, UNKNOWN, Group, history_bins
from shiftlab.metrics.registry import METRICS, Metric, Outcome
from shiftlab.metrics.scorer import Sample, Sampler, Scorer
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster


def score_by_agent(
    sample: Sample,
    batch: Batch,
    k: int,
    seed: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
    metrics: Collection[Metric] = METRICS.values(),
    partial: bool = False,
) -> dict[str, Tensor]:
    """Return the values [A] of each metric. Ranks share the work, and each gets all values.

    Everyone is forecast. Agents that are not scored get NaN, but for `partial` those with
    `short_histories`.
    """
    found = []
    with repeatable(seed), torch.no_grad():
        for part in slices(batch, k):
            shard, share = part.shard_of(distributed.rank, distributed.world_size)
            outcome = Outcome(forecast_slice(sample, shard, k), shard)
            values = shard.future.new_full((len(metrics), len(shard.future)), torch.nan).double()
            for agents in _scored_apart(shard, partial):
                own = outcome.only(agents)
                values[:, agents] = torch.stack([each.by_agent(own).double() for each in metrics])
            found.append(values if share else values[:, :0])
    if distributed.world_size > 1:
        by_rank = distributed.all_gather([each.cpu() for each in found])
        found = [each for by_slice in zip(*by_rank, strict=True) for each in by_slice]
    values = torch.cat(found, 1).to(batch.future.device)
    return {metric.name: own for metric, own in zip(metrics, values, strict=True)}


def _scored_apart(batch: Batch, partial: bool) -> list[Tensor]:
    """Return flags [A] for sets of agents that must not affect each other's joint errors."""
    short = short_histories(batch)
    return [batch.scored, short] if partial and short.any() else [batch.scored]


def score(
    sample: Sample,
    batch: Batch,
    k: int,
    seed: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
    metrics: Collection[Metric] = METRICS.values(),
) -> dict[str, float]:
    """Return the means over the scored agents of `score_by_agent`."""
    by_agent = score_by_agent(sample, batch, k, seed, distributed, metrics)
    return {name: values[batch.scored].mean().item() for name, values in by_agent.items()}


def score_model(
    model: Forecaster,
    batch: Batch,
    best_of: int,
    scorer: Scorer,
    seed: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> float:
    """Return the one number that selection and adaptation compare."""
    sample, k = scorer.method(model), scorer.sampler.count(best_of)
    return score(sample, batch, k, seed, distributed, [scorer.metric])[scorer.metric.name]


def score_samplers(
    model: Forecaster, batch: Batch, best_of: int, seed: int, groups: bool = True
) -> dict[str, float]:
    """Return every metric with every sampler, and in each of the `groups`, by name in tables."""
    members = {EVERYONE: batch.scored} | (groups_of(batch) if groups else {})
    scorers = Scorer.every()
    passes: dict[tuple[Sample, int], list[Scorer]] = {}
    for scorer in scorers:
        passes.setdefault(_distinct_pass(model, scorer, best_of), []).append(scorer)
    values: dict[Scorer, Tensor] = {}
    for (sample, k), own in passes.items():
        metrics = list(dict.fromkeys(scorer.metric for scorer in own))
        found = score_by_agent(sample, batch, k, seed, metrics=metrics, partial=groups)
        values |= {scorer: found[scorer.metric.name] for scorer in own}
    scores: dict[str, float] = {}
    for group, agents in members.items():
        applicable = (s for s in scorers if group.by != HISTORY or s.metric.best_of != "joint")
        scores |= {group.name(each): values[each][agents].mean().item() for each in applicable}
        if group != EVERYONE:
            scores[group.name(AGENTS)] = agents.sum().item()
    return scores


def _distinct_pass(model: Forecaster, scorer: Scorer, best_of: int) -> tuple[Sample, int]:
    """Return a scorer's method and K, such that equal forecasts are made only once."""
    sample, k = scorer.method(model), scorer.sampler.count(best_of)
    if scorer.sampler is Sampler.DIVERSE and not model.has_diverse_sets():
        return model.sample, k
    inherited = type(model).diverse_by_agent is Forecaster.diverse_by_agent
    return model.diverse if inherited and sample == model.diverse_by_agent else sample, k


def short_histories(batch: Batch) -> Tensor:
    """Flag the agents [A] that have a whole future, and too short a history to be scored."""
    return batch.mask.all(1) & ~batch.past.mask.all(1) & ~batch.scored


def groups_of(batch: Batch) -> dict[Group, Tensor]:
    """Return flags [A] for the scored agents of each kind, and for each length of history."""
    past, groups = batch.past, {}
    if len(past.kinds) > 1:
        for index, name in enumerate(past.kinds):
            groups[Group(KIND, name or UNKNOWN)] = batch.scored & (past.kind == index)
    if (short := short_histories(batch)).any():
        sightings, observe = past.mask.sum(1), past.mask.shape[1]
        for least, most in history_bins(observe):
            within = (sightings >= least) & (sightings <= most)
            groups[Group.of_history(least, most)] = short & within
        groups[Group.of_history(observe, observe)] = batch.scored
    return {group: agents for group, agents in groups.items() if agents.any()}
