"""The rows of a table that are samples, and that the user has asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import MISSING, Cells
from shiftlab.envs.readers.reading import HOW_TO_SET, Reading
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.table import Table

TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


def chosen_rows(
    table: Table, roles: Roles, reading: Reading, others: Iterable[int]
) -> tuple[Cells, Counter[str]]:
    """Drop rows that are empty, totals, filtered out, flagged as lost or without an id."""
    filters = {table.needed(name, "`where` needs"): rule for name, rule in reading.where.items()}
    own = [index for indices in roles.by_name().values() for index in indices]
    key = (*own, *roles.outer, *others), tuple(filters)
    if key not in table.filled:  # with `by`, each domain asks for the same
        table.filled[key] = _filled(Cells.of(table, [*key[0], *filters]), roles, filters)
    cells, totals = table.filled[key]
    left_out, before = Counter(totals=totals), len(cells)
    for index, rule in filters.items():
        values = rule["not"] if isinstance(rule, dict) else rule
        if isinstance(rule, dict):
            kept = cells.where(~cells.is_among(index, values))
        else:
            kept = cells.take(cells.rows_with(index, values))
        if not len(kept):
            known = ", ".join(map(str, cells.distinct(index)[1][:12].to_pylist()))
            raise DataError(
                f"{table.name} has no row whose {table.names[index]} is "
                f"{'other than ' * isinstance(rule, dict)}{' or '.join(map(str, values))}. "
                f"Its values include {known}"
            )
        cells = kept
    left_out["filtered"] = before - len(cells)
    if roles.lost is not None:
        if (lost := cells.numbers(roles.lost) > 0).all():
            raise DataError(f"{table.name}: every row is flagged as lost")
        cells, left_out["lost"] = cells.where(~lost), int(lost.sum())
    unnamed = np.zeros(len(cells), bool)
    for index in roles.agent:
        unnamed |= cells.is_among(index, [*MISSING, *(reading.untracked or ())])
    if unnamed.all():
        raise without_ids(table)
    if unnamed.any():  # a row of words is a fault, with an id or without
        cells.where(unnamed).numbers(roles.x[0])
    return cells.where(~unnamed), left_out + Counter(untracked=int(unnamed.sum()))


def without_ids(table: Table) -> DataError:
    return DataError(
        f"{table.name} has no row with an id, so it holds detections and no tracks. If its ids are "
        f"real, say which are not by `untracked`, {HOW_TO_SET} 'untracked=[]'"
    )


def _filled(cells: Cells, roles: Roles, filters: Iterable[int]) -> tuple[Cells, int]:
    """Drop empty rows and a last row of totals, and count the latter."""
    blank = (
        cells.is_among(roles.agent[0], ["", "nan"]) if roles.agent else cells.is_empty(roles.x[0])
    )
    if blank.any():
        cells = cells.where(~np.all([blank, *map(cells.is_empty, cells.columns)], axis=0))
    if not len(cells):
        raise DataError(f"{cells.table.name} has no rows of numbers (frame, agent, x, y)")
    ends = (cells.columns[index] for index in cells.columns if index not in filters)
    if len(cells) > 1 and any(
        str(end[-1]).strip(" :").lower() in TOTALS and end[-1] != end[-2] for end in ends
    ):
        return cells.where(cells.rows != cells.rows[-1]), 1
    return cells, 0
