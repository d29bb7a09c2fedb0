"""By how much one model leads another, and whether that is more than noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import pandas as pd

from shiftlab.analysis.comparisons import lead_interval, paired_interval
from shiftlab.analysis.estimates import MISSING, estimates
from shiftlab.analysis.results import Results
from shiftlab.envs.domain import MEAN
from shiftlab.metrics.scorer import Scorer


@dataclass(frozen=True)
class Lead:
    """How far a model's `deciding_error` is below a rival's."""

    amount: float
    share: float
    """Of the rival's error."""
    interval: tuple[float, float] | None
    """The 95% interval of the amount. None if there is neither a second seed nor a mean."""
    noise: str
    """What the interval is over: "seeds", or with one seed "splits"."""

    @classmethod
    def of(cls, results: Results, model: str, rival: str) -> Self:
        own, other = (
            results.by_seed(m, _deciding_row(results, m)).tolist() for m in (model, rival)
        )
        theirs = deciding_error(results, rival)
        amount = theirs - deciding_error(results, model)
        interval, noise = lead_interval(own, other), "seeds"
        if interval is None and results.averaged_domains:
            interval, noise = paired_interval(_leads_by_split(results, model, rival)), "splits"
        return cls(amount, amount / max(theirs, 1e-300), interval, noise)


def deciding_error(results: Results, model: str) -> float:
    """Return a model's mean over places, or else its worst error. NaN counts as infinite."""
    error = results.errors[model].get(_deciding_row(results, model), MISSING).mean
    return math.inf if math.isnan(error) else error


def gain_over_baseline(
    results: Results, scores: pd.DataFrame, scorer: Scorer, domains: Sequence[str]
) -> dict[str, float]:
    """Return each model's mean over the domains of 1 - its error / constant velocity's.

    Unlike the mean error, that gives a slow place as much weight as a fast one.
    """
    errors = estimates(scores, scorer)
    baseline = errors.pop(results.baseline or "", {})
    if not (domains and all(baseline.get(domain, MISSING).mean > 0 for domain in domains)):
        return {}
    gains = {
        model: fmean(
            1 - own.get(domain, MISSING).mean / baseline[domain].mean for domain in domains
        )
        for model, own in errors.items()
    }
    return {model: gain for model, gain in gains.items() if math.isfinite(gain)}


def _deciding_row(results: Results, model: str) -> str:
    return MEAN if results.averaged_domains else results.worst_domain(model)


def _leads_by_split(results: Results, model: str, rival: str) -> list[float]:
    """Return one lead for each split, as the pairs of a split share their trained models."""
    own, other = results.errors[model], results.errors[rival]
    leads: dict[str, list[float]] = {}
    for domain, place in results.means[MEAN].items():
        leads.setdefault(place, []).append(other[domain].mean - own[domain].mean)
    return list(map(fmean, leads.values()))
