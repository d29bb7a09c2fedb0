"""The agents of a stream that have been seen lately."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from shiftlab.envs.scenes import Ints, Names
from shiftlab.forecasting.frames import Id


class _Entry(NamedTuple):
    agent: Id
    track: int
    kind: str


class Roster:
    """Gives each agent a slot, which is used again after it has left, and a track number."""

    def __init__(self, entries: Sequence[Any] = (), tracks: int = 0) -> None:
        self._entries = {slot: _Entry(*entry) for slot, entry in entries}
        self._tracks = tracks

    def enter(self, agents: Sequence[Id], kinds: Sequence[str], in_use: Ints) -> Ints:
        """Return the agents' slots, and free all but those `in_use`. A first known kind stays."""
        self._entries = {slot: self._entries[slot] for slot in in_use.tolist()}
        slots = {entry.agent: slot for slot, entry in self._entries.items()}
        free = (slot for slot in count() if slot not in self._entries)
        for agent, kind in zip(agents, kinds, strict=True):
            if agent not in slots:
                slots[agent], self._tracks = next(free), self._tracks + 1
                self._entries[slots[agent]] = _Entry(agent, self._tracks, kind)
            elif kind and not (entry := self._entries[slots[agent]]).kind:
                self._entries[slots[agent]] = entry._replace(kind=kind)
        return np.array([slots[agent] for agent in agents], np.int64)

    def tracks(self, slots: Ints) -> Ints:
        return np.array([self._entries[slot].track for slot in slots.tolist()], np.int64)

    def kinds(self, slots: Ints) -> Names:
        return np.array([self._entries[slot].kind for slot in slots.tolist()], np.str_)

    def state(self) -> dict[str, Any]:
        """Return the arguments that make an equal roster, as values that JSON can hold."""
        return {"entries": list(self._entries.items()), "tracks": self._tracks}
