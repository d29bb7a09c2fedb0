"""The processes that train one model together. Each holds all the data, and works on a shard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from shiftlab.envs.scenes import offsets_of
from shiftlab.models.batch import Batch
from shiftlab.models.blocks import to_device

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """This process's place in torch's default process group. A team of one needs no group."""

    rank: int = 0
    size: int = 1

    def shard(self, batch: Batch) -> tuple[Batch, float]:
        """Return this member's scenes, and their share of all scenes. Agents are dealt evenly.

        A member that is left without any gets a stand-in with no share. It thus draws the same
        random numbers as the others, and has gradients to add.
        """
        if self.size == 1:
            return batch, 1.0
        offsets = offsets_of(batch.past.sizes)
        middles = (offsets[:-1] + offsets[1:]) / (2 * offsets[-1])
        first, end = np.searchsorted(middles * self.size, [self.rank, self.rank + 1]).tolist()
        part = batch.shard(first, end) if end > first else batch.shard(0, 1)
        return part, (end - first) / len(batch)

    def shards(self, batch: Batch, pieces: int) -> list[tuple[Batch, float]]:
        """Return this member's scenes in at most so many pieces, each as `shard` would."""
        pieces = min(pieces, len(batch))
        ranks = range(self.rank * pieces, (self.rank + 1) * pieces)
        found = [Team(rank, self.size * pieces).shard(batch) for rank in ranks]
        return [(part, share) for part, share in found if share] or found[:1]

    def sum_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        """Add up the gradients in one exchange. `DistributedDataParallel` would take several.

        A parameter that no member has used stays without one, as it would in a single process.
        """
        if self.size == 1:
            return
        unused = np.array([p.grad is None for p in parameters])
        parts = [p.new_zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in parameters]
        flat = self.sum(torch.cat([*parts, to_device(~unused, parts[0].device)]))
        *gradients, users = flat.split([*map(len, parts), len(parts)])
        if unused.any():  # only then the host has to wait
            unused = (users == 0).cpu().numpy()
        for parameter, gradient, nobodys in zip(parameters, gradients, unused, strict=True):
            parameter.grad = None if nobodys else gradient.view_as(parameter)

    def sum(self, values: Tensor) -> Tensor:
        """Add up over the team, in place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with the first member's."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, src=0)

    def leaders(self, value: T) -> T:
        """Return the first member's value."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def lost_a_member(self, error: Exception) -> bool:
        """Tell whether an error comes from the process group. Gloo's have no class of their own."""
        return self.size > 1 and (isinstance(error, dist.DistError) or "gloo/" in str(error))

    def everyones(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


ALONE = Team()
