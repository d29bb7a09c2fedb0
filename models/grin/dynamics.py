"""The default GRIN's learned dynamics, which are the same at every step.

A state [A, 4, C] holds C copies of each agent's x, y and their changes per step, in mean step
lengths. The copies, which are draws or time steps, come last, so that operations are vectorised.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from shiftlab.models.layers.graph import Graph
from shiftlab.models.layers.mlp import linear_on_columns
from shiftlab.models.ops.fused import use_numba

SOFTENING = 1e-2
"""Added to squared lengths, so that agents on one spot have a finite effect on each other."""
MAX_STEPS = 16
"""On how many of a scene's observed steps the dynamics are evaluated."""
MIN_STEPS = 5
TOLERANCE = 0.5
"""An agent's response gets half its weight if its estimates from single steps vary this much."""
MIN_KERNEL_PAIRS = 8192
"""A forecast with fewer copies of edges is too quick to be worth loading numba."""


class PairDynamics(nn.Module):
    """How a step changes an agent's position and velocity, as a sum over its senders (Eq. 6).

    A network reads lengths and angles of the pair's offset and relative velocity, and weights those
    two vectors. So it is equivariant to rotations and reflections. One term acts on every pair. The
    other is multiplied by the pair's relation, and attracts where that is positive.
    """

    WIDTH = 32
    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(4, self.WIDTH), nn.Linear(self.WIDTH, self.WIDTH)
        self.out, self.skip = nn.Linear(self.WIDTH, 8), nn.Linear(4, 8, bias=False)
        for weights in (self.out.weight, self.out.bias, self.skip.weight):
            nn.init.zeros_(weights)
        self.register_buffer("basis", torch.tensor([[1, 0], [1, 0.5], [0, 1]]), persistent=False)

    def forward(self, graph: Graph, state: Tensor, relation: Tensor) -> Tensor:
        """Map a state and relations [E, C] to changes [A, 4, C] on top of a straight line."""
        forecasts = not (self.training or torch.is_grad_enabled())
        if forecasts and relation.numel() >= MIN_KERNEL_PAIRS and use_numba(relation.flatten()):
            return self._compiled(graph, state, relation)
        with torch.no_grad():  # gradients through near misses would explode
            relative = graph.add(-state, state).transpose(0, 1).reshape(2, -1)
            # The offset now and halfway through the step, and the relative velocity.
            vectors = (self.basis @ relative).view(3, 2, -1)
            squares = vectors.square().sum(1).add_(SOFTENING)
            _, middle, speed = squares
            closing = (vectors[1] * vectors[2]).sum(0).mul_((middle * speed).rsqrt_())
            directions = vectors[1:] * torch.add(middle, speed, alpha=0.25).rsqrt_()
            inputs = torch.cat([squares.log_().mul_(0.5).sub_(1), closing[None]])
        hidden = nn.functional.silu(linear_on_columns(self.first, inputs))
        hidden = nn.functional.silu(linear_on_columns(self.second, hidden))
        outputs = torch.addmm(linear_on_columns(self.out, hidden), self.skip.weight, inputs)
        size, unsigned, signed = outputs.split([1, 4, 3])
        signed = nn.functional.pad(signed, (0, 0, 1, 0), value=1.0)
        weights = torch.addcmul(unsigned, signed, relation.flatten())
        weights = weights * (2 * size - 4).clamp(max=3).exp()
        on_offset, on_velocity = weights.view(2, 2, 1, -1)
        acceleration, shift = torch.addcmul(on_offset * directions[0], on_velocity, directions[1])
        changes = torch.cat([torch.add(shift, acceleration, alpha=0.5), acceleration])
        return graph.sum(changes.view(4, *relation.shape).transpose(0, 1))

    def _compiled(self, graph: Graph, state: Tensor, relation: Tensor) -> Tensor:
        from shiftlab.models.kernels import run
        from shiftlab.models.kernels.dynamics import pair_changes

        layers = self.first, self.second, self.out
        first, second, out = (torch.column_stack([each.weight, each.bias]) for each in layers)
        weights = first, second, torch.column_stack([out, self.skip.weight])
        edges, changes = (graph.receiver, graph.sender), state.new_zeros(state.shape)
        run(pair_changes, state, relation, *edges, *weights, np.float32(SOFTENING), changes)
        return changes

    @torch.no_grad()
    def response(self, graph: Graph, states: Tensor, relation: Tensor) -> Tensor:
        """Return each agent's acceleration [A, 1] as a multiple of what relations [E, 1] predict.

        It is 1 unless the observed steps agree on another ratio. Then the agent is unlike those of
        training: neutral, say, or more strongly charged.
        """
        last = states.shape[2] - 2
        if last < MIN_STEPS:
            return torch.ones_like(states[:, 0, :1])
        steps = torch.linspace(1, last, min(last, MAX_STEPS), device=states.device).round().long()
        before, after = states[..., steps], states[..., steps + 1]
        expected = self(graph, before, relation.expand(-1, len(steps)))[:, 2:]
        ratios = ((after - before)[:, 2:] * expected).sum(1) / (expected.square().sum(1) + 1e-12)
        median = ratios.median(1, keepdim=True).values
        deviation = (ratios - median).abs().median(1, keepdim=True).values / TOLERANCE
        confidence = 1 / (1 + deviation.square() * MAX_STEPS / len(steps))
        return torch.clamp(1 + confidence * (median - 1), -9, 9)


class Arena(nn.Module):
    """The walls of anchored scenes: a convex polygon that starts as the training positions' hull.

    Training moves its sides, and learns how much of its motion an agent keeps in a rebound.
    """

    SIDES = 32
    normals: Tensor
    distances: Tensor

    def __init__(self) -> None:
        super().__init__()
        angles = torch.arange(self.SIDES) * math.tau / self.SIDES
        self.register_buffer("normals", torch.stack([angles.cos(), angles.sin()], dim=1))
        self.register_buffer("distances", torch.ones(self.SIDES))
        self.margins = nn.Parameter(torch.zeros(self.SIDES))
        self.rebound = nn.Parameter(torch.zeros(()))

    def fit(self, points: Tensor) -> None:
        """Take positions [N, 2]."""
        parts = [(part @ self.normals.T).amax(0) for part in points.split(10_000)]
        self.distances.copy_(torch.stack(parts).amax(0))

    def normalize(self, points: Tensor) -> Tensor:
        """Measure positions [A, 2] from the arena's middle, in halves of its longer side."""
        high, low = self.distances[:: self.SIDES // 4].view(2, 2)
        return torch.clamp((2 * points - high + low) / (high + low).max().clamp(min=1), -2, 2)

    def forward(self, state: Tensor) -> Tensor:
        """Reflect the agents that have crossed a side."""
        position, velocity = state.chunk(2, dim=1)
        beyond = position.mT @ self.normals.T - (self.distances + self.margins)
        depth, side = beyond.max(-1)
        normal = self.normals[side].mT
        outward = (velocity * normal).sum(1).clamp(min=0) * (depth > 0)
        # An agent that was already outside is not thrown back in.
        depth = torch.minimum(depth.clamp(min=0), outward)
        back = torch.stack([depth, outward], dim=1) * (1 + 3 * self.rebound)
        return torch.sub(state, (back[:, :, None] * normal[:, None]).flatten(1, 2))
