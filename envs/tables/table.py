"""The one form that every format yields: named columns, which are fetched when they are needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from shiftlab.envs.errors import DataError

Column = Any
"""An Arrow array, whole or in chunks."""

_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")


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
        return self.only(found, name)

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


@lru_cache(1024)
def plain(name: str) -> str:
    """Return a column's name without its letter case, its punctuation and its unit.

    >>> plain("Frame ID"), plain("pos_x [m]")
    ('frameid', 'posx')
    """
    return re.sub(r"[\W_]", "", _BRACKETS.sub("", name).casefold()) or name


def unit_in(name: str) -> str:
    """Return what a column's name has in brackets, or else after its last underscore.

    >>> unit_in("x (ft)"), unit_in("timestamp_ms"), unit_in("x")
    ('ft', 'ms', '')
    """
    found = _BRACKETS.search(name) or re.search(r"[_ ]([a-z]+)$", name, re.I)
    return found[1].strip().lower() if found else ""
