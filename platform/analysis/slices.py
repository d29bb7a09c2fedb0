"""Slices of the test scores: by place, by pair of places, by kind and by length of history."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from shiftlab.analysis.estimates import Estimates, estimates
from shiftlab.analysis.results import Results
from shiftlab.envs.domain import MEAN, quoted
from shiftlab.metrics.groups import AGENTS, EVERYONE, HISTORY, KIND, Group
from shiftlab.metrics.registry import METRICS, ade
from shiftlab.metrics.scorer import Sampler, Scorer


class Slice(NamedTuple):
    """A group of agents in some domains. Its error is the mean of its errors in each."""

    label: str
    domains: tuple[str, ...]
    group: Group = EVERYONE


def errors_in(scores: pd.DataFrame, metric: object, slices: Sequence[Slice]) -> Estimates:
    """Estimate a metric by model and slice, from the seeds that have all of a slice's domains."""
    members = pd.DataFrame(
        [
            (index, domain, each.group.name(metric), len(each.domains))
            for index, each in enumerate(slices)
            for domain in each.domains
        ],
        columns=["slice", "domain", "metric", "needed"],
    )
    seeds = scores.merge(members).groupby(["model", "seed", "slice"], sort=False)
    means = seeds.value.mean(skipna=False)[seeds.size() == seeds.needed.first()].reset_index()
    found = estimates(means, None, "slice").items()
    return {model: {slices[index]: each for index, each in row.items()} for model, row in found}


def agents_in(scores: pd.DataFrame, slices: Sequence[Slice]) -> dict[Slice, int]:
    """Count the agents of each slice of one place, which are the same for every model."""
    found = errors_in(scores, AGENTS, slices).values()
    return {each: round(count.mean) for row in found for each, count in row.items()}


def by_place(results: Results, domains: Iterable[str]) -> list[Slice]:
    """Return a slice for each domain. Pairs that are tested in the same place share one."""
    found: dict[str, list[str]] = {}
    for domain in domains:
        pair = results.pair_of(domain)
        found.setdefault(pair.tested if pair else domain, []).append(domain)
    order = {quoted(place): index for index, place in enumerate(results.split_places)}
    labels = sorted(found, key=lambda label: order.get(label, len(order)))
    return [Slice(label, tuple(found[label])) for label in (labels if results.pairs else found)]


def by_pair(results: Results, domains: Sequence[str]) -> dict[str, dict[str, Slice]]:
    """Return the pairs' slices by training place and then test place, with the means last."""
    pairs = {domain: pair for domain in domains if (pair := results.pair_of(domain))}
    columns = {each.label: each for each in by_place(results, pairs)}
    columns[MEAN] = Slice(MEAN, tuple(pairs))
    rows = {pair.trained_on: pair.trained_on for pair in pairs.values()} | {MEAN: None}
    return {
        row: {
            name: Slice(name, tuple(d for d in each.domains if own in (None, pairs[d].trained_on)))
            for name, each in columns.items()
        }
        for row, own in rows.items()
    }


def by_kind(results: Results, scores: pd.DataFrame, domains: Iterable[str]) -> list[Slice]:
    """Return a slice for each kind of each place that has several, the most common kind first."""
    groups, found = _groups(scores, KIND), []
    places = by_place(results, domains)
    for place in places:
        if len(kinds := groups.get(place.domains[0], {})) > 1:
            prefix = f"{place.label}: " * (len(places) > 1)
            for kind in sorted(kinds, key=lambda kind: -kinds[kind]):
                found.append(Slice(prefix + kind.value, place.domains, kind))
    return found


def by_history(scores: pd.DataFrame, domains: Iterable[str]) -> list[Slice]:
    """Return a slice for each length of history, all over the same domains.

    These are the domains with the most lengths. Otherwise a trend could be due to the domains.
    """
    groups = _groups(scores, HISTORY)
    if not (found := {domain: groups[domain].keys() for domain in domains if domain in groups}):
        return []
    lengths = max(found.values(), key=len)
    own = tuple(domain for domain in found if found[domain] == lengths)
    ordered = sorted(lengths, key=lambda group: int(group.value.partition("-")[0]))
    return [Slice(group.value, own, group) for group in ordered]


def families(scorer: Scorer) -> list[Scorer]:
    """Return one scorer of each family, such as the single, marginal and joint errors.

    `scorer` comes first. The others are its like, so they are FDEs if it is one.
    """
    found: dict[object, Scorer] = {}
    marginal = Scorer(ade)
    for each in (scorer, marginal.using(Sampler.SINGLE), marginal, *map(Scorer, METRICS.values())):
        like = (other for other in each.family() if other.metric.label == scorer.metric.label)
        best_of = (
            bool(each.metric.best_of) if each.sampler is Sampler.SINGLE else each.metric.best_of
        )
        found.setdefault((each.sampler, best_of, each.metric.is_length), next(like, each))
    return list(found.values())


def by_agent(scorer: Scorer) -> Scorer:
    """Return the scorer, or the marginal one for a joint one, which histories have none of."""
    if scorer.metric.best_of != "joint":
        return scorer
    family = Scorer(ade, scorer.sampler).family()
    return next((each for each in family if each.metric.label == scorer.metric.label), family[0])


def _groups(scores: pd.DataFrame, by: str) -> dict[str, dict[Group, float]]:
    """Return the number of agents in each group of each domain."""
    counts = scores[scores.metric.str.startswith(f"{AGENTS}:{by}=")]
    found: dict[str, dict[Group, float]] = {}
    for domain, name, count in zip(counts.domain, counts.metric, counts.value, strict=True):
        found.setdefault(domain, {})[Group.parse(name)[1]] = count
    return found
