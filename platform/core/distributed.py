"""Collectives for data-parallel training. Each rank holds all the data, and works on a shard."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from shiftlab.core.devices import to_device


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank in torch's default process group. A world size of 1 needs no group."""

    rank: int = 0
    world_size: int = 1

    def sum_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        """Sum the gradients in one all-reduce. `DistributedDataParallel` would take several.

        A parameter that no rank has used keeps no gradient, as it would in a single process.
        """
        if self.world_size == 1:
            return
        unused = np.array([p.grad is None for p in parameters])
        parts = [p.new_zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in parameters]
        flat = self.all_reduce(torch.cat([*parts, to_device(~unused, parts[0].device)]))
        *gradients, used_by = flat.split([*map(len, parts), len(parts)])
        if unused.any():  # only then the host has to wait
            unused = (used_by == 0).cpu().numpy()
        for parameter, gradient, is_unused in zip(parameters, gradients, unused, strict=True):
            parameter.grad = None if is_unused else gradient.view_as(parameter)

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum over all ranks, in place."""
        if self.world_size > 1:
            dist.all_reduce(values)
        return values

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with rank 0's."""
        for tensor in tensors if self.world_size > 1 else ():
            dist.broadcast(tensor, src=0)

    def broadcast_object[T](self, value: T) -> T:
        """Return rank 0's value."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def is_communication_error(self, error: Exception) -> bool:
        """Tell whether an error comes from the process group. Gloo's have no class of their own."""
        return self.world_size > 1 and (isinstance(error, dist.DistError) or "gloo/" in str(error))

    def all_gather[T](self, value: T) -> list[T]:
        """Return the value of every rank, in order."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values


SINGLE_PROCESS = DistributedContext()
