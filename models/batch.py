"""Scenes as tensors. A is the number of agents, S of scenes, O of observed and T of future steps.

Agents are stored scene after scene, without padding. Fields by scene stay on the host, so slicing
a batch never waits for the device.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftlab.core.devices import to_device
from shiftlab.core.fields import Record, by_agent, by_scene, nested, shared
from shiftlab.envs.scenes import Ints, Scenes, offsets_of, rows_of
from shiftlab.models.ops.blocks import Blocks
from shiftlab.models.ops.neighbours import nearest

NEIGHBOURS = 6
NEW_DOMAIN = -1
"""The index of a domain that a model is adapted to."""

Fill = Callable[[Tensor], Tensor]
"""Fills a tensor with random numbers, as `Tensor.normal_` and `Tensor.uniform_` do."""
ShardRows = tuple[slice, int]
"""A shard's rows within the whole batch, and the number of rows of the whole batch."""


class Past(Record):
    """All that a model may see when it forecasts."""

    positions: Tensor = by_agent()
    """[A, O, 2], relative to the scene's centre at its last observed step."""
    features: Tensor = by_agent()
    """[A, O, C]"""
    neighbours: Tensor = by_agent()
    """[A, NEIGHBOURS]: how many rows away the nearest agents of the scene are; 0 for none."""
    sizes: Ints = by_scene()
    """[S]: agents in each scene."""
    origin: Tensor = by_agent()
    """[A, 2]: where that centre lies in the arena. It is zero unless the scenes are anchored."""
    measured: Tensor | None = by_agent()
    """[A, O, 2]: velocities per step, if the source measures them."""
    mask: Tensor = by_agent()
    """[A, O]: where each agent was seen, as it always was at the last step.

    Its other positions are interpolated, or continue its track backwards in a straight line.
    """
    kind: Tensor = by_agent()
    """[A]: indices into `kinds`."""
    precedents: Tensor | None = by_agent(default=None)
    """In half precision, if the site's earlier tracks are known. See `Scenes.precedents`."""
    kinds: tuple[str, ...] = shared(default=("",))
    """The kinds of agents in these scenes. "" is unknown."""
    shard_rows: tuple[ShardRows, ShardRows] | None = shared(default=None)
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
    def neighbour_rows(self) -> Tensor:
        """[A, NEIGHBOURS]: the rows of the nearest agents, or an agent's own for none."""
        return torch.arange(len(self.kind), device=self.kind.device)[:, None] + self.neighbours

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.sizes, self.positions.device)

    @cached_property
    def counts(self) -> Tensor:
        """[S, 1]: `sizes` on the device."""
        return self.from_host(self.sizes)[:, None]

    def kind_among(self, kinds: tuple[str, ...]) -> Tensor:
        """Return each agent's index [A] in `kinds`, such as `Shape.kinds`, or else `len(kinds)`."""
        indices = [kinds.index(name) if name in kinds else len(kinds) for name in self.kinds]
        return self.from_host(np.array(indices))[self.kind]

    def from_host(self, array: NDArray[np.generic]) -> Tensor:
        return to_device(array, self.positions.device)

    def agent_noise(self, *shape: int, fill: Fill = Tensor.normal_) -> Tensor:
        """Draw noise for each agent, which is the same however its batch is sharded.

        Args:
            shape: The shape of one agent's noise.
            fill: Its distribution, such as `Tensor.uniform_`. By default it is standard normal.

        Returns:
            [A, *shape]
        """
        rows, total = self.shard_rows[0] if self.shard_rows else (slice(None), len(self.positions))
        return fill(self.positions.new_empty(total, *shape))[rows]

    def scene_noise(self, *shape: int, fill: Fill = Tensor.normal_) -> Tensor:
        """Draw noise [S, *shape] for each scene. The arguments are those of `agent_noise`."""
        rows, total = self.shard_rows[1] if self.shard_rows else (slice(None), len(self.sizes))
        return fill(self.positions.new_empty(total, *shape))[rows]

    def scene_mean(self, values: Tensor) -> Tensor:
        """Average values [A, ...] over the agents of each scene, and return [S, ...]."""
        rows = values.reshape(len(values), -1)
        sums = rows.new_zeros(len(self.sizes), rows.shape[1]).index_add(0, self.scene, rows)
        return (sums / self.counts).view(-1, *values.shape[1:])

    def take(self, agents: Tensor | slice, scenes: Ints | slice) -> Self:
        """As in `Record`. A part of a shard is no longer a shard, and draws its own noise."""
        part = super().take(agents, scenes)
        return replace(part, shard_rows=None) if self.shard_rows else part


