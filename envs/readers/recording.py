"""Turn a table of any format into a recording: validated, sorted tracks and their metadata."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.clock import Clock, rate_from_times
from shiftlab.envs.readers.kinds import read_kinds
from shiftlab.envs.readers.options import HOW_TO_SET, ReadOptions
from shiftlab.envs.readers.preamble import stated_rate, stated_unit
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.samples import Samples, read_samples
from shiftlab.envs.readers.table import Column, Table, TrajnetScene
from shiftlab.envs.readers.wide import as_long
from shiftlab.envs.scenes import Flags, Floats, Ints, Names
from shiftlab.envs.tracks.timeline import Timeline, Tracks, check_upsampling, intervals_of
from shiftlab.envs.units import factor

STEP_TOLERANCE = 0.01
"""A step within this share of a multiple of the table's step is rounded to that multiple."""
PLACEHOLDERS = (0, -1, *(sign * nines for sign in (1, -1) for nines in (999, 9999, 99999)))
"""A tracker that has lost an agent may write one of these for both x and y."""
JUMP = 5
"""A move is a jump if it is this many times as fast as the usual ones."""


@dataclass(frozen=True, eq=False)
class Recording:
    """The samples of one table, sorted by scene, agent and frame. Each agent is in one scene."""

    name: str
    format: str
    columns: dict[str, str]
    """The columns that were read, by role."""
    tracks: Tracks
    """Its agents count from 0 to G - 1. Both axes are in `unit`."""
    agent_names: Column
    """[G]: the ids as written in the table."""
    scene_of: Ints
    """[G]: indices into `scene_names`."""
    scene_names: Column
    clock: Clock
    unit: str | None
    scale: float | None
    hidden: Flags
    """[G]: whether the table has `?` for the agent's future."""
    trajnet_scenes: Sequence[TrajnetScene]
    left_out: Counter[str]
    y_factor: float = 1.0
    """The factor that converted y to the unit of x."""
    unit_given: bool = False
    """Whether the user has set its unit or scale."""
    unused_size: bool = False
    """Whether it has box sizes that were ignored, so that x and y might be a corner."""
    files: int = 1
    kinds: Names | None = None
    """[G]: each agent's kind, or "" if it is unknown. None if the table does not tell."""
    not_kinds: dict[str, str] = field(default_factory=dict)
    """The columns that are named like a kind but hold something else, with the reasons."""

    @cached_property
    def step(self) -> float:
        """The usual frames between two samples of an agent."""
        if not (self.clock.timed and len(gaps := self.tracks.gaps())):
            return self.tracks.frame_step()
        usual = np.quantile(gaps, 0.5, method="lower")
        near = gaps[np.abs(gaps - usual) < usual / 2]
        # Ignore a few late samples, but average out jitter and rounding.
        return float(usual if (near == usual).mean() > 0.8 else near.mean())

    @property
    def rate(self) -> float | None:
        """Frames per second, if known."""
        if self.clock.rate:
            return self.clock.rate * self.clock.per_unit
        steps_per_second = self.trajnet_scenes[0].rate if self.trajnet_scenes else None
        return steps_per_second and steps_per_second * self.step

    @property
    def seconds(self) -> float | None:
        """Its step in seconds, if its rate is known."""
        return self.rate and float(f"{self.step / self.rate:.6g}")

    def at_rate(self, rate: float) -> Self:
        return replace(self, clock=replace(self.clock, rate=rate))

    def timeline(self, seconds: float | None) -> Timeline:
        """Return its tracks with a step of `seconds`, or with its own step if it has no rate."""
        frames = self.step
        if seconds and self.rate:
            steps = seconds * self.rate / self.step
            frames *= round(steps) if abs(round(steps) / steps - 1) < STEP_TOLERANCE else steps
            check_upsampling(self.name, self.step, frames)
        intervals = intervals_of(self.tracks, self.step, frames)
        return Timeline(self.tracks, frames, intervals, self.scene_of, kinds=self.kinds)


