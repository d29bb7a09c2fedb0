"""Read wide tables, which have a row per frame and a pair of columns per agent."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import Cells
from shiftlab.envs.readers.names import (
    ALIASES,
    KINDS,
    known_names,
    normalize,
    split_unit,
    xy_columns,
)
from shiftlab.envs.readers.options import HOW_TO_SET, ReadOptions
from shiftlab.envs.readers.table import Column, Table


def as_long(table: Table, options: ReadOptions) -> Table:
    """Melt a wide table into one row per agent and frame. Return any other table unchanged."""
    taken = {*ALIASES["agent"], *ALIASES["x"]} - {"cx", "xc"}  # C may be an agent
    if {"agent", "x", "y"} & options.columns.keys() or taken & set(map(normalize, table.names)):
        return table
    if len(pairs := xy_columns(table.names)) < 2:
        return table
    xs, ys = zip(*pairs.values(), strict=True)
    stacks = {"x": xs, "y": ys, **_kind_columns(table, list(pairs), options)}
    own = {index for stack in stacks.values() for index in stack if index is not None}
    shared = [index for index in range(len(table.names)) if index not in own]
    rows = len(table.columns(own)[xs[0]])

    def stacked(indices: Sequence[int | None]) -> Column:
        fetched = table.columns(index for index in indices if index is not None)
        parts = [pa.nulls(rows) if index is None else fetched[index] for index in indices]
        if len({part.type for part in parts}) > 1:
            parts = [part.cast(pa.string()) for part in parts]
        return pa.chunked_array([c for part in parts for c in getattr(part, "chunks", [part])])

    def column(index: int) -> Column:
        if index == len(shared):
            cells = Cells.of(table, [*shared[:1], *xs])
            blank = np.all([cells.is_empty(each) for each in cells.columns], axis=0)
            agent = np.repeat(np.arange(len(pairs)), rows)
            return pa.array(list(pairs)).take(pa.array(agent, mask=np.tile(blank, len(pairs))))
        if index > len(shared):
            return stacked(list(stacks.values())[index - len(shared) - 1])
        return stacked([shared[index]] * len(pairs))

    lengths = ["" if options.unit else _common_unit(table, axis) for axis in (xs, ys)]
    return Table(
        table.name,
        f"{table.format}, and a pair of columns for each agent",
        [*(table.names[index] for index in shared), "agent", *stacks],
        lambda indices: list(map(column, indices)),
        lambda row: table.locate(row % rows),
        table.separator,
        preamble=table.preamble,
        units=[*map(table.unit_of, shared), "", *lengths],
    )


def wide_header(names: list[str], above: list[str], width: int) -> list[str]:
    """Complete a header in which an agent's name spans its two columns, or is in the row above.

    `width` is the number of cells in the row below.

    >>> wide_header(["t", "A", "", "B"], [], 5)
    ['t', 'A x', 'A y', 'B x', 'B y']
    >>> wide_header(["t", "x", "y", "x", "y"], ["", "A", "", "B"], 5)
    ['t', 'A x', 'A y', 'B x', 'B y']
    """
    axes = [index for index, name in enumerate(names) if normalize(name) == "x"]
    if len(axes) > 1 and len(above) > axes[-1] and all(above[index] for index in axes):
        owners = {index + n: above[index] for index in axes for n in (0, 1)}
        return [f"{owners.get(index, '')} {name}".strip() for index, name in enumerate(names)]
    padded = names + [""] * (width > len(names))
    owners = {
        index + n: f"{name} {axis}"
        for index, name in enumerate(padded[:-1])
        if name and not padded[index + 1]
        for n, axis in enumerate("xy")
    }
    timed = {split_unit(name)[0] for name in names} & {*ALIASES["frame"], *ALIASES["time"]}
    filled = [owners.get(index, name) for index, name in enumerate(padded)]
    is_wide = len(owners) >= 4 and timed and known_names(names) <= 3 and not axes
    return filled if is_wide and all(filled) else names


def _kind_columns(
    table: Table, agents: Sequence[str], options: ReadOptions
) -> dict[str, list[int | None]]:
    """Return each agent's column, such as `P1_type`, for the names that may mean the kind."""
    index_of = {normalize(name): index for index, name in enumerate(table.names)}
    keys, named = list(map(normalize, agents)), options.columns.get("kind")
    found = {
        word: [index_of.get(key + word, index_of.get(word + key)) for key in keys]
        for word in [*KINDS, *([normalize(named)] if isinstance(named, str) else [])]
        if word not in index_of
    }
    return {word: own for word, own in found.items() if set(own) != {None}}


def _common_unit(table: Table, columns: Sequence[int]) -> str:
    stated = list(map(table.length_unit, columns))
    if len(units := list(dict.fromkeys(filter(None, stated)))) > 1:
        raise DataError(
            f"{table.name} has some agents in {units[0]} and others in {units[1]}. Convert them to "
            f"one unit or, if they have one, say it by `unit`, {HOW_TO_SET} unit={units[0]}"
        )
    return stated[0] or ""