class Batch(Record):
    """Scenes with their futures, for training and scoring."""

    past: Past = nested()
    future: Tensor = by_agent()
    """[A, T, 2], in the coordinates of `past.positions`."""
    domain: Tensor = by_agent()
    """[A]: the index of each agent's domain."""
    measured: Tensor | None = by_agent()
    """[A, T, 2]: future velocities, if the source measures them."""
    mask: Tensor = by_agent()
    """[A, T]: where each agent was seen. Its other positions are filled in, and are no truth."""
    scored: Tensor = by_agent()
    """[A]: who has a whole window, as someone in each scene does. The others are context."""
    correction: Tensor | None = by_agent(default=None)
    """[A, T, 2]: see `Scenes.correction`."""

    @classmethod
    def of(cls, domains: Sequence[Scenes], device: torch.device | str = "cpu") -> Self:
        """Convert scenes to a batch.

        A field that is not computed here is copied from the field of `Scenes` with its name. Of a
        `timed` one, `Past` gets the observed steps, and `Batch` the future ones.

        Args:
            domains: The scenes of each domain, in the order of the domains' indices.
            device: Where to put the tensors.

        Raises:
            DataError: If the domains differ in horizon, channels, step or unit.
        """
        scenes = Scenes.concatenate(domains)
        sizes, before, after = scenes.sizes, slice(scenes.observe), slice(scenes.observe, None)
        # Centring in double precision keeps map coordinates exact to the millimetre.
        last = scenes.positions[:, scenes.observe - 1].astype(np.float64)
        totals = np.add.reduceat(last, offsets_of(sizes)[:-1])
        centre = np.repeat(totals / sizes[:, None], sizes, axis=0)
        positions = np.empty(scenes.positions.shape, np.float32)
        np.subtract(scenes.positions, centre[:, None], out=positions)
        mask = np.ones(positions.shape[:2], bool) if scenes.mask is None else scenes.mask
        scored = np.ones(scenes.agents, bool) if scenes.scored is None else scenes.scored
        scenes = replace(scenes, positions=positions, mask=mask, scored=scored)
        kinds, kind = ("", *scenes.kinds), np.zeros(scenes.agents, np.int64)
        if scenes.kind is not None:
            kind = np.searchsorted(kinds, scenes.kind)

        def tensor(array: NDArray[Any]) -> Tensor:
            dtype = torch.float32 if array.dtype == np.float64 else None
            return torch.tensor(array, dtype=dtype, device=device)

        def copied(name: str, steps: slice) -> Any:
            value, declaration = getattr(scenes, name), scenes.declared[name]
            if value is None or declaration["kind"] != "agent":
                return value
            return tensor(value[:, steps] if declaration["timed"] else value)

        def build(record: Any, steps: slice, **computed: Any) -> Any:
            others = record.declared.keys() - {*computed, "shard_rows"}
            return record(**computed, **{name: copied(name, steps) for name in others})

        neighbours = nearest(torch.from_numpy(last - centre), sizes, NEIGHBOURS).to(device)
        origin, measured = tensor(centre * scenes.anchored), copied("velocities", before)
        computed = {"neighbours": neighbours, "origin": origin, "measured": measured}
        past = build(Past, before, **computed, kind=tensor(kind), kinds=kinds)
        domain = tensor(np.repeat(np.arange(len(domains)), [part.agents for part in domains]))
        future, measured = copied("positions", after), copied("velocities", after)
        batch: Self = build(cls, after, past=past, future=future, domain=domain, measured=measured)
        return batch

    @cached_property
    def velocities(self) -> Tensor:
        """[A, T, 2]: the future's, as in `Past`."""
        if self.measured is not None:
            return self.measured
        return self.future.diff(dim=1, prepend=self.past.positions[:, -1:])

    @cached_property
    def whole(self) -> Self:
        """The scenes with only the agents that have a whole window."""
        if (batch := self.only(self.scored)) is self:
            return self
        past = batch.past
        neighbours = nearest(past.positions[:, -1], past.sizes, NEIGHBOURS)
        return replace(batch, past=replace(past, neighbours=neighbours))

    def only(self, agents: Tensor) -> Self:
        """Keep the flagged agents [A] and their scenes, for scoring. They lose their neighbours."""
        if agents.all():
            return self
        sizes = self.past.scene[agents].bincount(minlength=len(self)).cpu().numpy()
        batch = self.take(agents.nonzero()[:, 0], np.flatnonzero(sizes))
        past = replace(batch.past, sizes=sizes[sizes > 0], neighbours=0 * batch.past.neighbours)
        return replace(batch, past=past)

    def __len__(self) -> int:
        return len(self.past.sizes)

    def tensors(self) -> dict[str, Tensor]:
        """Return what a model reads, uncopied, by names such as `past.scene` or `batch.future`."""
        found = {"past.scene": self.past.scene}
        for prefix, record in (("past", self.past), ("batch", self)):
            arrays = record.values_of("agent", "scene") | {"velocities": record.velocities}
            found |= {f"{prefix}.{name}": torch.as_tensor(each) for name, each in arrays.items()}
        return found

    def select(self, chosen: Ints) -> Self:
        """Return a copy of the scenes with these indices, in this order."""
        return self.take(self.past.from_host(rows_of(self.past.sizes, chosen)), chosen)

    def split(self, scenes: int) -> Iterator[Self]:
        """Yield slices of at most this many scenes."""
        return self._slices(np.arange(0, len(self), scenes))

    def split_agents(self, agents: int) -> Iterator[Self]:
        """Yield slices of whole scenes with about this many agents."""
        _, firsts = np.unique(offsets_of(self.past.sizes)[:-1] // agents, return_index=True)
        return self._slices(firsts)

    def shard(self, first: int, end: int) -> Self:
        """Return the scenes `first:end`, which get the same noise as they would in this batch."""
        offsets = offsets_of(self.past.sizes)
        agents, scenes = slice(offsets[first], offsets[end]), slice(first, end)
        part, rows = self.take(agents, scenes), ((agents, len(self.future)), (scenes, len(self)))
        return replace(part, past=replace(part.past, shard_rows=rows))

    def shard_of(self, rank: int, world_size: int) -> tuple[Self, float]:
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

    def _slices(self, firsts: Ints) -> Iterator[Self]:
        offsets = offsets_of(self.past.sizes)
        for first, end in zip(firsts, [*firsts[1:], len(self)], strict=True):
            yield self.take(slice(offsets[first], offsets[end]), slice(first, end))
