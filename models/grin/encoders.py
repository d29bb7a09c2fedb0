"""The default GRIN's two encoders: of what an agent intends, and of how agents relate.

States are [A, 4, O], as in `dynamics`, with one copy for each observed step.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftlab.models.forecaster import Shape
from shiftlab.models.grin.dynamics import SOFTENING
from shiftlab.models.layers.agent_frame import EDGE_WIDTH, View, edge_features
from shiftlab.models.layers.graph import Graph
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.layers.precedents import PrecedentEncoder
from shiftlab.models.layers.traits import TraitEmbedding
from shiftlab.models.ops.blocks import gather_rows


@dataclass(frozen=True)
class VectorFrame:
    """Maps vectors of the scene, in mean step lengths, to the agents' frames and back.

    Augmentation mirrors and scales only the view. The dynamics work on the unaugmented scene.
    """

    axis: Tensor
    """[A, 1], complex: the first axis of each agent's frame."""
    stretch: Tensor
    """[A, 1, 2]"""

    @property
    def length(self) -> Tensor:
        """[A, 1]: how long each frame's unit is in the unaugmented scene."""
        return self.axis.abs() / self.stretch[..., 0]

    def to_local(self, vectors: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Map [N, M, 2] to complex [N, M], in the frames of the agents at `rows`."""
        stretched = torch.view_as_complex((vectors * self.stretch[rows]).contiguous())
        return stretched * self.axis.reciprocal()[rows]

    def to_scene(self, vectors: Tensor) -> Tensor:
        """Map [A, M, 2] in the agents' frames to [A, M, 2] in the scene."""
        units = torch.view_as_real(torch.cat([self.axis, self.axis * 1j], dim=1))
        return vectors @ (units / self.stretch)


class IntentionEncoder(nn.Module):
    """Encodes an agent's latest moves, traits, channels, position, precedents and neighbours."""

    RECENT = 10
    ROUNDS = 2

    def __init__(self, shape: Shape, features: int, hidden: int, precedents: bool) -> None:
        super().__init__()
        self.recent = min(shape.observe, self.RECENT)
        self.own = mlp(4 * self.recent - 4 + features + 10 * shape.anchored, hidden, hidden)
        self.rounds = nn.ModuleList(AttentionBlock(hidden) for _ in range(self.ROUNDS))
        self.norm = nn.LayerNorm(hidden)
        self.traits = TraitEmbedding(shape, hidden)
        self.site = PrecedentEncoder(hidden) if precedents else None

    def forward(
        self, graph: Graph, view: View, frame: VectorFrame, states: Tensor, position: Tensor | None
    ) -> Tensor:
        """Return [A, hidden]. In an arena, `position` [A, 2] says where each agent is."""
        last, velocity = states[..., -1].chunk(2, dim=1)
        moves = view.moves[:, 1 - self.recent :]
        own = [moves, (8 * moves.diff(dim=1)).asinh(), view.stable, view.shifting]
        own.append(torch.view_as_real(frame.to_local(velocity[:, None])))
        if position is not None:
            heading = frame.axis.sgn()
            local = torch.cat([2 * frame.to_local(position[:, None]) * frame.length, heading**2], 1)
            own += [torch.view_as_real(local), 2 * position.abs(), position / 2]
            own += [frame.length.log(), frame.stretch[..., 1].sign()]

        lags = min(3, self.recent - 1), self.recent - 1
        drifts = [(last - states[:, :2, -1 - lag]) / lag for lag in lags]
        motion = torch.stack([last, velocity, *drifts], dim=1)
        edges = edge_features(frame.to_local(graph.add(-motion, motion), graph.receiver))

        agents = self.own(torch.cat([part.flatten(1) for part in own], dim=1))
        if traits := self.traits(view.traits):
            agents = agents + traits[0]
        if self.site is not None and view.precedents is not None:
            agents = agents + self.site(view.precedents, agents)
        for block in self.rounds:
            agents = block(graph, agents, edges)
        summary: Tensor = self.norm(agents)
        return summary


class AttentionBlock(nn.Module):
    """One round of attention over an agent's senders, from their states and the edges' features."""

    HEADS = 4

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.width = hidden // 2 // self.HEADS * self.HEADS
        self.norm = nn.LayerNorm(hidden)
        self.ends = nn.Linear(hidden, 2 * self.width)
        self.edge = nn.Linear(EDGE_WIDTH + 2, self.width)
        self.message = nn.Linear(self.width, self.HEADS + self.width)
        self.out = mlp(hidden + self.width, hidden, hidden)

    def forward(self, graph: Graph, agents: Tensor, edges: Tensor) -> Tensor:
        own = self.norm(agents)
        pairs = nn.functional.silu(graph.add(*self.ends(own).chunk(2, dim=1)) + self.edge(edges))
        scores, values = self.message(pairs).split([self.HEADS, self.width], dim=1)
        mixed = graph.sum(values.unflatten(1, (self.HEADS, -1)) * graph.softmax(scores)[..., None])
        update: Tensor = self.out(torch.cat([own, mixed.flatten(1)], dim=1))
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
        steps = _step_features(graph, states)
        evidence = (self.step(steps) * self.gate(steps).sigmoid()).mean(1)
        affinity = self.affinity(evidence) + evidence[:, :1]
        z: Tensor = self.start(summary)
        for _ in range(self.ROUNDS):
            z = z + self.signs * graph.sum(affinity * gather_rows(z, graph.sender))
            z = z * (1 + z.square().sum(1, keepdim=True)).rsqrt()
        return z


@torch.no_grad()
def _step_features(graph: Graph, states: Tensor) -> Tensor:
    """Return [E, O - 1, 8]: both ends' accelerations, and their absolute and relative distance."""
    x, y, u, v = graph.add(-states, states)[..., :-1].unbind(1)
    squared = x * x + y * y + SOFTENING
    x, y = (50 * squared.rsqrt() * each for each in (x, y))
    changes, crowding = states[:, 2:].diff(dim=2), graph.sum(squared.reciprocal()) + 1e-9
    components, lengths = [], [squared / 64, u * u + v * v + SOFTENING]
    for end, sign in ((graph.receiver, 1), (graph.sender, -1)):
        du, dv = gather_rows(changes, end).unbind(1)
        components += [sign * (x * du + y * dv), (x * dv - y * du).abs()]
        lengths.append((squared * gather_rows(crowding, end)).sqrt())
    stacked = torch.stack(components)
    logs = torch.cat([stacked.abs().log1p_().copysign_(stacked), torch.stack(lengths).log_()])
    return logs.div_(2).permute(1, 2, 0).contiguous()
