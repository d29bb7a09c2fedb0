"""What a table holds, checked and in order. All formats meet here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.clock import Clock, rate_beside
from shiftlab.envs.readers.notes import stated_rate, stated_unit
from shiftlab.envs.readers.placeholders import NOWHERE, lost_positions
from shiftlab.envs.readers.reading import HOW_TO_SET, Reading
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.rows import chosen_rows, without_ids
from shiftlab.envs.readers.samples import Channel, Samples, check_order
from shiftlab.envs.readers.table import Column, Listed, Table
from shiftlab.envs.readers.wide import as_long
from shiftlab.envs.scenes import Flags, Ints
from shiftlab.envs.tracks.timeline import Timeline, check_upsampling, intervals_of
from shiftlab.envs.tracks.tracks import Tracks
from shiftlab.envs.units import factor

SAME_STEP = 0.01
"""A step within this share of a whole number of the table's steps is taken as that many."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Samples by scene, agent and frame. An agent of one scene is no agent of another."""

    name: str
    format: str
    columns: dict[str, str]
    """The columns that were read, by role."""
    tracks: Tracks
    """Its agents count from 0 to G - 1. Both axes are in `unit`."""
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
    y_factor: float = 1.0
    """What took y to the unit of x."""
    unit_given: bool = False
    """Whether the user has said what unit or scale it has."""
    unused_size: bool = False
    """Whether x and y might be the corner of a box."""
    files: int = 1

    @cached_property
    def step(self) -> float:
        """The usual frames between two samples of an agent."""
        if not (self.clock.timed and len(gaps := self.tracks.gaps())):
            return self.tracks.frame_step()
        usual = np.quantile(gaps, 0.5, method="lower")
        near = gaps[np.abs(gaps - usual) < usual / 2]
        # A few late ticks leave the step as it is. Jitter and rounding average out.
        return float(usual if (near == usual).mean() > 0.8 else near.mean())

    @property
    def rate(self) -> float | None:
        """Frames in a second."""
        if self.clock.rate:
            return self.clock.rate * self.clock.per_unit
        return self.listed[0].rate * self.step if self.listed and self.listed[0].rate else None

    @property
    def seconds(self) -> float | None:
        """Its own step, if its rate is known."""
        return self.rate and float(f"{self.step / self.rate:.6g}")

    def at_rate(self, rate: float) -> Recording:
        return replace(self, clock=replace(self.clock, rate=rate))

    def timeline(self, seconds: float | None) -> Timeline:
        """Return its tracks for a step of so many seconds. Without a rate, its own step is one."""
        frames = self.step
        if seconds and self.rate:
            steps = seconds * self.rate / self.step
            frames *= round(steps) if abs(round(steps) / steps - 1) < SAME_STEP else steps
            check_upsampling(self.name, self.step, frames)
        intervals = intervals_of(self.tracks, self.step, frames)
        return Timeline(self.tracks, frames, intervals, self.scene_of)


