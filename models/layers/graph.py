"""Message passing among the agents of each scene. An edge runs from a sender to a receiver.

`connect` picks the backend: DGL's operators for large ragged or sparse graphs on a CPU, and dense
torch for small ones, scenes of one size, other devices and installs without DGL. Values are
[A, ...] on agents and [E, ...] on edges, which are ordered by receiver.
"""

import os
from abc import ABC, abstractmethod
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shiftlab.core.devices import to_device
from shiftlab.envs.scenes import Ints, members_of, offsets_of
from shiftlab.models.batch import Past
from shiftlab.models.forecaster import Relations
from shiftlab.models.layers.mlp import ReluMlp
from shiftlab.models.ops.blocks import gather_rows
from shiftlab.models.ops.neighbours import nearest

MIN_DGL_SLOTS = 2000
"""With fewer padded edges, a call to DGL costs more than it saves."""


def connect(past: Past, neighbours: int | None = None) -> Graph:
    """Give each agent an edge from every other agent of its scene, or from the nearest few."""
    sizes = past.sizes
    others = np.repeat(sizes - 1, sizes)
    sparse = neighbours is not None and others.max() > neighbours
    degrees = np.minimum(others, neighbours) if neighbours else others
    receiver, slot = members_of(degrees)
    rows = np.repeat(offsets_of(sizes)[:-1], sizes)[receiver] + slot
    sender = past.from_host(rows + (rows >= receiver))
    if neighbours and sparse:  # a small scene keeps its order, whatever else is in the batch
        offsets = nearest(past.positions[:, -1].detach(), sizes, neighbours).flatten()
        near = past.from_host(receiver) + offsets[past.from_host(receiver * neighbours + slot)]
        sender = near.where(past.from_host(others[receiver] > neighbours), sender)
    uneven = sparse or sizes.min() < sizes.max()
    pays = uneven and sender.is_cpu and len(degrees) * degrees.max() >= MIN_DGL_SLOTS
    return (DglGraph if pays and _dgl() else DenseGraph)(degrees, sender)


