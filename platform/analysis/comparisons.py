"""Models against each other, and domains against each other."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftlab.analysis.estimates import Estimate, Estimates, estimates
from shiftlab.config.models import ModelPlan
from shiftlab.envs.domain import Domain
from shiftlab.metrics.scorer import Scorer


def lead_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float] | None:
    """Return Welch's 95% interval for how far `theirs` lie above `ours`. One seed gives none."""
    if min(len(ours), len(theirs)) < 2:
        return None
    from scipy.special import stdtrit

    shares = [(float(np.var(each, ddof=1)) / len(each), len(each) - 1) for each in (ours, theirs)]
    lead, variance = float(np.mean(theirs) - np.mean(ours)), sum(share for share, _ in shares)
    if variance < 1e-100:
        return lead, lead
    freedom = variance**2 / sum(share**2 / count for share, count in shares)
    reach = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return lead - reach, lead + reach


def best_models(found: Estimates, label: object, excluded: Collection[str]) -> set[str]:
    """Return the models with the lowest finite mean under a label. If all are equal, none is."""
    means = {
        model: own[label].mean
        for model, own in found.items()
        if label in own and model not in excluded and math.isfinite(own[label].mean)
    }
    distinct = set(means.values())
    return {model for model, mean in means.items() if len(distinct) > 1 and mean == min(distinct)}


def domain_means(
    table: pd.DataFrame, metric: object, domains: Sequence[str]
) -> dict[str, Estimate]:
    """Return each model's mean over the domains, from the seeds that have all of them."""
    rows = table[(table.metric == metric) & table.domain.isin(domains)]
    seeds = rows.groupby(["model", "seed", "metric"], sort=False).value
    means = seeds.mean(skipna=False)[seeds.size() == len(domains)].reset_index()
    return {model: own[metric] for model, own in estimates(means, metric, "metric").items()}


def oracle_losses(table: pd.DataFrame, plans: Mapping[str, ModelPlan], scorer: Scorer) -> list[str]:
    """Say how much each rule's mean error over the test domains exceeds its oracle's."""
    rows = table[table.metric == str(scorer)]
    errors = rows.groupby(["model", "seed"], sort=False).value.mean()
    scored, lines = [plans[model] for model in rows.model.unique()], []
    for oracle in (plan for plan in scored if plan.rule.is_oracle):
        lines.append(f"{oracle.name} was chosen on the test domains, so it is no fair result")
        for plan in scored:
            gaps = (errors[plan.name] - errors[oracle.name]).dropna()
            if plan is not oracle and plan.base_name == oracle.base_name and len(gaps):
                paired = gaps.reset_index().assign(model=plan.name, metric="gap")
                gap = estimates(paired, "gap", "metric")[plan.name]["gap"]
                share = gap.mean / max(errors[oracle.name].mean(), 1e-12)
                lines.append(
                    f"The rule {plan.rule.name} ({plan.name}) loses {gap} ({share:+z.1%}) of mean "
                    f"{scorer.metric.label} against it"
                )
    return lines


@dataclass(frozen=True)
class ShiftSeries:
    """Domains that differ only in the amount of one shift."""

    rest: str
    """What their names have in common."""
    shift: str
    amounts: dict[str, float]
    """By domain, in rising order."""


def shift_series(domains: Sequence[str], limit: int) -> tuple[list[ShiftSeries], list[str]]:
    """Return the longest series among the domains, and the domains that are in none of them."""
    groups: dict[tuple[str, str], dict[str, float]] = {}
    for name in domains:
        domain = Domain.named(name)
        for shift, amount in domain.shifts:
            rest = replace(domain, shifts=tuple(each for each in domain.shifts if each[0] != shift))
            groups.setdefault((str(rest), shift), {})[name] = amount
    series: list[ShiftSeries] = []
    left = set(domains)
    for key, amounts in sorted(groups.items(), key=lambda group: -len(group[1])):
        if len(left & amounts.keys()) > 1 and len(series) < limit:
            series.append(ShiftSeries(*key, dict(sorted(amounts.items(), key=lambda p: p[1]))))
            left -= amounts.keys()
    return series, [domain for domain in domains if domain in left]
