"""The default GRIN's two encoders: of what an agent intends, and of how agents relate.

States are [A, 4, O], as in `dynamics`, with one copy for each observed step.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftlab.models.forecaster import Shape
from shiftlab.models.grin.dynamics import SOFTENING
from shiftlab.models.layers.agent_frame import EDGE_WIDTH, View, describe_edges
from shiftlab.models.layers.graph import Graph
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.ops.blocks import take


@dataclass(frozen=True)
class Axes:
    """Turns vectors of the real scene, in mean step lengths, into those of a view and back.

    Augmentation mirrors and scales only the view. The law of motion always sees the real scene.
    """

    axis: Tensor
    """[A, 1], complex: the first axis of each agent's frame."""
    stretch: Tensor
    """[A, 1, 2]"""

    @property
    def length(self) -> Tensor:
        """[A, 1]: how long each frame's unit is in the real scene."""
        return self.axis.abs() / self.stretch[..., 0]

    def enter(self, vectors: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Map [N, M, 2] to complex [N, M], in the frames of the agents at `rows`."""
        stretched = torch.view_as_complex((vectors * self.stretch[rows]).contiguous())
        return stretched * self.axis.reciprocal()[rows]

    def leave(self, vectors: Tensor) -> Tensor:
        """Map [A, M, 2] in the agents' frames to [A, M, 2] in the scene."""
        units = torch.view_as_real(torch.cat([self.axis, self.axis * 1j], dim=1))
        return vectors @ (units / self.stretch)


class IntentionEncoder(nn.Module):
    """Sums up an agent's latest moves, its feature channels, its place and its neighbours."""

    RECENT = 10
    ROUNDS = 2

    def __init__(self, shape: Shape, features: int, hidden: int) -> None:
        super().__init__()
        self.recent = min(shape.observe, self.RECENT)
        self.own = mlp(4 * self.recent - 4 + features + 10 * shape.anchored, hidden, hidden)
        self.rounds = nn.ModuleList(Listening(hidden, EDGE_WIDTH + 2) for _ in range(self.ROUNDS))
        self.norm = nn.LayerNorm(hidden)

    def forward(
        self, graph: Graph, view: View, axes: Axes, states: Tensor, place: Tensor | None
    ) -> Tensor:
        """Return [A, hidden]. In an arena, `place` [A, 2] says where each agent is."""
        here, velocity = states[..., -1].chunk(2, dim=1)
        moves = view.moves[:, 1 - self.recent :]
        own = [moves, (8 * moves.diff(dim=1)).asinh(), view.stable, view.shifting]
        own.append(torch.view_as_real(axes.enter(velocity[:, None])))
        if place is not None:
            heading = axes.axis.sgn()
            turned = torch.cat([2 * axes.enter(place[:, None]) * axes.length, heading**2], dim=1)
            own += [torch.view_as_real(turned), 2 * place.abs(), place / 2]
            own += [axes.length.log(), axes.stretch[..., 1].sign()]

        backs = min(3, self.recent - 1), self.recent - 1
        drifts = [(here - states[:, :2, -1 - back]) / back for back in backs]
        motion = torch.stack([here, velocity, *drifts], dim=1)
        edges = describe_edges(axes.enter(graph.add(-motion, motion), graph.receiver))

        agents = self.own(torch.cat([part.flatten(1) for part in own], dim=1))
        for listening in self.rounds:
            agents = listening(graph, agents, edges)
        summary: Tensor = self.norm(agents)
        return summary


class Listening(nn.Module):
    """One round of attention over an agent's senders, by what they are and where they are."""

    HEADS = 4

    def __init__(self, hidden: int, edges: int) -> None:
        super().__init__()
        self.width = hidden // 2 // self.HEADS * self.HEADS
        self.norm = nn.LayerNorm(hidden)
        self.ends, self.edge = nn.Linear(hidden, 2 * self.width), nn.Linear(edges, self.width)
        self.message = nn.Linear(self.width, self.HEADS + self.width)
        self.out = mlp(hidden + self.width, hidden, hidden)

    def forward(self, graph: Graph, agents: Tensor, edges: Tensor) -> Tensor:
        own = self.norm(agents)
        pairs = nn.functional.silu(graph.add(*self.ends(own).chunk(2, dim=1)) + self.edge(edges))
        scores, values = self.message(pairs).split([self.HEADS, self.width], dim=1)
        heard = graph.sum(values.unflatten(1, (self.HEADS, -1)) * graph.softmax(scores)[..., None])
        update: Tensor = self.out(torch.cat([own, heard.flatten(1)], dim=1))
        return agents + update


class RelationEncoder(nn.Module):
    """Finds the mean of z_G from how each pair has moved.

    Each observed step is evidence for the pair's affinity, a signed number. A few rounds of power
    iteration then give each agent a vector, such that products of the vectors agree with all
    affinities at once. So a pair that never met gets its relation from the pairs that did.
    """

    WIDTH = 16
    ROUNDS = 4
    signs: Tensor

    def __init__(self, hidden: int, dim: int) -> None:
        super().__init__()
        self.step, self.gate = nn.Linear(8, self.WIDTH), nn.Linear(8, self.WIDTH)
        self.affinity = mlp(self.WIDTH, 2 * self.WIDTH, 1)
        self.start = nn.Linear(hidden, dim)
        # In half of the dimensions opposites attract, and in the others like agents do.
        self.register_buffer("signs", torch.arange(dim) % 2 * 2.0 - 1, persistent=False)

    def forward(self, graph: Graph, states: Tensor, summary: Tensor) -> Tensor:
        """Return [A, dim], inside the unit ball. Each agent's `summary` breaks ties."""
        steps = _describe_steps(graph, states)
        evidence = (self.step(steps) * self.gate(steps).sigmoid()).mean(1)
        affinity = self.affinity(evidence) + evidence[:, :1]
        z: Tensor = self.start(summary)
        for _ in range(self.ROUNDS):
            z = z + self.signs * graph.sum(affinity * take(z, graph.sender))
            z = z * (1 + z.square().sum(1, keepdim=True)).rsqrt()
        return z


@torch.no_grad()
def _describe_steps(graph: Graph, states: Tensor) -> Tensor:
    """Return [E, O - 1, 8]: how both ends swerved, and how near the other was, also among all."""
    x, y, u, v = graph.add(-states, states)[..., :-1].unbind(1)
    squared = x * x + y * y + SOFTENING
    x, y = (50 * squared.rsqrt() * each for each in (x, y))
    turns, crowding = states[:, 2:].diff(dim=2), graph.sum(squared.reciprocal()) + 1e-9
    swerves, lengths = [], [squared / 64, u * u + v * v + SOFTENING]
    for end, sign in ((graph.receiver, 1), (graph.sender, -1)):
        du, dv = take(turns, end).unbind(1)
        swerves += [sign * (x * du + y * dv), (x * dv - y * du).abs()]
        lengths.append((squared * take(crowding, end)).sqrt())
    swerve = torch.stack(swerves)
    logs = torch.cat([swerve.abs().log1p_().copysign_(swerve), torch.stack(lengths).log_()])
    return logs.div_(2).permute(1, 2, 0).contiguous()
