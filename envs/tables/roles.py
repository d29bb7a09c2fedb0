"""Which column of a table holds what."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shiftlab.envs.tables.reading import HOW_TO_SET, Role
from shiftlab.envs.tables.table import Table, plain

SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def _coordinate(axis: str) -> list[str]:
    words = [
        "pos",
        "position",
        "center",
        "centre",
        "local",
        "global",
        "world",
        "coord",
        "loc",
        "est",
    ]
    units = ["m", "cm", "mm", "ft", "px"]
    pairs = (name for word in words for name in (word + axis, axis + word))
    return [axis, *(axis + unit for unit in units), *pairs]


def _numbered(*words: str) -> list[str]:
    return [
        word + end for word in words for end in ("", "id", "no", "num", "number", "idx", "index")
    ]


USUAL: dict[Role, list[str]] = {
    "frame": [*_numbered("frame", "step", "timestep", "tick"), "f"],
    "time": [
        *(word + unit for word in ("time", "timestamp", "t") for unit in ("", *SECONDS)),
        *("seconds", "datetime"),
    ],
    "agent": [
        *_numbered("agent", "track", "ped", "pedestrian", "person", "player", "particle"),
        *(word + "id" for word in ("object", "obj", "vehicle", "node", "trajectory", "traj", "p")),
        *("id", "p"),
    ],
    "x": _coordinate("x"),
    "y": _coordinate("y"),
    "scene": [*_numbered("scene", "episode", "scenario", "recording"), "caseid", "playid"],
}
"""The names that stand for a role unless the user says otherwise. An earlier one wins."""
_KNOWN = {name for names in USUAL.values() for name in names}


@dataclass(frozen=True)
class Roles:
    """Indices of columns. Of `frame` and `time`, at least one is there."""

    frame: int | None
    time: int | None
    agent: int
    scene: int | None
    x: tuple[int, ...]
    """One column, or the two edges of a box."""
    y: tuple[int, ...]
    lost: int | None

    @classmethod
    def of(cls, table: Table, given: Mapping[Role, int | str | None]) -> Roles:
        found: dict[Role, int | None] = {}
        for role, name in given.items():
            found[role] = None if name is None else table.find(name)
            if name is not None and found[role] is None:
                raise table.lacks(f"{name!r}, which `columns` names for {role}")
        free: dict[str, list[int]] = {}
        for index, name in enumerate(table.names):
            if index not in found.values():
                free.setdefault(plain(name), []).append(index)

        def first_of(names: Iterable[str], what: str) -> int | None:
            return table.only(next((free[name] for name in names if name in free), []), what)

        if found.get("time") is not None:
            found.setdefault("frame", None)
        found |= {role: first_of(USUAL[role], role) for role in USUAL if role not in found}

        def position(axis: Role) -> tuple[int, ...]:
            ends = (f"{axis}min", f"{axis}max")
            indices = [found[axis]] if found[axis] is not None else [first_of([e], e) for e in ends]
            return () if None in indices else tuple(i for i in indices if i is not None)

        x, y, agent = position("x"), position("y"), found["agent"]
        timed = found["frame"] is not None or found["time"] is not None
        had = {"frame": timed, "agent": agent is not None, "x": bool(x), "y": bool(y)}
        if agent is None or not all(had.values()):
            missing = [role for role, there in had.items() if not there]
            raise table.lacks(
                f"for {' or '.join(missing)}",
                f"Say which is which by `columns`, {HOW_TO_SET} columns.{missing[0]}=2",
            )
        lost = first_of(["lost"], "lost") if len(x) > 1 else None
        return cls(found["frame"], found["time"], agent, found["scene"], x, y, lost)

    def by_name(self) -> dict[str, tuple[int, ...]]:
        roles = {role: index for role, index in vars(self).items() if index is not None}
        return {role: i if isinstance(i, tuple) else (i,) for role, i in roles.items()}


def known_names(cells: Iterable[str], others: Iterable[str] = ()) -> int:
    """Count the cells of a row that are usual names of columns, or among `others`."""
    return len({plain(cell) for cell in cells} & (_KNOWN | set(map(plain, others))))
