"""Scenes as tensors. A is the number of agents, S of scenes, O of observed and T of future steps.

Agents are stored scene after scene, without padding. Scene sizes stay on the host, so cutting a
batch never waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftlab.core.devices import to_device
from shiftlab.envs.scenes import Floats, Ints, Scenes, offsets_of, rows_of
from shiftlab.models.ops.blocks import Blocks
from shiftlab.models.ops.neighbours import nearest

NEIGHBOURS = 6
NEW_DOMAIN = -1
"""The index of a domain that a model is adapted to."""

Fill = Callable[[Tensor], Tensor]
"""Fills a tensor with random numbers, as `Tensor.normal_` and `Tensor.uniform_` do."""


@dataclass(frozen=True)
class Cut:
    """Where one worker's rows lie among those of the whole batch."""

    rows: slice
    total: int


@dataclass(frozen=True, eq=False)
class Past:
    """All that a model may see when it forecasts."""

    positions: Tensor
    """[A, O, 2], measured from the scene's centre at its last observed step."""
    features: Tensor
    """[A, O, C]"""
    neighbours: Tensor
    """[A, NEIGHBOURS]: how many rows away the nearest agents of the scene are; 0 for none."""
    sizes: Ints
    """[S]"""
    origin: Tensor
    """[A, 2]: where that centre lies in the arena. It is zero unless the scenes are anchored."""
    measured: Tensor | None
    """[A, O, 2]: velocities per step, if the source measures them."""
    cuts: tuple[Cut, Cut] | None = None
    """Of the agents and of the scenes, if this is a shard of a batch."""

    @cached_property
    def velocities(self) -> Tensor:
        """[A, O, 2]: as measured, or else the move into each step. The first repeats the second."""
        if self.measured is not None:
            return self.measured
        moves = self.positions.diff(dim=1)
        return torch.cat([moves[:, :1], moves], dim=1)

    @cached_property
    def scene(self) -> Tensor:
        """[A]: each agent's scene."""
        return self.from_host(np.repeat(np.arange(len(self.sizes)), self.sizes))

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.sizes, self.positions.device)

    @cached_property
    def _counts(self) -> Tensor:
        return self.from_host(self.sizes)

    def from_host(self, array: NDArray[np.generic]) -> Tensor:
        return to_device(array, self.positions.device)

    def agent_noise(self, *shape: int, fill: Fill = Tensor.normal_) -> Tensor:
        """Draw [A, *shape]. An agent gets the same numbers however its batch is sharded."""
        cut = self.cuts[0] if self.cuts else Cut(slice(None), len(self.positions))
        return fill(self.positions.new_empty(cut.total, *shape))[cut.rows]

    def scene_noise(self, *shape: int, fill: Fill = Tensor.normal_) -> Tensor:
        """Draw [S, *shape] in the same way."""
        cut = self.cuts[1] if self.cuts else Cut(slice(None), len(self.sizes))
        return fill(self.positions.new_empty(cut.total, *shape))[cut.rows]

    def take(self, rows: Tensor | slice, sizes: Ints) -> Past:
        """Return these rows, which must make up whole scenes of these sizes."""
        positions, features, origin = self.positions[rows], self.features[rows], self.origin[rows]
        measured = None if self.measured is None else self.measured[rows]
        return Past(positions, features, self.neighbours[rows], sizes, origin, measured)

    def clone(self) -> Past:
        """Return a copy that shares no memory with this one."""
        return replace(self, sizes=self.sizes.copy(), **_clones(self))

    def scene_mean(self, values: Tensor) -> Tensor:
        """Average [A, ...] over the agents of each scene, to [S, ...]."""
        rows = values.reshape(len(values), -1)
        sums = rows.new_zeros(len(self.sizes), rows.shape[1]).index_add(0, self.scene, rows)
        return (sums / self._counts[:, None]).view(-1, *values.shape[1:])


