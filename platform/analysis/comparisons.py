"""Comparisons between models, and between domains."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftlab.analysis.estimates import Estimates, estimates, worst_domain
from shiftlab.config.models import ModelPlan
from shiftlab.envs.domain import Domain
from shiftlab.metrics.scorer import Scorer
from shiftlab.metrics.significance import welch_margin


def lead_interval(best: Sequence[float], other: Sequence[float]) -> tuple[float, float] | None:
    """Return Welch's 95% interval for mean(other) - mean(best), or None for a single seed."""
    if min(len(best), len(other)) < 2:
        return None
    lead, margin = float(np.mean(other) - np.mean(best)), welch_margin([best, other])
    return lead - margin, lead + margin


def paired_interval(leads: Sequence[float]) -> tuple[float, float] | None:
    """Return Student's 95% interval for the mean of paired differences, or None for one."""
    if len(leads) < 2:
        return None
    lead, margin = float(np.mean(leads)), welch_margin([leads])
    return lead - margin, lead + margin


def best_models(found: Estimates, label: object, excluded: Collection[str]) -> set[str]:
    """Return the models with the lowest finite mean under a label. If all are equal, none is."""
    means = {
        model: row[label].mean
        for model, row in found.items()
        if label in row and model not in excluded and math.isfinite(row[label].mean)
    }
    distinct = set(means.values())
    return {model for model, mean in means.items() if len(distinct) > 1 and mean == min(distinct)}


def mean_and_worst(table: pd.DataFrame, domains: Sequence[str]) -> Estimates:
    """Return each model's "mean" and "worst" over the domains, from the rows of one metric.

    The mean uses the seeds that have all of the domains.
    """
    rows = table[table.domain.isin(domains)]
    seeds = rows.groupby(["model", "seed"], sort=False).value
    means = seeds.mean(skipna=False)[seeds.size() == len(domains)].reset_index()
    overall, by_domain = estimates(means.assign(domain="mean"), None), estimates(rows, None)
    for model, row in overall.items():
        row["worst"] = by_domain[model][worst_domain({d: by_domain[model][d] for d in domains})]
    return overall


def by_method(adaptation: pd.DataFrame, metric: object) -> Estimates:
    """Estimate a metric for each "model method" and each number of scenes adapted on."""
    named = adaptation.assign(model=adaptation.model + " " + adaptation.method)
    return estimates(named, metric, "shots")


def adaptation_changes(adaptation: pd.DataFrame, metric: object) -> dict[str, float]:
    """Return a metric's relative change from no scenes to the most, for each "model method"."""
    rows = adaptation[adaptation.metric == str(metric)]
    before = rows[rows.shots == 0].groupby("model").value.mean(skipna=False)
    last = rows[rows.shots == rows.shots.max()].groupby(["model", "method"]).value
    after = last.mean(skipna=False).to_dict()
    return {f"{m} {how}": v / before[m] - 1 for (m, how), v in after.items() if before.get(m)}


def oracle_losses(table: pd.DataFrame, plans: Mapping[str, ModelPlan], scorer: Scorer) -> list[str]:
    """Return sentences on how far each selection rule's mean test error exceeds its oracle's."""
    rows = table[table.metric == str(scorer)]
    errors = rows.groupby(["model", "seed"], sort=False).value.mean()
    scored, lines = [plans[model] for model in rows.model.unique()], []
    for oracle in (plan for plan in scored if plan.rule.is_oracle):
        lines.append(f"{oracle.name} was chosen on the test domains, so it is no fair result")
        for plan in scored:
            gaps = (errors[plan.name] - errors[oracle.name]).dropna()
            if plan is not oracle and plan.base_name == oracle.base_name and len(gaps):
                paired = gaps.reset_index().assign(model=plan.name, domain="all")
                gap = estimates(paired, None)[plan.name]["all"]
                share = gap.mean / max(errors[oracle.name].mean(), 1e-12)
                lines.append(
                    f"The rule {plan.rule.name} ({plan.name}) loses {gap} ({share:+z.1%}) of mean "
                    f"{scorer.metric.label} against it"
                )
    return lines


@dataclass(frozen=True)
class ShiftSeries:
    """Domains that differ only in the amount of one shift."""

    common: str
    """The domains' name without this shift."""
    shift: str
    amounts: dict[str, float]
    """By domain, in ascending order."""


def shift_series(domains: Sequence[str], limit: int) -> tuple[list[ShiftSeries], list[str]]:
    """Return the longest series among the domains, and the domains that are in none of them."""
    groups: dict[tuple[str, str], dict[str, float]] = {}
    for name in domains:
        domain = Domain.named(name)
        for shift, amount in domain.shifts:
            rest = replace(domain, shifts=tuple(each for each in domain.shifts if each[0] != shift))
            groups.setdefault((str(rest), shift), {})[name] = amount
    series: list[ShiftSeries] = []
    remaining = set(domains)
    for key, amounts in sorted(groups.items(), key=lambda group: -len(group[1])):
        if len(remaining & amounts.keys()) > 1 and len(series) < limit:
            series.append(ShiftSeries(*key, dict(sorted(amounts.items(), key=lambda p: p[1]))))
            remaining -= amounts.keys()
    return series, [domain for domain in domains if domain in remaining]