def read_recording(table: Table, reading: Reading, features: Sequence[str] = ()) -> Recording:
    """A feature is a column of numbers, or `COLUMN=VALUE` for 1 where a column has that value."""
    samples, left_out = _samples(as_long(table, reading), reading, features)
    table, roles, seen = samples.cells.table, samples.roles, samples.seen
    asked = ~seen if seen.all() else samples.cells.is_hidden(roles.x[0])
    left_out.update(hidden=int(asked.sum()), unplaced=int((~seen & ~asked).sum()))
    if not seen.any():
        raise DataError(f"{table.name} has no row with a position")
    rows = samples.once_each()
    left_out.update(repeated=int(seen.sum()) - len(rows))
    tracks = samples.ordered if rows is samples.order else samples.tracks.where(rows)
    if (value := tracks.positions[0, 0]) and value in NOWHERE and (tracks.positions == value).all():
        raise DataError(
            f"{table.name} has the placeholder {value:g} for every position. Name the columns that "
            f"hold them by `columns`, {HOW_TO_SET} columns.x=3 columns.y=4"
        )
    if (lost := lost_positions(tracks)).any():
        rows, tracks, left_out["placeholder"] = rows[~lost], tracks.where(~lost), int(lost.sum())

    changes, frame, agent = np.diff(tracks.agent) != 0, samples.frame, samples.tracks.agent
    last = rows[np.append(changes, True)]
    keys, count = agent[last], len(samples.agents.names)
    owner = np.searchsorted(keys, agent[asked]).clip(max=len(keys) - 1)
    hidden = np.zeros(len(keys), bool)
    hidden[owner[(keys[owner] == agent[asked]) & (frame[asked] > frame[last[owner]])]] = True
    present, scene_of = np.unique(keys // count, return_inverse=True)

    unit, y_factor = _unit(table, roles, reading)
    positions = tracks.positions if y_factor == 1 else tracks.positions * [1, y_factor]
    tracks = replace(tracks, agent=np.append(0, np.cumsum(changes)), positions=positions)
    if table.guessed and not {"frame", "time", "agent"} & reading.columns.keys():
        check_order(tracks)
    rate = samples.clock.rate or _rate(samples, tracks, rows, reading.dayfirst)
    return Recording(
        name=table.name,
        format=table.format,
        columns={r: ", ".join(table.names[i] for i in own) for r, own in roles.by_name().items()},
        tracks=tracks,
        agent_names=samples.agents.names.take(keys % count),
        scene_of=scene_of,
        scene_names=samples.scenes.names.take(present),
        clock=replace(samples.clock, rate=rate),
        unit=unit,
        scale=reading.scale,
        hidden=hidden,
        listed=table.listed,
        left_out=+left_out,
        y_factor=y_factor,
        unit_given=bool(reading.unit or reading.scale),
        unused_size=roles.unused_size,
    )


def _samples(
    table: Table, reading: Reading, features: Sequence[str]
) -> tuple[Samples, Counter[str]]:
    roles, channels = Roles.of(table, reading), [_channel(table, name) for name in features]
    cells, left_out = chosen_rows(table, roles, reading, [index for index, _ in channels])
    samples = Samples.of(cells, roles, reading, channels)
    if reading.untracked is None and (untracked := samples.untracked()) is not None:
        if untracked.all():
            raise without_ids(table)
        left_out["untracked"] += int(untracked.sum())
        samples = Samples.of(cells.where(~untracked), roles, reading, channels)
    return samples.told_apart(), left_out


def _channel(table: Table, name: str) -> Channel:
    column, marks, value = name.partition("=")
    if not marks or name in table.names:
        return table.needed(name, "the feature channel of that name needs"), None
    return table.needed(column, f"the feature channel {name} needs"), value


def _rate(samples: Samples, tracks: Tracks, rows: Ints, dayfirst: bool | None) -> float | None:
    """Return the frames in a second that a column of times or a comment gives."""
    table, roles = samples.cells.table, samples.roles
    beside = None if roles.frame is None else roles.time
    if beside is not None and (rate := rate_beside(samples.cells, beside, rows, tracks, dayfirst)):
        return rate
    if stated := stated_rate(table):
        counts_samples = stated.of_samples or samples.clock.timed
        return stated.per_second * (tracks.frame_step() if counts_samples else 1)
    return table.rate if roles.frame is not None else None


def _unit(table: Table, roles: Roles, reading: Reading) -> tuple[str | None, float]:
    """Return the unit of x, and the factor that takes y to it."""
    x, y = roles.units(table)
    if reading.unit or not (x and y):
        return reading.unit or x or y or stated_unit(table) or table.unit, 1.0
    if (found := factor(y, x)) is None:
        raise DataError(
            f"{table.name} has x in {x} and y in {y}. If both have one unit, say it by `unit`, "
            f"{HOW_TO_SET} unit={x}"
        )
    return x, found
