"""Detect which columns of a table hold the frame, the agent, the position and so on."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers import names
from shiftlab.envs.readers.cells import Cells
from shiftlab.envs.readers.names import ALIASES, normalize, split_unit
from shiftlab.envs.readers.options import HOW_TO_SET, ReadOptions, Role, as_tuple
from shiftlab.envs.readers.table import Table
from shiftlab.envs.units import DEGREE, PIXEL, position_unit, seconds_in

Indices = tuple[int, ...]
_ID_SUFFIX = re.compile(r"(?<!val)(?<!gr)(?<!centro)id$")


@dataclass(frozen=True)
class Roles:
    """The column indices of each role. At least one of `frame` and `time` is set."""

    frame: int | None
    time: int | None
    agent: Indices
    """Several columns form one key. With none, the whole table is one agent."""
    scene: Indices
    x: Indices
    """One column, the two edges of a box, or its corner and size."""
    y: Indices
    sized: bool
    """Whether the second column of `x` and `y` is a size, rather than an edge."""
    lost: int | None
    outer: Indices
    """Columns that are added to the scene key if they separate more scenes."""
    groups: Indices
    """Columns that are added to the agent key if one id occurs twice in a frame."""
    kind: Indices
    """Columns that may hold the kinds of agents, the likeliest first."""
    unused_size: bool

    @classmethod
    def of(cls, table: Table, options: ReadOptions) -> Self:
        columns = _Columns(table, options)
        given = columns.given
        frame = () if given.get("time") and "frame" not in given else columns.role("frame")
        time = columns.role("time", seconds_in)
        if not (frame or time):
            time = columns.first_of(names.OTHER_TIMES, "time", seconds_in)
        scene, agent = columns.role("scene"), columns.role("agent")
        outer = () if "scene" in given else columns.all_of(names.SCENE_GROUPS + ALIASES["scene"])
        groups = () if len(agent) > 1 else columns.all_of(names.AGENT_GROUPS)
        agent = agent or columns.only_id()
        x, y, sized, unused_size = columns.positions(options.box)
        had = {"frame": frame or time, "agent": agent or options.join, "x": x, "y": y}
        if missing := [role for role, there in had.items() if not there]:
            joining = ". For one file for each agent, set join=true" * (missing == ["agent"])
            raise table.missing_error(
                f"for {' or '.join(missing)}",
                f"Say which is which by `columns`, {HOW_TO_SET} columns.{missing[0]}=2{joining}",
            )
        lost = columns.first_of(["lost"], "lost") if len(x) > 1 else ()
        frame_at, time_at, lost_at = (each[0] if each else None for each in (frame, time, lost))
        kind = columns.kinds(taken=(*frame, *time, *scene, *x, *y, *agent[: len(agent) == 1]))
        return cls(
            frame_at, time_at, agent, scene, x, y, sized, lost_at, outer, groups, kind, unused_size
        )

    def by_name(self) -> dict[str, Indices]:
        roles = ("frame", "time", "agent", "scene", "x", "y", "lost")
        found = {role: getattr(self, role) for role in roles}
        return {r: i if type(i) is tuple else (i,) for r, i in found.items() if i not in (None, ())}

    def units(self, table: Table) -> tuple[str | None, str | None]:
        """Return the units that the columns of x and of y state."""
        x, y = (normalize(table.names[own[0]]) for own in (self.x, self.y))
        if x in names.LATITUDE or y in names.LONGITUDE:
            raise DataError(f"{table.name}: x must be the longitude, and y the latitude")
        implied = DEGREE if x in names.LONGITUDE else PIXEL if x.startswith("bb") else None
        return table.length_unit(self.x[0]) or implied, table.length_unit(self.y[0]) or implied


class _Columns:
    """Assigns a table's columns to roles, each column at most once, except for the kind."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.given = table, dict[Role, Indices]()
        for role, named in options.columns.items():
            self.given[role] = tuple(
                table.require(name, f"`columns` names for {role}") for name in as_tuple(named)
            )
        taken = {index for role, own in self.given.items() if role != "kind" for index in own}
        self.free = {i: name for i, name in enumerate(table.names) if i not in taken}
        self.by_name: dict[str, list[int]] = {}
        """The free columns by normalised name, with and without a unit."""
        for index, name in self.free.items():
            for key in {normalize(name), split_unit(name)[0]}:
                self.by_name.setdefault(key, []).append(index)

    def role(self, role: Role, is_unit: Callable[[str], object] | None = None) -> Indices:
        given = self.given.get(role)
        return self.first_of(ALIASES[role], role, is_unit) if given is None else given

    def first_of(
        self, wanted: Iterable[str], what: str, is_unit: Callable[[str], object] | None = None
    ) -> Indices:
        """Take the first free column with a wanted name. `is_unit` accepts a unit after it."""
        for name in filter(self.by_name.__contains__, wanted):
            free = [index for index in self.by_name[name] if index in self.free]
            found = [index for index in free if normalize(self.free[index]) == name]
            if not found and is_unit:
                found = [index for index in free if is_unit(split_unit(self.free[index])[1])]
            if (chosen := self.table.at_most_one(found, what)) is not None:
                del self.free[chosen]
                return (chosen,)
        return ()

    def all_of(self, wanted: Iterable[str]) -> Indices:
        wanted = set(wanted)
        found = tuple(index for index, name in self.free.items() if normalize(name) in wanted)
        self.free = {index: name for index, name in self.free.items() if index not in found}
        return found

    def kinds(self, taken: Indices) -> Indices:
        """Return the column that is named for the kind, or else all with a usual name."""
        if "kind" in self.given:
            return self.given["kind"]
        usual = {i: own for i, own in enumerate(map(normalize, self.table.names)) if i not in taken}
        found = (index for index, name in usual.items() if name in names.KINDS)
        return tuple(sorted(found, key=lambda index: names.KINDS.index(usual[index])))

    def only_id(self) -> Indices:
        """Return the only unassigned id column, such as nflId, if there is exactly one."""
        found = tuple(i for i, name in self.free.items() if _ID_SUFFIX.search(normalize(name)))
        found = tuple(i for i in found if i not in self.given.get("kind", ())) or found
        return found if len(found) == 1 and "agent" not in self.given else ()

    def positions(self, box: str | None) -> tuple[Indices, Indices, bool, bool]:
        """Return the values of `Roles.x`, `y`, `sized` and `unused_size`."""
        (left, right), (top, bottom) = (
            [self.first_of(own, f"an edge in {axis}", position_unit) for own in edges]
            for axis, edges in names.EDGES.items()
        )
        x, y = self.role("x", position_unit), self.role("y", position_unit)
        width, height = self.role("width", position_unit), self.role("height", position_unit)
        boxed = left and top and ((right and bottom) or (width and height))
        if x and y and not (boxed and "x" not in self.given and self._are_blank(x[0], y[0])):
            if box != "corner" and (box or not self.given.get("width")):
                return x, y, False, bool(width and height and not box)
            if not (width and height):
                raise self.table.missing_error(
                    "for the width and the height of its boxes",
                    f"Name them {HOW_TO_SET} columns.width=5 columns.height=6",
                )
            return x + width, y + height, True, False
        if boxed and right and bottom:
            return left + right, top + bottom, False, False
        if boxed:
            return left + width, top + height, True, False
        x = x or self.first_of(names.LONGITUDE, "x", position_unit)
        return x, y or self.first_of(names.LATITUDE, "y", position_unit), False, False

    def _are_blank(self, x: int, y: int) -> bool:
        """Return whether x and y are blank. MOTChallenge has -1 for unknown world coordinates."""
        cells = Cells.of(self.table, (x, y))
        values = np.nan_to_num([cells.numbers(index) for index in (x, y)], nan=-1)
        return bool((values[1] == -1).all() or not values.any())
