"""Read the kind of each agent, such as `pedestrian` or `car`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import MISSING, Cells
from shiftlab.envs.readers.names import normalize_kind
from shiftlab.envs.readers.options import HOW_TO_SET, MAX_KIND_LENGTH, ReadOptions
from shiftlab.envs.readers.table import Table
from shiftlab.envs.scenes import Ints, Names
from shiftlab.envs.tracks.timeline import MAX_KINDS

SPELLINGS = {
    "pedestrian": ("ped", "peds", "pedestrians", "person", "people"),
    "cyclist": ("cyclists", "biker", "bike", "bicycle", "bicyclist"),
    "car": ("cars", "veh", "vehicle"),
    "skater": ("skateboarder",),
    "bus": (),
    "cart": (),
    "": (*MISSING, "unknown", "-1"),
}
"""Other names of the usual kinds, and of an unknown one."""
_USUAL = {name: kind for kind, others in SPELLINGS.items() for name in (kind, *others)}


class Kinds(NamedTuple):
    names: Names | None
    """[G], with "" for an unknown kind."""
    column: str | None
    ignored: dict[str, str]
    """The columns that are named like a kind but hold something else, with the reasons."""


def read_kinds(
    table: Table, columns: tuple[int, ...], rows: Ints, agent: Ints, options: ReadOptions
) -> Kinds:
    """Read the first of `columns` that holds kinds. `rows` [N] are sorted by `agent` and frame."""
    named, ignored = "kind" in options.columns, dict[str, str]()
    for index in columns:
        column = table.names[index]
        try:
            return Kinds(_first_labels(table, index, rows, agent, options), column, ignored)
        except _NotKinds as reason:
            if named:
                raise DataError(
                    f"{table.name}: the column {column} {reason}, so it cannot hold the kinds of "
                    f"agents. Name another or none, {HOW_TO_SET} columns.kind=null"
                ) from None
            ignored[column] = str(reason)
    if options.kind is None:
        return Kinds(None, None, ignored)
    return Kinds(np.full(agent[-1] + 1, renamed(options.kind, options.kinds)), None, ignored)


def renamed(name: str, renames: Mapping[str, str]) -> str:
    """Apply a user's renames, and the usual spellings to the names that those do not mention.

    >>> [renamed(name, {"bike": "moped", "car": "auto"}) for name in ("ped", "bike", "veh", "tram")]
    ['pedestrian', 'moped', 'auto', 'tram']
    """
    if name not in renames and name not in renames.values():
        name = _USUAL.get(name, name)
    return renames.get(name, name)


class _NotKinds(Exception):
    """Why a column does not hold kinds."""


def _first_labels(table: Table, index: int, rows: Ints, agent: Ints, options: ReadOptions) -> Names:
    """Return each agent's first known label, so that its later labels change nothing."""
    names, codes = _labels(table, index, rows, options.kinds)
    # Only the rows that start a run of one label matter, and they are few.
    starts = np.flatnonzero(np.append(True, (codes[1:] != codes[:-1]) | (agent[1:] != agent[:-1])))
    starts = starts[(names != "")[codes[starts]]]
    labelled, first, runs = np.unique(agent[starts], return_index=True, return_counts=True)
    own = codes[starts[first]]
    familiar = {*SPELLINGS, *options.kinds.values()} - {""}
    if "kind" not in options.columns and familiar.isdisjoint(names):
        if not len(labelled):
            raise _NotKinds("is empty")
        changing = np.unique(agent[starts][codes[starts] != np.repeat(own, runs)])
        if len(changing) > len(labelled) / 2:
            raise _NotKinds("changes along most tracks")
        count = len(np.unique(own))
        if count == len(labelled) > 2 or count > max(10, len(labelled) / 2):
            raise _NotKinds("has another value for most agents")
    kinds = np.full(agent[-1] + 1, "", names.dtype)
    kinds[labelled] = names[own]
    return kinds


def _labels(table: Table, index: int, rows: Ints, renames: Mapping[str, str]) -> tuple[Names, Ints]:
    """Return the distinct kinds in some rows of a column, and each row's index into them."""
    if index not in table.row_cache:  # with `by`, every domain needs the same column
        table.row_cache[index] = Cells.of(table, [index])
    try:
        codes, values = table.row_cache[index].distinct(index)
    except DataError:
        raise _NotKinds("holds neither words nor numbers") from None
    codes = codes[rows]
    used = np.flatnonzero(np.bincount(codes))
    too_many = _NotKinds(f"has over {MAX_KINDS} different values")
    if len(used) > 10 * MAX_KINDS + len(renames):  # too many even if spellings are merged
        raise too_many
    written = values.take(used).cast(pa.string()).to_pylist()
    kinds = [renamed(normalize_kind(text), renames) for text in written]
    if len(set(kinds) - {""}) > MAX_KINDS:
        raise too_many
    if max(map(len, kinds)) > MAX_KIND_LENGTH:
        raise _NotKinds(f"has a value of over {MAX_KIND_LENGTH} characters")
    names, inverse = np.unique(kinds, return_inverse=True)
    merged = np.zeros(used[-1] + 1, np.int16)
    merged[used] = inverse
    return names, merged[codes]