@dataclass(frozen=True, eq=False)
class Batch:
    """Scenes with their futures, for training and scoring."""

    past: Past
    future: Tensor
    """[A, T, 2], measured like `past.positions`."""
    domain: Tensor
    """[A]: the index of each agent's domain."""
    measured: Tensor | None
    """[A, T, 2]: future velocities, if the source measures them."""

    @classmethod
    def of(cls, domains: Sequence[Scenes], device: torch.device | str = "cpu") -> Batch:
        """Put the scenes of one or more domains on a device."""
        scenes = Scenes.concatenate(domains)
        sizes, observe = scenes.sizes, scenes.observe
        # Centring in double precision keeps map coordinates exact to the millimetre.
        here = scenes.positions[:, observe - 1].astype(np.float64)
        totals = np.add.reduceat(here, offsets_of(sizes)[:-1])
        centre = np.repeat(totals / sizes[:, None], sizes, axis=0)
        positions = np.empty(scenes.positions.shape, np.float32)
        np.subtract(scenes.positions, centre[:, None], out=positions)
        domain = np.repeat(np.arange(len(domains)), [part.agents for part in domains])

        def single(array: Floats) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        def halves(array: Floats) -> list[Tensor]:
            return [single(half) for half in np.split(array, [observe], axis=1)]

        seen, future = halves(positions)
        before, after = (None, None) if scenes.velocities is None else halves(scenes.velocities)
        neighbours = nearest(torch.from_numpy(here - centre), sizes, NEIGHBOURS).to(device)
        origin = single(centre * scenes.anchored)
        past = Past(seen, single(scenes.features), neighbours, sizes, origin, before)
        return cls(past, future, torch.tensor(domain, device=device), after)

    @cached_property
    def velocities(self) -> Tensor:
        """[A, T, 2]: the future's, as in `Past`."""
        if self.measured is not None:
            return self.measured
        return self.future.diff(dim=1, prepend=self.past.positions[:, -1:])

    def __len__(self) -> int:
        return len(self.past.sizes)

    def clone(self) -> Batch:
        return replace(self, past=self.past.clone(), **_clones(self))

    def select(self, chosen: Ints) -> Batch:
        """Copy the scenes with these indices, in this order."""
        sizes = self.past.sizes
        return self._take(self.past.from_host(rows_of(sizes, chosen)), sizes[chosen])

    def split(self, scenes: int) -> Iterator[Batch]:
        """Yield slices of at most this many scenes."""
        return self._slices(np.arange(0, len(self), scenes))

    def split_agents(self, agents: int) -> Iterator[Batch]:
        """Yield slices of whole scenes with about this many agents."""
        _, firsts = np.unique(offsets_of(self.past.sizes)[:-1] // agents, return_index=True)
        return self._slices(firsts)

    def shard(self, first: int, end: int) -> Batch:
        """Return a slice of the scenes that draws its noise as a part of this batch."""
        offsets = offsets_of(self.past.sizes)
        agents, scenes = slice(offsets[first], offsets[end]), slice(first, end)
        part = self._take(agents, self.past.sizes[scenes])
        cuts = Cut(agents, len(self.future)), Cut(scenes, len(self))
        return replace(part, past=replace(part.past, cuts=cuts))

    def shard_of(self, rank: int, world_size: int) -> tuple[Batch, float]:
        """Return one rank's scenes, and their share of all scenes. Ranks get equally many agents.

        A rank without scenes gets the first scene, with a share of zero. It thus draws the same
        random numbers as the others, and has gradients to add.
        """
        if world_size == 1:
            return self, 1.0
        offsets = offsets_of(self.past.sizes)
        middles = (offsets[:-1] + offsets[1:]) / (2 * offsets[-1])
        first, end = np.searchsorted(middles * world_size, [rank, rank + 1]).tolist()
        part = self.shard(first, end) if end > first else self.shard(0, 1)
        return part, (end - first) / len(self)

    def _slices(self, firsts: Ints) -> Iterator[Batch]:
        sizes, offsets = self.past.sizes, offsets_of(self.past.sizes)
        for first, end in zip(firsts, [*firsts[1:], len(self)], strict=True):
            yield self._take(slice(offsets[first], offsets[end]), sizes[first:end])

    def _take(self, rows: Tensor | slice, sizes: Ints) -> Batch:
        measured = None if self.measured is None else self.measured[rows]
        return Batch(self.past.take(rows, sizes), self.future[rows], self.domain[rows], measured)


def _clones(holder: Past | Batch) -> dict[str, Any]:
    values = {each.name: getattr(holder, each.name) for each in fields(holder)}
    return {name: value.clone() for name, value in values.items() if isinstance(value, Tensor)}