def read_recording(table: Table, options: ReadOptions, features: Sequence[str] = ()) -> Recording:
    """Read a table. A feature is a numeric column, or `COLUMN=VALUE` for a 0/1 indicator."""
    samples, left_out = read_samples(as_long(table, options), options, features)
    table, roles, seen = samples.cells.table, samples.roles, samples.seen
    is_hidden = ~seen if seen.all() else samples.cells.is_hidden(roles.x[0])
    left_out.update(hidden=int(is_hidden.sum()), unplaced=int((~seen & ~is_hidden).sum()))
    if not seen.any():
        raise DataError(f"{table.name} has no row with a position")
    rows = samples.without_duplicates()
    left_out.update(repeated=int(seen.sum()) - len(rows))
    tracks = samples.ordered if rows is samples.order else samples.tracks.where(rows)
    value = tracks.positions[0, 0]
    if value and value in PLACEHOLDERS and (tracks.positions == value).all():
        raise DataError(
            f"{table.name} has the placeholder {value:g} for every position. Name the columns that "
            f"hold them by `columns`, {HOW_TO_SET} columns.x=3 columns.y=4"
        )
    if (lost := _lost_positions(tracks)).any():
        rows, tracks, left_out["placeholder"] = rows[~lost], tracks.where(~lost), int(lost.sum())

    changes, frame, agent = np.diff(tracks.agent) != 0, samples.frame, samples.tracks.agent
    last = rows[np.append(changes, True)]
    keys, count = agent[last], len(samples.agents.names)
    owner = np.searchsorted(keys, agent[is_hidden]).clip(max=len(keys) - 1)
    hidden = np.zeros(len(keys), bool)
    hidden[owner[(keys[owner] == agent[is_hidden]) & (frame[is_hidden] > frame[last[owner]])]] = (
        True
    )
    present, scene_of = np.unique(keys // count, return_inverse=True)

    unit, y_factor = _unit(table, roles, options)
    positions = tracks.positions if y_factor == 1 else tracks.positions * [1, y_factor]
    tracks = replace(tracks, agent=np.append(0, np.cumsum(changes)), positions=positions)
    if table.guessed and not {"frame", "time", "agent"} & options.columns.keys():
        _check_order(tracks)
    rate = samples.clock.rate or _rate(samples, tracks, rows, options.dayfirst)
    columns = {r: ", ".join(table.names[i] for i in own) for r, own in roles.by_name().items()}
    kinds = read_kinds(table, roles.kind, samples.cells.rows[rows], tracks.agent, options)
    return Recording(
        name=table.name,
        format=table.format,
        columns=columns | ({"kind": kinds.column} if kinds.column else {}),
        tracks=tracks,
        agent_names=samples.agents.names.take(keys % count),
        scene_of=scene_of,
        scene_names=samples.scenes.names.take(present),
        clock=replace(samples.clock, rate=rate),
        unit=unit,
        scale=options.scale,
        hidden=hidden,
        trajnet_scenes=table.trajnet_scenes,
        left_out=+left_out,
        y_factor=y_factor,
        unit_given=bool(options.unit or options.scale),
        unused_size=roles.unused_size,
        kinds=kinds.names,
        not_kinds=kinds.ignored,
    )


def _rate(samples: Samples, tracks: Tracks, rows: Ints, dayfirst: bool | None) -> float | None:
    """Return frames per second, from a time column, the preamble or the format."""
    table, roles = samples.cells.table, samples.roles
    if roles.frame is not None and roles.time is not None:
        rate = rate_from_times(samples.cells, roles.time, rows, tracks, dayfirst)
        if rate:
            return rate
    if stated := stated_rate(table):
        counts_samples = stated.of_samples or samples.clock.timed
        return stated.per_second * (tracks.frame_step() if counts_samples else 1)
    return table.rate if roles.frame is not None else None


def _unit(table: Table, roles: Roles, options: ReadOptions) -> tuple[str | None, float]:
    """Return the unit of x, and the factor that converts y to it."""
    x, y = roles.units(table)
    if options.unit or not (x and y):
        return options.unit or x or y or stated_unit(table) or table.unit, 1.0
    if (found := factor(y, x)) is None:
        raise DataError(
            f"{table.name} has x in {x} and y in {y}. If both have one unit, say it by `unit`, "
            f"{HOW_TO_SET} unit={x}"
        )
    return x, found


def _check_order(tracks: Tracks) -> None:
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


def _lost_positions(tracks: Tracks) -> Flags:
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
    adjacent: Floats = np.maximum(np.append(0, real[:-1]), np.append(real[1:], 0))
    crosses = same & (suspect[1:] != suspect[:-1])
    jumps = crosses & (speed > JUMP * np.maximum(usual, adjacent))

    run = np.cumsum(np.append(True, ~same | (suspect[1:] != suspect[:-1]))) - 1
    suspect_run = np.where(suspect[1:], run[1:], run[:-1])
    edges, jumped = (np.bincount(suspect_run[own], None, run[-1] + 1) for own in (crosses, jumps))
    lost: Flags = suspect & ((edges > 0) & (jumped == edges))[run]
    if np.bincount(run[lost], None, len(edges))[edges == 2].any():
        # The file uses placeholders, so an agent that never leaves one is an empty tracker slot.
        lost |= suspect & np.isin(x, x[lost]) & ((edges == 0) | (jumped > 0))[run]
    return lost