class Graph(ABC):
    """Directed edges between agents, and the operations that pass messages along them."""

    receiver: Tensor
    """[E]"""
    sender: Tensor
    """[E]"""

    def __init__(self, degrees: Ints, sender: Tensor) -> None:
        """Take each agent's in-degree [A], and the rows of the senders, ordered by receiver."""
        self._degrees, self._senders = degrees, sender
        self.inverse_degree = 1 / self._tensor(degrees).clamp(min=1)
        """[A]: one over the number of an agent's senders."""

    @abstractmethod
    def sum(self, values: Tensor) -> Tensor:
        """Add up [E, ...] over the edges of each receiver, to [A, ...]."""

    @abstractmethod
    def max(self, values: Tensor) -> Tensor:
        """Take the largest of [E, ...] over the edges of each receiver. Without any, it is zero."""

    @abstractmethod
    def softmax(self, scores: Tensor) -> Tensor:
        """Turn [E, ...] into weights that sum to one over the edges of each receiver."""

    @abstractmethod
    def add(self, at_receiver: Tensor, at_sender: Tensor) -> Tensor:
        """Return `at_receiver[receiver] + at_sender[sender]`."""

    @cached_property
    def slot(self) -> Tensor:
        """[E]: the index of each edge among those of its receiver."""
        edges = torch.arange(len(self.receiver), device=self.receiver.device)
        return edges - torch.searchsorted(self.receiver, self.receiver)

    def endpoints(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values of each edge's receiver, and of its sender."""
        return gather_rows(values, self.receiver), gather_rows(values, self.sender)

    def chunks(self, copies: int, max_edges: int = 8192, min_copies: int = 1) -> list[int]:
        """Split copies of the graph into chunks that stay in a CPU's cache. Return their sizes."""
        size = max(min_copies, max_edges // len(self.receiver)) if self.receiver.is_cpu else copies
        return [min(size, copies - done) for done in range(0, copies, size)]

    def dot(self, at_receiver: Tensor, at_sender: Tensor) -> Tensor:
        """Return the dot product of the two ends of each edge, along the last axis."""
        products = gather_rows(at_receiver, self.receiver) * gather_rows(at_sender, self.sender)
        return products.sum(-1)

    def weighted_sum(self, weights: Tensor, messages: Tensor) -> Tensor:
        """Sum messages [E, W] under each head's weights [E, heads], to [A, heads, W]."""
        return self.sum(weights[..., None] * messages[:, None])

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) * self.inverse_degree.view(-1, *[1] * (values.dim() - 1))

    def repeat(self, copies: int) -> Graph:
        """Return the graph of this many copies of all scenes, one after another."""
        firsts = len(self._degrees) * torch.arange(copies, device=self._senders.device)
        senders = (firsts[:, None] + self._senders).flatten()
        return type(self)(np.tile(self._degrees, copies), senders)

    def relations(self, weights: Tensor, **meaning: Any) -> Relations:
        """Return the edges, without padding, with their weights [E, heads]."""
        real = self.receiver != self.sender
        return Relations(self.receiver[real], self.sender[real], weights[real], **meaning)

    def _tensor(self, array: Ints) -> Tensor:
        return to_device(array, self._senders.device)


class DenseGraph(Graph):
    """Every receiver has equally many slots. Unused ones hold a self-loop that is masked out."""

    def __init__(self, degrees: Ints, sender: Tensor) -> None:
        super().__init__(degrees, sender)
        self._shape = agents, slots = len(degrees), max(int(degrees.max()), 1)
        self.receiver = self._tensor(np.repeat(np.arange(agents), slots))
        self.sender, self._padding = sender, None
        if degrees.min() < slots:
            receiver, slot = members_of(degrees)
            used = self._tensor(receiver * slots + slot)
            self.sender = self.receiver.index_copy(0, used, sender)
            self._padding = self.sender == self.receiver

    def sum(self, values: Tensor) -> Tensor:
        return self._by_receiver(values, 0).sum(1)

    def max(self, values: Tensor) -> Tensor:
        largest = self._by_receiver(values, -torch.inf).max(1).values
        return largest if self._padding is None else largest.masked_fill(largest == -torch.inf, 0)

    def softmax(self, scores: Tensor) -> Tensor:
        return self._by_receiver(scores, -1e30).softmax(1).flatten(0, 1)

    def add(self, at_receiver: Tensor, at_sender: Tensor) -> Tensor:
        sent = torch.unflatten(gather_rows(at_sender, self.sender), 0, self._shape)
        return (sent + at_receiver[:, None]).flatten(0, 1)

    def weighted_sum(self, weights: Tensor, messages: Tensor) -> Tensor:
        return self._by_receiver(weights, 0).mT @ torch.unflatten(messages, 0, self._shape)

    def _by_receiver(self, values: Tensor, fill: float) -> Tensor:
        if self._padding is not None:
            values = values.masked_fill(self._padding.view(-1, *[1] * (values.dim() - 1)), fill)
        return torch.unflatten(values, 0, self._shape)


class DglGraph(Graph):
    """Only the real edges, on DGL's built-in operators."""

    def __init__(self, degrees: Ints, sender: Tensor) -> None:
        super().__init__(degrees, sender)
        self.receiver, self.sender = self._tensor(members_of(degrees)[0]), sender

    @cached_property
    def _graph(self) -> Any:
        return _dgl().graph((self.sender, self.receiver), num_nodes=len(self._degrees))

    def sum(self, values: Tensor) -> Tensor:
        return self._apply("copy_e_sum", values)

    def max(self, values: Tensor) -> Tensor:
        # Unmasked, DGL hands an isolated agent's gradient to the first edge.
        isolated = self._tensor(self._degrees).view(-1, *[1] * (values.dim() - 1)) == 0
        return self._apply("copy_e_max", values).masked_fill(isolated, 0)

    def softmax(self, scores: Tensor) -> Tensor:
        return self._apply("edge_softmax", scores)

    def add(self, at_receiver: Tensor, at_sender: Tensor) -> Tensor:
        return self._apply("v_add_u", at_receiver, at_sender)

    def dot(self, at_receiver: Tensor, at_sender: Tensor) -> Tensor:
        return self._apply("v_dot_u", at_receiver, at_sender)[..., 0]

    def _apply(self, operator: str, *values: Tensor) -> Tensor:
        function = getattr(_dgl().ops, operator)
        result: Tensor = function(self._graph, *(each.contiguous() for each in values))
        return result


class EdgeUpdate(nn.Module):
    """Updates edge values [E, ..., width] by one round of edge-to-node and node-to-edge passing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.agents = nn.Sequential(ReluMlp(width, width), nn.Linear(width, 2 * width))
        self.edges = ReluMlp(width, width)

    def forward(self, graph: Graph, values: Tensor) -> Tensor:
        ends = self.agents(graph.mean(values)).chunk(2, dim=-1)
        updated: Tensor = self.edges(graph.add(*ends).add_(values).relu_())
        return updated


@cache
def _dgl() -> Any:
    """Return DGL, or None if it fails to import. Without DGLBACKEND, it writes to ~/.dgl."""
    os.environ.setdefault("DGLBACKEND", "pytorch")
    try:
        import dgl
        import dgl.ops
    except Exception, SystemExit:  # a build for another torch fails in many ways
        return None
    return dgl
