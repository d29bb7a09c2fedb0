"""What a table holds, checked and in order. All formats meet here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from shiftlab.envs.errors import DataError
from shiftlab.envs.overlap import repeats_itself, stretches_of
from shiftlab.envs.scenes import Floats, Ints, offsets_of
from shiftlab.envs.tables.cells import Cells, Flags, Labels
from shiftlab.envs.tables.clock import Clock, rate_beside, read_clock
from shiftlab.envs.tables.reading import HOW_TO_SET, Reading
from shiftlab.envs.tables.roles import Roles
from shiftlab.envs.tables.table import Column, Listed, Table, unit_in
from shiftlab.envs.tracks import Tracks, check_upsampling
from shiftlab.envs.units import METRES, factor, short_unit

TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
FARTHEST = 1e15
SAME_STEP = 0.01
"""A step within this share of a whole number of the table's steps is taken as that many."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Sightings by scene, agent and frame. An agent of one scene is no agent of another."""

    name: str
    format: str
    columns: dict[str, str]
    """The columns that were read, by role."""
    tracks: Tracks
    """Its agents count from 0 to G - 1."""
    agent_names: Column
    """[G], as they were written."""
    scene_of: Ints
    """[G]"""
    scene_names: Column
    clock: Clock
    unit: str | None
    scale: float | None
    hidden: Flags
    """[G]: whether the table has `?` for the agent's future."""
    listed: Sequence[Listed]
    left_out: Counter[str]

    @cached_property
    def step(self) -> float:
        """Frames between two sightings of an agent."""
        if not (self.clock.timed and len(gaps := self.tracks.gaps())):
            return self.tracks.frame_step()
        usual = np.quantile(gaps, 0.5, method="lower")
        return float(gaps[np.abs(gaps - usual) < usual / 2].mean())

    @property
    def even(self) -> bool:
        """Whether its sightings keep to its step."""
        if not self.clock.timed:
            return True
        gaps = self.tracks.gaps()
        return self.step % 1 == 0 and not (gaps % int(self.step)).any()

    @cached_property
    def rows(self) -> Ints:
        """[G + 1]: each agent's first row, and one past the last row."""
        return offsets_of(np.bincount(self.tracks.agent))

    @cached_property
    def bounds(self) -> tuple[Ints, Ints]:
        """The first and the last frame of each scene."""
        frame, firsts = self.tracks.frame, self.rows[offsets_of(np.bincount(self.scene_of))[:-1]]
        return np.minimum.reduceat(frame, firsts), np.maximum.reduceat(frame, firsts)

    @cached_property
    def scenes_overlap(self) -> bool:
        """Whether its scenes are overlapping cuts of one recording."""
        return bool(np.ptp(self.bounds[0])) and repeats_itself(stretches_of([self.tracks]))

    @property
    def rate(self) -> float | None:
        """Frames in a second."""
        if self.clock.rate:
            return self.clock.rate * self.clock.per_unit
        return self.listed[0].rate * self.step if self.listed and self.listed[0].rate else None

    def at_rate(self, rate: float) -> Recording:
        return replace(self, clock=replace(self.clock, rate=rate))

    def frames_in(self, seconds: float | None) -> float:
        """Return the frames in a step of so many seconds, or else in one of its own."""
        if seconds is None:
            return self.step
        if self.rate is None:
            raise DataError(
                f"{self.name} does not say how many of its frame numbers make a second, which a "
                f"step of {seconds:g} s needs. Set `rate` {HOW_TO_SET} rate=30"
            )
        steps = seconds * self.rate / self.step
        frames = self.step * (round(steps) if abs(round(steps) / steps - 1) < SAME_STEP else steps)
        check_upsampling(self.name, self.step, frames)
        return frames

    def factor_to(self, unit: str) -> float:
        """Return what takes its positions to a unit. If it names none, it has that one."""
        if found := self.scale or factor(self.unit or unit, unit):
            return found
        raise DataError(
            f"{self.name} is in {self.unit}, and the run in {unit}. Say how many {unit} one "
            f"{self.unit} is by `scale`, {HOW_TO_SET} scale=0.04"
        )


