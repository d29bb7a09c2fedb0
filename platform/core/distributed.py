"""The processes that train one model together. Each holds all the data, and works on a shard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from shiftlab.core.devices import to_device

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    """This process's place in torch's default process group. A team of one needs no group."""

    rank: int = 0
    size: int = 1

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

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with the first member's."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, src=0)

    def broadcast_object(self, value: T) -> T:
        """Return the first member's value."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def is_communication_error(self, error: Exception) -> bool:
        """Tell whether an error comes from the process group. Gloo's have no class of their own."""
        return self.size > 1 and (isinstance(error, dist.DistError) or "gloo/" in str(error))

    def all_gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


SINGLE_PROCESS = DistributedContext()
