"""Scenes as NumPy arrays, which is the form that every source yields."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shiftlab.core.errors import DataError
from shiftlab.core.fields import Record, by_agent, by_scene, shared

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Names = NDArray[np.str_]
PRECEDENT_VECTORS, PRECEDENT_SCALARS = 7, 4


def as_complex(points: Floats) -> NDArray[np.complex128]:
    """View points [..., 2] as complex numbers [...], in double precision."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0]


def offsets_of(sizes: Ints) -> Ints:
    """Return the first row of each scene, and one past the last row."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def members_of(sizes: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes, laid end to end, return each member's group and its index in it.

    >>> [each.tolist() for each in members_of(np.array([2, 0, 3]))]
    [[0, 0, 2, 2, 2], [0, 1, 0, 1, 2]]
    """
    group = np.repeat(np.arange(len(sizes)), sizes)
    return group, np.arange(len(group)) - offsets_of(sizes)[group]


def rows_of(sizes: Ints, chosen: Ints) -> Ints:
    """Return the rows of the agents of the chosen scenes, scene by scene.

    >>> rows_of(np.array([2, 1, 3]), np.array([2, 0])).tolist()
    [3, 4, 5, 0, 1]
    """
    before, after = offsets_of(sizes)[chosen], offsets_of(sizes[chosen])
    return np.arange(after[-1]) + np.repeat(before - after[:-1], sizes[chosen])


def kinds_in(kind: Names | None) -> tuple[str, ...]:
    """Return the known kinds among those of some agents, in alphabetical order."""
    return () if kind is None else tuple(sorted(set(kind.tolist()) - {""}))


