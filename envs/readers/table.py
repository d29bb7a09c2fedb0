"""The common form of all formats: named columns that are loaded on demand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.names import normalize, split_unit
from shiftlab.envs.units import position_unit

BODY_PARTS = ("foot", "hand", "point", "pt", "link", "chain")
"""Units of length that are ignored as suffixes: `x_foot` is the position of a foot."""

Column = Any
"""An Arrow array, whole or in chunks."""


class TrajnetScene(NamedTuple):
    """A scene that a TrajNet++ file lists."""

    id: int | str
    primary: int | str
    first: int
    last: int
    rate: float | None
    """Steps per second."""
    tag: Any


@dataclass(eq=False)
class Table:
    """An opened table. `fetch` loads columns by index, and `locate` names a row for messages."""

    name: str
    """Its path or origin, for messages."""
    format: str
    names: Sequence[str]
    fetch: Callable[[list[int]], list[Column]]
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    separator: str = ""
    guessed: bool = False
    """Whether the frame and agent columns were guessed from their order alone."""
    rate: float | None = None
    unit: str | None = None
    trajnet_scenes: Sequence[TrajnetScene] = ()
    preamble: Sequence[str] = ()
    """The comments and titles above the rows."""
    units: Sequence[str] = ()
    """The row of units below the header, if there is one."""
    row_cache: dict[Any, Any] = field(default_factory=dict)
    """The non-empty rows and the kinds, kept for the next domain that reads this table."""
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
        found = found or [
            i for i, own in enumerate(self.names) if normalize(own) == normalize(name)
        ]
        if not found and name.isdecimal() and int(name):
            return self.find(int(name))
        return self.at_most_one(found, name)

    def require(self, name: str | int, why: str) -> int:
        if (index := self.find(name)) is None:
            raise self.missing_error(f"{name!r}, which {why}")
        return index

    def unit_of(self, index: int) -> str:
        """Return the word that may be a column's unit, from the row of units or from its name."""
        below = self.units[index].strip(" -") if index < len(self.units) else ""
        return below or split_unit(self.names[index])[1]

    def length_unit(self, index: int) -> str | None:
        """Return the unit that a column of positions states, if any."""
        word = self.unit_of(index)
        is_part = word.lower() in BODY_PARTS and self.names[index].endswith(word)
        return None if is_part or not word else position_unit(word)

    def at_most_one(self, found: Sequence[int], what: str) -> int | None:
        if len(found) > 1:
            both = " and ".join(f"{index + 1} ({self.names[index]!r})" for index in found[:2])
            raise DataError(
                f"{self.name}: the columns {both} could both be {what}. Name one by its number"
            )
        return found[0] if found else None

    def missing_error(self, what: str, advice: str = "") -> DataError:
        names = ", ".join(name for name in self.names[:40] if name)
        return DataError(f"{self.name} has no column {what}. It has {names}. {advice}".rstrip())
