"""Means over seeds, with their standard errors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and its standard error."""

    mean: float
    error: float = 0.0

    def __str__(self) -> str:
        return self.format()

    def format(self, small: float = 0.1) -> str:
        """Write about four digits, and one more below `small`. An error of 0 is not shown.

        >>> print(Estimate(0.4567, 0.004), Estimate(13.95, 1.2), Estimate(0.99), Estimate(0.00512))
        0.457±0.004 13.95±1.20 0.990 0.0051
        """
        if not abs(self.mean) < 1e5:
            return f"{self.mean:.2e}"
        decimals = max(0, 3 - math.floor(math.log10(max(abs(self.mean), 1))))
        decimals += bool(0 < abs(self.mean) < small)
        error = f"±{max(self.error, 10**-decimals):.{decimals}f}" if self.error else ""
        return f"{self.mean:.{decimals}f}{error}"


MISSING = Estimate(math.nan)
Estimates = dict[str, dict[Any, Estimate]]
"""By model, and then by the value of another column."""


def summarize(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return the `mean`, `standard_error` and `seeds` of each group's values."""
    groups = table.groupby(keys, sort=False).value
    columns = {"mean": groups.mean(skipna=False), "standard_error": groups.sem()}
    return pd.DataFrame(columns | {"seeds": groups.size()}).reset_index()


def estimates(table: pd.DataFrame, metric: object, by: str = "domain") -> Estimates:
    """Estimate a metric for each model and each value of the column `by`. None takes all rows."""
    rows = table if metric is None else table[table.metric == str(metric)]
    found: Estimates = {}
    for model, label, mean, error, _ in summarize(rows, ["model", by]).itertuples(index=False):
        found.setdefault(model, {})[label] = Estimate(mean, error if error > 0 else 0.0)
    return found


def worst_domain(scores: Mapping[str, Estimate]) -> str:
    """Return the domain with the largest error. One without a finite error is the worst."""
    return max(scores, key=lambda domain: (math.isnan(scores[domain].mean), scores[domain].mean))


def describe_seeds(table: pd.DataFrame) -> str:
    seeds = table.seed.nunique()
    return f"mean ± s.e. of {seeds} seeds" if seeds > 1 else "one seed"
