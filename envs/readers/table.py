"""The one form that every format yields: named columns, which are fetched when they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.names import plain, without_unit
from shiftlab.envs.units import position_unit

BODY_PARTS = ("foot", "hand", "point", "pt", "link", "chain")
"""Each is a unit of length, but x_foot is where a foot is."""

Column = Any
"""An Arrow array, whole or in chunks."""


class Listed(NamedTuple):
    """A scene that a TrajNet++ file lists."""

    id: int | str
    primary: int | str
    first: int
    last: int
    rate: float | None
    """Steps in a second."""
    tag: Any


@dataclass(eq=False)
class Table:
    name: str
    """Where it is from, for messages."""
    format: str
    names: Sequence[str]
    fetch: Callable[[list[int]], list[Column]]
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    separator: str = ""
    guessed: bool = False
    """Whether only their order says which columns are frames and agents."""
    rate: float | None = None
    unit: str | None = None
    listed: Sequence[Listed] = ()
    notes: Sequence[str] = ()
    """The comments and titles above it."""
    units: Sequence[str] = ()
    """A row of units."""
    filled: dict[Any, Any] = field(default_factory=dict)
    """Its rows that are not empty, kept by `chosen_rows` for the next domain."""
    _fetched: dict[int, Column] = field(default_factory=dict)

    def columns(self, indices: Iterable[int]) -> dict[int, Column]:
        wanted = sorted(set(indices))
        if missing := [index for index in wanted if index not in self._fetched]:
            self._fetched |= dict(zip(missing, self.fetch(missing), strict=True))
        return {index: self._fetched[index] for index in wanted}

    def find(self, name: str | int) -> int | None:
        """Return the index of a column, by its number from 1 or its name in any letter case."""
        if isinstance(name, int):
            return name - 1 if name <= len(self.names) else None
        found = [index for index, own in enumerate(self.names) if own == name]
        found = found or [i for i, own in enumerate(self.names) if plain(own) == plain(name)]
        return (
            self.find(int(name))
            if not found and name.isdecimal() and int(name)
            else self.only(found, name)
        )

    def needed(self, name: str | int, why: str) -> int:
        if (index := self.find(name)) is None:
            raise self.lacks(f"{name!r}, which {why}")
        return index

    def unit_of(self, index: int) -> str:
        """Return the word that may be a column's unit, from the row of units or from its name."""
        below = self.units[index].strip(" -") if index < len(self.units) else ""
        return below or without_unit(self.names[index])[1]

    def length_unit(self, index: int) -> str | None:
        """Return the unit that a column of positions states. In `x_foot`, the foot is none."""
        word = self.unit_of(index)
        is_part = word.lower() in BODY_PARTS and self.names[index].endswith(word)
        return None if is_part or not word else position_unit(word)

    def only(self, found: Sequence[int], what: str) -> int | None:
        if len(found) > 1:
            both = " and ".join(f"{index + 1} ({self.names[index]!r})" for index in found[:2])
            raise DataError(
                f"{self.name}: the columns {both} could both be {what}. Name one by its number"
            )
        return found[0] if found else None

    def lacks(self, what: str, advice: str = "") -> DataError:
        names = ", ".join(name for name in self.names[:40] if name)
        return DataError(f"{self.name} has no column {what}. It has {names}. {advice}".rstrip())
