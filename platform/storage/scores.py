"""The relative three-sample test (Bounliphone et al., ICLR 2016), from stored tables alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shiftlab.storage.folder import Run
from shiftlab.storage.tables import Row

if TYPE_CHECKING:
    import pandas as pd

KEY = ["model", "seed", "domain"]


def further_p_value(difference: float, ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Test whether one model lies further from the truth than another. Small means that it does.

    `difference` is its MMD² less the other's. Both were measured on the same cases, so the variance
    of the difference follows from the differences of the influences of the same blocks.
    """
    from scipy.special import stdtr

    freedom = len(ours) - 2  # the influences of each half sum to zero
    variance = sum((a - b) ** 2 for a, b in zip(ours, theirs, strict=True)) * len(ours) / freedom
    if variance == 0:
        return float(difference <= 0)
    return float(stdtr(freedom, -difference / math.sqrt(variance)))


def store_scores(run: Run, results: list[Row], influences: list[Row], reference: str) -> list[Row]:
    """Store new results, with the p-values against the `reference` model that they allow.

    Returns the rows that were written. `results.csv` comes last, as it marks a model as done.
    """
    import pandas as pd

    run.influences.update(influences)
    new = run.results.frame(results)
    squared = _mmd_by_key(pd.concat([run.results.read(), new]))
    fresh = _mmd_by_key(new)
    table = run.influences.read().sort_values("block")
    blocks = {key: part.value.tolist() for key, part in table.groupby(KEY)}
    tests: list[Row] = []
    for key, value in squared.items():
        other = (reference, *key[1:])
        known = other in squared and key in blocks and other in blocks
        if known and key != other and (key in fresh or other in fresh):
            p = further_p_value(value - squared[other], blocks[key], blocks[other])
            tests.append(dict(zip(KEY, key, strict=True), metric=f"mmd2_p@{reference}", value=p))
    run.results.update([*results, *tests])
    return [*results, *tests]


def _mmd_by_key(results: pd.DataFrame) -> dict[tuple[object, ...], float]:
    found = results[results.metric.isin(["mmd2", "mmd2@agent"])]
    return dict(zip(found[KEY].itertuples(index=False, name=None), found.value, strict=True))
