"""Select the rows of a table that are samples, and read their frames, agents and positions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import MISSING, Cells, Labels
from shiftlab.envs.readers.clock import Clock, read_clock
from shiftlab.envs.readers.options import HOW_TO_SET, ReadOptions
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.table import Table
from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.envs.tracks.timeline import Tracks

MAX_POSITION = 1e15
UNTRACKED = "-1"
TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")

FeatureColumn = tuple[int, str | None]
"""A column of numbers, or a column and the value for which the channel is 1."""


@dataclass(frozen=True)
class Samples:
    """A sample for each row of `cells`. Its position is NaN if the row has none."""

    cells: Cells
    roles: Roles
    frame: Ints
    clock: Clock
    positions: Floats
    features: Floats
    scenes: Labels
    agents: Labels

    @classmethod
    def of(
        cls, cells: Cells, roles: Roles, options: ReadOptions, channels: Sequence[FeatureColumn]
    ) -> Self:
        positions = np.column_stack([_centre(cells, c, roles.sized) for c in (roles.x, roles.y)])
        frame, clock = read_clock(cells, roles, options)
        features = np.empty((len(cells), len(channels)))
        for channel, (index, value) in enumerate(channels):
            own = cells.numbers(index) if value is None else cells.isin(index, [value])
            features[:, channel] = own
        scenes = cells.key(roles.scene)
        for index in reversed(roles.outer):
            finer = None if cells.is_empty(index).any() else cells.key((index, *roles.scene))
            if finer and len(finer.names) > len(scenes.names):
                scenes, roles = finer, replace(roles, scene=(index, *roles.scene))
        return cls(cells, roles, frame, clock, positions, features, scenes, cells.key(roles.agent))

    @cached_property
    def tracks(self) -> Tracks:
        agent = self.scenes.codes * len(self.agents.names) + self.agents.codes
        return Tracks(self.cells.table.name, self.frame, agent, self.positions, self.features)

    @cached_property
    def seen(self) -> Flags:
        return np.asarray(~np.isnan(self.positions[:, 0] + self.positions[:, 1]))

    @cached_property
    def order(self) -> Ints:
        """The rows with a position, by scene, agent and frame."""
        rows = self.tracks.order()
        return rows if self.seen.all() else rows[self.seen[rows]]

    @cached_property
    def ordered(self) -> Tracks:
        return self.tracks.where(self.order)

    @cached_property
    def repeated(self) -> Flags:
        """Whether the next row in `order` has the same agent and frame."""
        agent, frame = self.ordered.agent, self.ordered.frame
        return np.asarray((agent[1:] == agent[:-1]) & (frame[1:] == frame[:-1]))

    def untracked(self) -> Flags | None:
        """Return a mask of the rows with the id -1, unless they are a ball or form a track."""
        found = [self.cells.isin(index, [UNTRACKED]) for index in self.roles.agent]
        if not found or not (rows := np.any(found, axis=0)).any():
            return None
        groups = self.cells.with_columns(self.roles.groups)
        is_ball = any(groups.isin(index, ["ball"])[rows].all() for index in self.roles.groups)
        return None if is_ball or _is_a_track(self.tracks, rows) else rows

    def disambiguated(self) -> Self:
        """Add the kind or the team to the agent key, if agents that differ in it share ids."""
        for index in self.roles.groups if self.conflict else ():
            cells, key = self.cells.with_columns([index]), (index, *self.roles.agent)
            if not cells.is_empty(index).any():
                roles = replace(self.roles, agent=key)
                finer = replace(self, cells=cells, roles=roles, agents=cells.key(key))
                if not finer.conflict:
                    return finer
        return self

    @cached_property
    def conflict(self) -> tuple[int, int, str] | None:
        """Two rows of one agent and frame that differ, and what differs, if there are any."""
        before, after = self.order[:-1][self.repeated], self.order[1:][self.repeated]
        kinds = {"positions": self.positions, "sets of features": self.features}
        for what, values in kinds.items() if len(before) else ():
            differ = ~np.isclose(values[before], values[after], 0, 0, equal_nan=True).all(1)
            if differ.any():
                return int(before[differ.argmax()]), int(after[differ.argmax()]), what
        return None

    def without_duplicates(self) -> Ints:
        """Return `order` without duplicate rows. Conflicting rows raise a `DataError`."""
        if not self.repeated.any():
            return self.order
        if not (conflict := self.conflict):
            return self.order.compress(np.append(True, ~self.repeated))
        cells, roles, (one, other, what) = self.cells, self.roles, conflict
        when = cells.columns[(roles.time if roles.frame is None else roles.frame) or 0]
        hint = (
            ". If other columns tell them apart, name all of the key, as in "
            "'columns.scene=[game,play]' or 'columns.agent=[class,id]'"
        ) * (len(cells.table.names) > len(cells.columns))
        raise DataError(
            f"{cells.table.name}, {cells.locate(one)} and {cells.locate(other)}: agent "
            f"{self.agents.names[self.agents.codes[one]]} has two {what} in frame "
            f"{str(when[one]).strip()}{hint}"
        )


def read_samples(
    table: Table, options: ReadOptions, features: Sequence[str]
) -> tuple[Samples, Counter[str]]:
    """Return the samples in a long table, and counts of the rows that were left out."""
    roles, channels = Roles.of(table, options), [_feature_column(table, name) for name in features]
    cells, left_out = _select_rows(table, roles, options, [index for index, _ in channels])
    samples = Samples.of(cells, roles, options, channels)
    if options.untracked is None and (untracked := samples.untracked()) is not None:
        if untracked.all():
            raise _no_ids_error(table)
        left_out["untracked"] += int(untracked.sum())
        samples = Samples.of(cells.where(~untracked), roles, options, channels)
    return samples.disambiguated(), left_out


def _feature_column(table: Table, name: str) -> FeatureColumn:
    column, equals, value = name.partition("=")
    if not equals or name in table.names:
        return table.require(name, "the feature channel of that name needs"), None
    return table.require(column, f"the feature channel {name} needs"), value


def _select_rows(
    table: Table, roles: Roles, options: ReadOptions, others: Iterable[int]
) -> tuple[Cells, Counter[str]]:
    """Drop rows that are empty, totals, filtered out, flagged as lost or without an id."""
    filters = {table.require(name, "`where` needs"): rule for name, rule in options.where.items()}
    own = [index for indices in roles.by_name().values() for index in indices]
    key = (*own, *roles.outer, *others), tuple(filters)
    if key not in table.row_cache:  # with `by`, every domain needs the same rows
        table.columns([*key[0], *filters, *roles.kind])  # parse the file only once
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
        raise _no_ids_error(table)
    if unnamed.any():  # text in a position is an error, even in a row without an id
        cells.where(unnamed).numbers(roles.x[0])
    return cells.where(~unnamed), left_out + Counter(untracked=int(unnamed.sum()))


def _no_ids_error(table: Table) -> DataError:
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


def _centre(cells: Cells, own: tuple[int, ...], sized: bool) -> Floats:
    values = [cells.numbers(index) for index in own]
    cells.reject(own[0], np.abs(values[0]) > MAX_POSITION, "which is too large for a position")
    if sized:
        return np.where(values[1] < 0, np.nan, values[0] + values[1] / 2)
    return values[0] if len(values) == 1 else (values[0] + values[1]) / 2


def _is_a_track(tracks: Tracks, chosen: Flags) -> bool:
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
