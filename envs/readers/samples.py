"""Turn a table's rows into samples with a frame, an agent and a position, and validate them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import Cells, Labels
from shiftlab.envs.readers.cleaning import is_a_track
from shiftlab.envs.readers.clock import Clock, read_clock
from shiftlab.envs.readers.reading import HOW_TO_SET, Reading
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.envs.tracks.tracks import Tracks

MAX_POSITION = 1e15
UNTRACKED = "-1"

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
        cls, cells: Cells, roles: Roles, options: Reading, channels: Sequence[FeatureColumn]
    ) -> Samples:
        positions = np.column_stack([_centre(cells, c, roles.sized) for c in (roles.x, roles.y)])
        frame, clock = read_clock(cells, roles, options)
        features = np.empty((len(cells), len(channels)))
        for place, (index, value) in enumerate(channels):
            own = cells.numbers(index) if value is None else cells.isin(index, [value])
            features[:, place] = own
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
        kinds = self.cells.with_columns(self.roles.kinds)
        is_ball = any(kinds.isin(index, ["ball"])[rows].all() for index in self.roles.kinds)
        return None if is_ball or is_a_track(self.tracks, rows) else rows

    def disambiguated(self) -> Samples:
        """Add the kind to the agent key, if agents of different kinds share ids."""
        for index in self.roles.kinds if self.conflict else ():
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


def _centre(cells: Cells, own: tuple[int, ...], sized: bool) -> Floats:
    values = [cells.numbers(index) for index in own]
    cells.reject(own[0], np.abs(values[0]) > MAX_POSITION, "which is too large for a position")
    if sized:
        return np.where(values[1] < 0, np.nan, values[0] + values[1] / 2)
    return values[0] if len(values) == 1 else (values[0] + values[1]) / 2


def check_order(tracks: Tracks) -> None:
    """Raise a `DataError` if the tracks are far smoother with agent and frame swapped."""

    def usual_move(tracks: Tracks) -> float:
        moves = np.diff(tracks.positions, axis=0)[np.diff(tracks.agent) == 0]
        return float(np.abs(moves).sum(1).mean()) if len(moves) >= 20 else np.nan

    some = tracks.where(np.arange(min(len(tracks.frame), 20_000)))
    swapped = replace(some, frame=some.agent, agent=some.frame).sorted()
    turns = np.diff(some.positions, 2, axis=0)[some.agent[2:] == some.agent[:-2]]
    move = usual_move(some)
    if move > 3 * usual_move(swapped) and np.abs(turns).sum() > move * len(turns):
        raise DataError(
            f"{tracks.name}: its agents jump about, and its frames do not. If the agent comes "
            f"before the frame, say so {HOW_TO_SET} columns.agent=1 columns.frame=2. An "
            "array is [agents, steps, 2]"
        )
