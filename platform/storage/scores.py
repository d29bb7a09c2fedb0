"""Adds test scores to a run, with the p-values of MMD² that they complete."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shiftlab.metrics.significance import relative_mmd_p_value
from shiftlab.storage.run import Run
from shiftlab.storage.tables import Row

if TYPE_CHECKING:
    import pandas as pd

KEY = ["model", "seed", "domain"]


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
            p = relative_mmd_p_value(value - squared[other], blocks[key], blocks[other])
            tests.append(dict(zip(KEY, key, strict=True), metric=f"mmd2_p@{reference}", value=p))
    run.results.update([*results, *tests])
    return [*results, *tests]


def _mmd_by_key(results: pd.DataFrame) -> dict[tuple[object, ...], float]:
    found = results[results.metric.isin(["mmd2", "mmd2@agent"])]
    return dict(zip(found[KEY].itertuples(index=False, name=None), found.value, strict=True))
