"""Which column of a table holds what."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers import names
from shiftlab.envs.readers.cells import Cells
from shiftlab.envs.readers.names import USUAL, plain, without_unit
from shiftlab.envs.readers.reading import HOW_TO_SET, Reading, Role, listed
from shiftlab.envs.readers.table import Table
from shiftlab.envs.units import DEGREE, PIXEL, position_unit, seconds_in

Indices = tuple[int, ...]
_AN_ID = re.compile(r"(?<!val)(?<!gr)(?<!centro)id$")


@dataclass(frozen=True)
class Roles:
    """Indices of columns. Of `frame` and `time`, at least one is there."""

    frame: int | None
    time: int | None
    agent: Indices
    """Several form one key. With none, the table is one agent's."""
    scene: Indices
    x: Indices
    """One column, the two edges of a box, or its corner and size."""
    y: Indices
    sized: bool
    """Whether the second of two is a size."""
    lost: int | None
    outer: Indices
    """Columns that join the key of scenes, if they tell any apart."""
    kinds: Indices
    """Columns that join the key of agents, if two of one id are seen at once."""
    unused_size: bool

    @classmethod
    def of(cls, table: Table, reading: Reading) -> Roles:
        columns = _Columns(table, reading)
        given = columns.given
        frame = () if given.get("time") and "frame" not in given else columns.role("frame")
        time = columns.role("time", seconds_in)
        if not (frame or time):
            time = columns.first_of(names.OTHER_TIMES, "time", seconds_in)
        scene, agent = columns.role("scene"), columns.role("agent")
        outer = () if "scene" in given else columns.all_of([*names.OUTER_SCENES, *USUAL["scene"]])
        kinds = () if len(agent) > 1 else columns.all_of(names.KINDS)
        agent = agent or columns.only_id()
        x, y, sized, unused_size = columns.positions(reading.box)
        had = {"frame": frame or time, "agent": agent or reading.join, "x": x, "y": y}
        if missing := [role for role, there in had.items() if not there]:
            joining = ". For one file for each agent, set join=true" * (missing == ["agent"])
            raise table.lacks(
                f"for {' or '.join(missing)}",
                f"Say which is which by `columns`, {HOW_TO_SET} columns.{missing[0]}=2{joining}",
            )
        lost = columns.first_of(["lost"], "lost") if len(x) > 1 else ()
        when, told, gone = (each[0] if each else None for each in (frame, time, lost))
        return cls(when, told, agent, scene, x, y, sized, gone, outer, kinds, unused_size)

    def by_name(self) -> dict[str, Indices]:
        roles = ("frame", "time", "agent", "scene", "x", "y", "lost")
        found = {role: getattr(self, role) for role in roles}
        return {
            r: i if isinstance(i, tuple) else (i,) for r, i in found.items() if i not in (None, ())
        }

    def units(self, table: Table) -> tuple[str | None, str | None]:
        """Return the units that the columns of x and of y state."""
        x, y = (plain(table.names[own[0]]) for own in (self.x, self.y))
        if x in names.LATITUDE or y in names.LONGITUDE:
            raise DataError(f"{table.name}: x must be the longitude, and y the latitude")
        implied = DEGREE if x in names.LONGITUDE else PIXEL if x.startswith("bb") else None
        return table.length_unit(self.x[0]) or implied, table.length_unit(self.y[0]) or implied


class _Columns:
    """Hands out a table's columns, each at most once."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self.table, self.given = table, dict[Role, Indices]()
        for role, named in reading.columns.items():
            self.given[role] = tuple(
                table.needed(name, f"`columns` names for {role}") for name in listed(named)
            )
        taken = {index for own in self.given.values() for index in own}
        self.free = {i: name for i, name in enumerate(table.names) if i not in taken}
        self.by_name: dict[str, list[int]] = {}
        """By plain name, with and without a unit."""
        for index, name in self.free.items():
            for key in {plain(name), without_unit(name)[0]}:
                self.by_name.setdefault(key, []).append(index)

    def role(self, role: Role, is_unit: Callable[[str], object] | None = None) -> Indices:
        return self.given[role] if role in self.given else self.first_of(USUAL[role], role, is_unit)

    def first_of(
        self, wanted: Iterable[str], what: str, is_unit: Callable[[str], object] | None = None
    ) -> Indices:
        """A name may be followed by a unit that `is_unit` accepts."""
        for name in filter(self.by_name.__contains__, wanted):
            free = [index for index in self.by_name[name] if index in self.free]
            found = [index for index in free if plain(self.free[index]) == name]
            if not found and is_unit:
                found = [index for index in free if is_unit(without_unit(self.free[index])[1])]
            if (chosen := self.table.only(found, what)) is not None:
                del self.free[chosen]
                return (chosen,)
        return ()

    def all_of(self, wanted: Iterable[str]) -> Indices:
        wanted = set(wanted)
        found = tuple(index for index, name in self.free.items() if plain(name) in wanted)
        self.free = {index: name for index, name in self.free.items() if index not in found}
        return found

    def only_id(self) -> Indices:
        """Return the one id that is left, such as nflId."""
        found = tuple(i for i, name in self.free.items() if _AN_ID.search(plain(name)))
        return found if len(found) == 1 and "agent" not in self.given else ()

    def positions(self, box: str | None) -> tuple[Indices, Indices, bool, bool]:
        """Return x, y, whether they end with a size, and whether the table has an unused one."""
        (left, right), (top, bottom) = (
            [self.first_of(own, f"an edge in {axis}", position_unit) for own in edges]
            for axis, edges in names.EDGES.items()
        )
        x, y = self.role("x", position_unit), self.role("y", position_unit)
        width, height = self.role("width", position_unit), self.role("height", position_unit)
        boxed = left and top and ((right and bottom) or (width and height))
        if x and y and not (boxed and "x" not in self.given and self._are_unused(x[0], y[0])):
            if box != "corner" and (box or not self.given.get("width")):
                return x, y, False, bool(width and height and not box)
            if not (width and height):
                raise self.table.lacks(
                    "for the width and the height of its boxes",
                    f"Name them {HOW_TO_SET} columns.width=5 columns.height=6",
                )
            return x + width, y + height, True, False
        if boxed:
            sized = not (right and bottom)
            return (
                left + (width if sized else right),
                top + (height if sized else bottom),
                sized,
                False,
            )
        x = x or self.first_of(names.LONGITUDE, "x", position_unit)
        return x, y or self.first_of(names.LATITUDE, "y", position_unit), False, False

    def _are_unused(self, x: int, y: int) -> bool:
        """MOTChallenge has -1 for world coordinates that it does not know."""
        cells = Cells.of(self.table, (x, y))
        values = np.nan_to_num([cells.numbers(index) for index in (x, y)], nan=-1)
        return bool((values[1] == -1).all() or not values.any())