class Scenes(Record):
    """S windows of equal length that hold A agents in all, stored scene after scene.

    To add a field, declare it last and with the default None, so that stored hashes stay valid.
    Models see it once `Past` declares a field of the same name.
    """

    positions: Floats = by_agent(timed=True)
    """[A, observe + predict, 2]"""
    features: Floats = by_agent()
    """[A, observe, C]: one channel for each name in `channels`."""
    sizes: Ints = by_scene()
    """[S]: agents in each scene."""
    recording: Names = by_scene(hashed=False)
    """[S]: the recording that each scene comes from."""
    start: Ints = by_scene(hashed=False)
    """[S]: each scene's first step within its recording."""
    channels: tuple[str, ...] = shared(default=())
    step: float = shared(default=0.4)
    """Seconds between two positions."""
    unit: str = shared(default="m")
    anchored: bool = shared(default=False)
    """Whether all scenes share one arena, such as a court, so that absolute positions matter."""
    velocities: Floats | None = by_agent(default=None, timed=True)
    """[A, observe + predict, 2], in units per step, if the source measures them."""
    charges: Ints | None = by_agent(default=None, hashed=False)
    """[A]: agents attract where their product is negative. For analysis; no model sees them."""
    kind: Names | None = by_agent(default=None)
    """[A]: such as `pedestrian` or `car`, or "" if it is unknown."""
    mask: Flags | None = by_agent(default=None, timed=True)
    """[A, observe + predict]: where each agent was seen. Its other positions are filled in."""
    scored: Flags | None = by_agent(default=None)
    """[A]: who has a whole window, as someone in each scene does. The others are context."""
    timeline: NDArray[np.object_] | None = by_scene(default=None, hashed=False)
    """[S]: the `Timeline` that each scene was cut from, if it can be replayed."""
    moment: Ints | None = by_scene(default=None, hashed=False)
    """[S]: the frame there of each scene's last observed step."""
    track: Ints | None = by_agent(default=None, hashed=False)
    """[A]: each agent's index there."""
    precedents: Floats | None = by_agent(default=None, hashed=False)
    """[A, N, 18] in half precision: the site's earlier windows that resemble each agent's past.

    Each has seven vectors, in units of `Shape.pace`: its offset from the agent, its last move, its
    mean observed move, and its mean move over one to four quarters of its future. Then come its
    recency, whether its track ended early, whether it is of another kind, and the share of its
    future that has been seen. A missing precedent is all zeros.
    """
    correction: Floats | None = by_agent(default=None, hashed=False)
    """[A, predict, 2]: what a model that was adapted to the site adds to each of its forecasts."""

    @classmethod
    def episodes(cls, positions: Floats, sizes: Ints, observe: int, name: str) -> Self:
        """Wrap scenes that do not overlap in time, such as separate simulations."""
        return cls(
            positions=positions,
            features=np.zeros((len(positions), observe, 0)),
            sizes=sizes,
            recording=np.full(len(sizes), name),
            start=np.arange(len(sizes)) * positions.shape[1],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join scenes that agree in horizon, channels, step and unit."""
        if any(part.kind is not None for part in parts):
            parts = [p if p.kind is not None else p.of_kind("") for p in parts]
        if any(part.timeline is None for part in parts):
            parts = [replace(part, timeline=None, moment=None, track=None) for part in parts]
        if len({part._layout() for part in parts}) != 1:
            raise DataError("Scenes that differ in horizon, channels, step or unit cannot be mixed")
        return parts[0] if len(parts) == 1 else cls.join(parts)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def agents(self) -> int:
        return len(self.positions)

    @property
    def observe(self) -> int:
        return int(self.features.shape[1])

    @property
    def predict(self) -> int:
        return int(self.positions.shape[1]) - self.observe

    @property
    def scored_agents(self) -> int:
        return self.agents if self.scored is None else int(self.scored.sum())

    @property
    def scored_sizes(self) -> Ints:
        """[S]: the scored agents in each scene."""
        if self.scored is None:
            return self.sizes
        return np.diff(offsets_of(self.scored.astype(np.int64))[offsets_of(self.sizes)])

    @property
    def kinds(self) -> tuple[str, ...]:
        """The known kinds of agents, in alphabetical order."""
        return kinds_in(self.kind)

    @property
    def kind_or_unknown(self) -> Names:
        """[A]: `kind`, with "" for everyone if there is none."""
        return np.full(self.agents, "") if self.kind is None else self.kind

    def of_kind(self, kind: str) -> Self:
        """Give every agent this kind."""
        return replace(self, kind=np.full(self.agents, kind))

    def whole(self) -> Self:
        """Return the scenes with only the agents that have a whole window, and no mask."""
        if self.scored is None:
            return self
        scored = replace(self, mask=None, scored=None).take(self.scored, slice(None))
        return replace(scored, sizes=self.scored_sizes)

    def select(self, chosen: Ints) -> Self:
        """Return the scenes with these indices, in this order."""
        return self.take(rows_of(self.sizes, chosen), chosen)

    def subsample(self, agents: int) -> Self:
        """Return evenly spaced scenes that hold at most about this many scored agents."""
        if self.scored_agents <= agents:
            return self
        count = max(1, len(self) * agents // self.scored_agents)
        return self.select(np.arange(count) * len(self) // count)

    def with_channel(self, name: str, values: Floats) -> Self:
        """Add a feature channel with values [A, observe]."""
        if name in self.channels:
            raise DataError(f"The scenes already have a feature channel named {name!r}")
        features = np.concatenate([self.features, values[..., None]], axis=-1)
        return replace(self, features=features, channels=(*self.channels, name))

    def overlaps(self, other: Self) -> Flags:
        """Tell for each scene whether it shares a step of its recording with one of `other`."""
        length = self.observe + self.predict
        _, recording = np.unique(np.append(self.recording, other.recording), return_inverse=True)
        start = np.append(self.start, other.start)
        time = start + recording * (np.ptp(start) + length)  # recordings laid end to end
        ours, theirs = time[: len(self)], np.sort(time[len(self) :])
        first, end = np.searchsorted(theirs, [ours - length + 1, ours + length])
        return np.asarray(end > first)

    def digest(self) -> str:
        """Return a SHA-256 of everything that a model can see."""
        single = replace(self, features=self.features.astype(np.float32, copy=False))
        return single.sha256(repr((self.channels, self.observe, self.step)).encode())

    def _layout(self) -> tuple[object, ...]:
        """Return what must be equal for scenes to be concatenated."""
        shapes = [(name, rows.shape[1:]) for name, rows in self.values_of("agent", "scene").items()]
        return *shapes, *self.values_of("shared").items()
