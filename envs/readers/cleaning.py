"""Find the rows of a table that are not samples: filtered out, untracked or placeholders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import MISSING, Cells
from shiftlab.envs.readers.reading import HOW_TO_SET, Reading
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.table import Table
from shiftlab.envs.scenes import Flags, Floats
from shiftlab.envs.tracks.tracks import Tracks

TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
PLACEHOLDERS = (0, -1, *(sign * nines for sign in (1, -1) for nines in (999, 9999, 99999)))
"""A tracker that has lost an agent may write one of these for both x and y."""
JUMP = 5
"""A move is a jump if it is this many times as fast as the usual ones."""


def select_rows(
    table: Table, roles: Roles, options: Reading, others: Iterable[int]
) -> tuple[Cells, Counter[str]]:
    """Drop rows that are empty, totals, filtered out, flagged as lost or without an id."""
    filters = {table.require(name, "`where` needs"): rule for name, rule in options.where.items()}
    own = [index for indices in roles.by_name().values() for index in indices]
    key = (*own, *roles.outer, *others), tuple(filters)
    if key not in table.row_cache:  # with `by`, every domain needs the same rows
        table.row_cache[key] = _non_empty(Cells.of(table, [*key[0], *filters]), roles, filters)
    cells, totals = table.row_cache[key]
    left_out, before = Counter(totals=totals), len(cells)
    for index, rule in filters.items():
        if negated := isinstance(rule, dict):
            kept = cells.where(~cells.isin(index, values := rule["not"]))
        else:
            kept = cells.take(cells.rows_with(index, values := rule))
        if not len(kept):
            known = ", ".join(map(str, cells.distinct(index)[1][:12].to_pylist()))
            raise DataError(
                f"{table.name} has no row whose {table.names[index]} is "
                f"{'other than ' * negated}{' or '.join(map(str, values))}. "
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
        unnamed |= cells.isin(index, [*MISSING, *(options.untracked or ())])
    if unnamed.all():
        raise no_ids_error(table)
    if unnamed.any():  # text in a position is an error, even in a row without an id
        cells.where(unnamed).numbers(roles.x[0])
    return cells.where(~unnamed), left_out + Counter(untracked=int(unnamed.sum()))


def no_ids_error(table: Table) -> DataError:
    return DataError(
        f"{table.name} has no row with an id, so it holds detections and no tracks. If its ids are "
        f"real, say which are not by `untracked`, {HOW_TO_SET} 'untracked=[]'"
    )


def _non_empty(cells: Cells, roles: Roles, filters: Iterable[int]) -> tuple[Cells, int]:
    """Drop empty rows and a last row of totals, and count the latter."""
    agent = roles.agent
    blank = cells.isin(agent[0], ["", "nan"]) if agent else cells.is_empty(roles.x[0])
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


def is_a_track(tracks: Tracks, chosen: Flags) -> bool:
    """Return whether the chosen rows move like one agent, such as a ball with the id -1."""
    own = tracks.where(chosen).sorted()
    own = own.where(~np.isnan(own.positions.sum(1)))
    same = np.diff(own.agent) == 0
    moves = np.diff(own.positions, axis=0)
    if (np.diff(own.frame)[same] == 0).any() or not moves[same].any():
        return False
    turns = np.hypot(*np.diff(moves, axis=0)[same[1:] & same[:-1]].T)
    move, others = np.hypot(*moves[same].T).mean(), tracks.where(~chosen).sorted()
    theirs = np.hypot(*np.diff(others.positions, axis=0)[np.diff(others.agent) == 0].T)
    theirs = theirs[~np.isnan(theirs)]
    return bool((len(turns) and turns.mean() < move) or (len(theirs) and move < 3 * theirs.mean()))


def lost_positions(tracks: Tracks) -> Flags:
    """Return a mask of the placeholder positions in sorted tracks.

    An agent must jump to and from them, since it may also really pass or stand at the origin.
    """
    x, y = tracks.positions.T
    suspect: Flags = x == y
    suspect[suspect] = np.isin(x[suspect], PLACEHOLDERS)
    if not suspect.any():
        return suspect
    same = np.diff(tracks.agent) == 0
    speed = np.hypot(np.diff(x), np.diff(y)) / np.diff(tracks.frame).clip(min=1)
    real = np.where(same & ~suspect[1:] & ~suspect[:-1], speed, 0)
    usual = float(np.median(real[real > 0])) if real.any() else 0.0
    beside: Floats = np.maximum(np.append(0, real[:-1]), np.append(real[1:], 0))
    crosses = same & (suspect[1:] != suspect[:-1])
    jumps = crosses & (speed > JUMP * np.maximum(usual, beside))

    stay = np.cumsum(np.append(True, ~same | (suspect[1:] != suspect[:-1]))) - 1
    beside_edge = np.where(suspect[1:], stay[1:], stay[:-1])
    edges, jumped = (np.bincount(beside_edge[own], None, stay[-1] + 1) for own in (crosses, jumps))
    lost: Flags = suspect & ((edges > 0) & (jumped == edges))[stay]
    if np.bincount(stay[lost], None, len(edges))[edges == 2].any():
        # The file uses placeholders, so an agent that never leaves one is an empty tracker slot.
        lost |= suspect & np.isin(x, x[lost]) & ((edges == 0) | (jumped > 0))[stay]
    return lost