def read_recording(table: Table, reading: Reading, features: Sequence[str] = ()) -> Recording:
    """A feature is a column of numbers, or `COLUMN=VALUE` for 1 where a column has that value."""
    roles = Roles.of(table, reading.columns)
    filters = {_needed(table, name, "`where`"): values for name, values in reading.where.items()}
    channels = [_feature(table, name) for name in features]
    own = [index for indices in roles.by_name().values() for index in indices]
    cells = Cells.of(table, [*own, *filters, *(index for index, _ in channels)])
    cells, left_out = _chosen_rows(cells, roles, filters)

    positions = np.column_stack([_coordinate(cells, edges) for edges in (roles.x, roles.y)])
    frame, clock = read_clock(cells, roles)
    agents = cells.labels(roles.agent)
    scenes = Labels(np.zeros_like(frame), pa.array([0]))
    scenes = scenes if roles.scene is None else cells.labels(roles.scene)
    agent = scenes.codes * len(agents.names) + agents.codes
    values = np.empty((len(cells), len(channels)))
    for place, (index, value) in enumerate(channels):
        values[:, place] = cells.numbers(index) if value is None else cells.is_among(index, [value])
    tracks = Tracks(table.name, frame, agent, positions, values)

    seen = ~np.isnan(positions[:, 0] + positions[:, 1])
    asked = ~seen if seen.all() else cells.is_hidden(roles.x[0])
    left_out.update(hidden=int(asked.sum()), unplaced=int((~seen & ~asked).sum()))
    if not seen.any():
        raise DataError(f"{table.name} has no row with a position")
    rows = tracks.order()
    rows = _without_repeats(tracks, rows[seen[rows]], cells, roles)
    left_out.update(repeated=int(seen.sum()) - len(rows))

    last = rows[np.append(np.diff(agent[rows]) != 0, True)]
    first, pairs = rows[np.append(True, np.diff(agent[rows]) != 0)], agent[last]
    if not clock.timed and roles.time is not None and not reading.rate:
        spans = np.column_stack([first, last])
        clock = replace(
            clock, rate=rate_beside(cells, roles.time, spans, frame[last] - frame[first])
        )
    owner = np.searchsorted(pairs, agent[asked]).clip(max=len(pairs) - 1)
    hidden = np.zeros(len(pairs), bool)
    hidden[owner[(pairs[owner] == agent[asked]) & (frame[asked] > frame[last[owner]])]] = True
    present, scene_of = np.unique(pairs // len(agents.names), return_inverse=True)

    tracks = tracks.where(rows)
    tracks = replace(tracks, agent=np.append(0, np.cumsum(np.diff(tracks.agent) != 0)))
    if table.guessed and not {"frame", "time", "agent"} & reading.columns.keys():
        _check_order(tracks)
    unit = short_unit(unit_in(table.names[roles.x[0]]))
    return Recording(
        name=table.name,
        format=table.format,
        columns={r: ", ".join(table.names[i] for i in own) for r, own in roles.by_name().items()},
        tracks=tracks,
        agent_names=agents.names.take(pairs % len(agents.names)),
        scene_of=scene_of,
        scene_names=scenes.names.take(present),
        clock=replace(clock, rate=reading.rate or clock.rate),
        unit=reading.unit or (unit if unit in (*METRES, "px") else table.unit),
        scale=reading.scale,
        hidden=hidden,
        listed=table.listed,
        left_out=+left_out,
    )


def _needed(table: Table, name: str, user: str) -> int:
    index = table.find(name)
    if index is None:
        raise table.lacks(f"{name!r}, which {user} needs")
    return index


def _feature(table: Table, name: str) -> tuple[int, str | None]:
    column, marks, value = name.partition("=")
    if not marks or name in table.names:
        return _needed(table, name, "the feature channel of that name"), None
    return _needed(table, column, f"the feature channel {name}"), value


def _chosen_rows(
    cells: Cells, roles: Roles, filters: Mapping[int, Sequence[Any]]
) -> tuple[Cells, Counter[str]]:
    """Drop empty rows, a last row of totals, and rows that are filtered out or flagged as lost."""
    name, left_out = cells.table.name, Counter[str]()
    if (blank := cells.is_empty(roles.agent)).any():
        cells = cells.where(~np.all([blank, *map(cells.is_empty, cells.columns)], axis=0))
    if not len(cells):
        raise DataError(f"{name} has no rows of numbers (frame, agent, x, y)")
    ends = (cells.columns[index] for index in cells.columns if index not in filters)
    if len(cells) > 1 and any(
        str(end[-1]).strip(" :").lower() in TOTALS and end[-1] != end[-2] for end in ends
    ):
        cells, left_out["totals"] = cells.where(cells.rows != cells.rows[-1]), 1
    for index, values in filters.items():
        if not (keep := cells.is_among(index, values)).any():
            known = ", ".join(map(str, cells.columns[index].unique()[:12].to_pylist()))
            raise DataError(
                f"{name} has no row whose {cells.table.names[index]} is "
                f"{' or '.join(map(str, values))}. Its values include {known}"
            )
        left_out["filtered"] += int((~keep).sum())
        cells = cells.where(keep)
    if roles.lost is not None:
        if (lost := cells.numbers(roles.lost) > 0).all():
            raise DataError(f"{name}: every row is flagged as lost")
        cells, left_out["lost"] = cells.where(~lost), int(lost.sum())
    return cells, left_out


def _coordinate(cells: Cells, edges: tuple[int, ...]) -> Floats:
    values = [cells.numbers(index) for index in edges]
    cells.refuse(edges[0], np.abs(values[0]) > FARTHEST, "which is too large for a position")
    return values[0] if len(values) == 1 else (values[0] + values[1]) / 2


def _check_order(tracks: Tracks) -> None:
    """Refuse tracks that are far smoother with agents taken as frames, and frames as agents."""

    def usual_move(tracks: Tracks) -> float:
        moves = np.diff(tracks.positions, axis=0)[np.diff(tracks.agent) == 0]
        return float(np.abs(moves).sum(1).mean()) if len(moves) >= 20 else np.nan

    some = tracks.where(np.arange(min(len(tracks.frame), 20_000)))
    swapped = replace(some, frame=some.agent, agent=some.frame).sorted()
    turns = np.diff(some.positions, 2, axis=0)[some.agent[2:] == some.agent[:-2]]
    if usual_move(some) > 3 * usual_move(swapped) and np.abs(turns).sum() > usual_move(some) * len(
        turns
    ):
        raise DataError(
            f"{tracks.name}: its agents jump about, and its frames do not. If the agent comes "
            f"before the frame, say so {HOW_TO_SET} columns.agent=1 columns.frame=2. An "
            "array is [agents, steps, 2]"
        )


def _without_repeats(tracks: Tracks, rows: Ints, cells: Cells, roles: Roles) -> Ints:
    """Keep one of several equal rows. Rows that differ for one agent and frame are a fault."""
    repeated = (np.diff(tracks.agent[rows]) == 0) & (np.diff(tracks.frame[rows]) == 0)
    if not repeated.any():
        return rows
    before, after = rows[:-1][repeated], rows[1:][repeated]
    for what, values in (("positions", tracks.positions), ("sets of features", tracks.features)):
        assert values is not None
        differ = ~np.isclose(values[before], values[after], 0, 0, equal_nan=True).all(1)
        if differ.any():
            one, other = int(before[differ.argmax()]), int(after[differ.argmax()])
            when = roles.time if roles.frame is None else roles.frame
            agent, frame = (str(cells.columns[i][one]).strip() for i in (roles.agent, when or 0))
            unused = roles.scene is None and len(cells.table.names) > len(cells.columns)
            hint = ". If a column tells their scenes apart, name it as columns.scene" * unused
            raise DataError(
                f"{tracks.name}, {cells.place(one)} and {cells.place(other)}: agent {agent} has "
                f"two {what} in frame {frame}{hint}"
            )
    return rows.compress(np.append(True, ~repeated))
