"""Neural relational inference (Kipf et al., ICML 2018): a VAE whose latent is each edge's type.

The encoder convolves each pair's observed track, and passes the result from edges to agents and
back. The decoder has one message function for each type. With z_ij one-hot, a step is

    m_i = Σ_j Σ_k z_ijk f_k(x_i, x_j)          x_i ← x_i + (v_i, 0) + g(x_i, m_i)

where a recurrent decoder also hands each agent's GRU state to f and g. Training relaxes z by the
Gumbel-softmax, and the prior over types is uniform.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from shiftlab.models.baselines.settings import NriSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Relations, Shape
from shiftlab.models.layers.graph import Graph, Reconsider, connect
from shiftlab.models.layers.mlp import Rectified, mlp
from shiftlab.models.layers.normalizer import StateNormalizer

TEMPERATURE = 0.5

Draw = Callable[[Tensor], Tensor]
"""Maps logits [E, K, types] to types of the same shape."""
Edges = Callable[[int, Tensor], tuple[Tensor, Tensor | float]]
"""Maps a step of a rollout and its states [A, K, 4] to the types, and what they add to the KL."""


class Nri(Forecaster):
    settings: NriSettings

    def __init__(self, settings: NriSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.normalizer, self.decoder = StateNormalizer(settings.history), Decoder(settings)
        self.encoder = self._encoder()
        self.log_sigma = nn.Parameter(torch.full((shape.predict, 2), math.log(0.3)))
        """For each step, of the errors in its move and in its velocity."""
        before = min(settings.history, shape.observe) - 1
        self.burn_in = min(settings.burn_in, before)
        self.windows = min(settings.windows, 1 + (before - self.burn_in) // shape.predict)

    def loss(self, batch: Batch) -> Loss:
        past, (graph, track, infer) = batch.past, self._read(batch)
        edges = infer(
            1, lambda logits: (self._noisy(logits, graph, past) / TEMPERATURE).softmax(-1)
        )
        truth = self._windows(track, self.windows)
        gaps, cost = self._gaps(graph, truth, edges)
        surprise = self._surprise(gaps.unflatten(-1, (2, 2)), self.log_sigma).sum(1)
        return Loss(past.scene_mean(surprise + cost[:, 0]) / (self.windows * self.shape.predict))

    def sample(self, past: Past, k: int) -> Tensor:
        graph, seen = connect(past, self.settings.neighbours), self.normalizer.seen(past)
        infer, draw = self._infer(graph, seen, None), partial(self._draw, graph, past)
        given = seen[:, None, -1 - self.burn_in :]
        states = [
            self._roll_out(graph, given.expand(-1, count, -1, -1), infer(count, draw))[0]
            for count in graph.chunks(k)
        ]
        return self.normalizer.positions(past, torch.cat(states, dim=1).transpose(0, 1))

    def negative_elbo(self, batch: Batch, draws: int) -> Tensor:
        """The likelihood is that of the moves, in the data's unit."""
        past, (graph, track, infer), step = batch.past, self._read(batch), self.normalizer.step
        truth, draw, bounds = self._windows(track, 1), partial(self._draw, graph, past), []
        for count in graph.chunks(draws):
            gaps, cost = self._gaps(graph, truth.expand(-1, count, -1, -1), infer(count, draw))
            moves, log_sigma = gaps[..., None, :2] * step, self.log_sigma[:, :1] + step.log()
            bounds.append(self._surprise(moves, log_sigma) + cost)
        return past.scene_mean(torch.cat(bounds, dim=1)) * past.counts

    def relations(self, past: Past) -> Relations:
        """Return each type's probability, at the last observed step."""
        graph, seen = connect(past, self.settings.neighbours), self.normalizer.seen(past)
        edges = self._infer(graph, seen, None)(1, lambda logits: logits.softmax(-1))
        chances = edges(self.burn_in, seen[:, -1:])[0][:, 0]
        return graph.relations(chances, signed=False, head="probability of type")

    def _encoder(self) -> nn.Module:
        return Encoder(self.settings)

    def _infer(
        self, graph: Graph, seen: Tensor, track: Tensor | None
    ) -> Callable[[int, Draw], Edges]:
        """Return what chooses the edges of so many rollouts. A posterior may read the track."""
        logits = self.encoder(graph, self.normalizer.pairs(graph, seen))[:, None]
        cost = divergence(logits, torch.zeros_like(logits))

        def choose(count: int, draw: Draw) -> Edges:
            types = draw(logits.expand(-1, count, -1))
            return lambda step, states: (types, 0.0 if step else cost)

        return choose

    def _noisy(self, logits: Tensor, graph: Graph, past: Past) -> Tensor:
        """Add Gumbel noise, after which the largest logit is a draw."""
        noise = past.agent_noise(self.settings.neighbours, *logits.shape[1:], fill=Tensor.uniform_)
        return logits - (-noise[graph.receiver, graph.slot].clamp(min=1e-20).log()).log()

    def _draw(self, graph: Graph, past: Past, logits: Tensor) -> Tensor:
        chosen = self._noisy(logits, graph, past).argmax(-1, keepdim=True)
        return torch.zeros_like(logits).scatter_(-1, chosen, 1)

    def _read(self, batch: Batch) -> tuple[Graph, Tensor, Callable[[int, Draw], Edges]]:
        graph, track = connect(batch.past, self.settings.neighbours), self.normalizer.track(batch)
        return graph, track, self._infer(graph, track[:, : -self.shape.predict], track)

    def _windows(self, track: Tensor, count: int) -> Tensor:
        """Cut the end of a track into [A, count, burn_in + 1 + T, 4]."""
        given, predict = self.burn_in + 1, self.shape.predict
        return track[:, -given - count * predict :].unfold(1, given + predict, predict).mT

    def _gaps(self, graph: Graph, windows: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        """Return the errors [A, K, T, 4] of each window's moves and velocities, and the KL term."""
        given, truth = windows.tensor_split([self.burn_in + 1], dim=2)
        states, cost = self._roll_out(graph, given, edges)
        away, off = (states - truth).chunk(2, dim=-1)
        moves = away.diff(dim=2, prepend=torch.zeros_like(away[:, :, :1]))
        return torch.cat([moves, off], dim=-1), graph.sum(cost)

    def _roll_out(self, graph: Graph, given: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        """Read true states [A, K, burn_in + 1, 4], and go on to [A, K, T, 4]. Sum the KL terms."""
        states: list[Tensor] = []
        memory = given.new_zeros(*given.shape[:2], self.settings.hidden)
        total = given.new_zeros(len(graph.receiver), 1)
        for step in range(self.burn_in + self.shape.predict):
            state = given[:, :, step] if step <= self.burn_in else states[-1]
            types, cost = edges(step, state)
            change, memory = self.decoder(graph, self.normalizer, state, types, memory)
            states.append(self.normalizer.advanced(state, change))
            total = total + cost
        return torch.stack(states[self.burn_in :], dim=2), total

    @staticmethod
    def _surprise(gaps: Tensor, log_sigma: Tensor) -> Tensor:
        """Sum -log N(gap; 0, σ) over the last three axes of [A, K, T, n, 2], with σ as [T, n]."""
        terms = gaps.square().sum(-1) / (2 * (2 * log_sigma).exp()) + 2 * log_sigma
        return (terms + math.log(math.tau)).sum((2, 3))


class Encoder(nn.Module):
    def __init__(self, settings: NriSettings) -> None:
        super().__init__()
        hidden = settings.hidden
        self.convolve = nn.Sequential(
            nn.Conv1d(StateNormalizer.PAIR, hidden, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv1d(hidden, hidden, 3, stride=2, padding=1),
            nn.ReLU(),
        )
        self.attend = nn.Linear(hidden, 1, bias=False)
        self.norm = nn.LayerNorm(hidden)
        self.reconsider = Reconsider(hidden)
        self.classify = mlp(hidden, hidden, settings.types)

    def forward(self, graph: Graph, pairs: Tensor) -> Tensor:
        """Map [E, O, PAIR] to logits [E, types]."""
        steps = self.convolve(pairs.mT).mT
        pooled = self.norm((self.attend(steps).softmax(1) * steps).sum(1))
        logits: Tensor = self.classify(self.reconsider(graph, pooled))
        return logits


class Decoder(nn.Module):
    def __init__(self, settings: NriSettings) -> None:
        super().__init__()
        hidden, types = settings.hidden, settings.types
        self.recurrent = settings.burn_in > 0
        inputs = StateNormalizer.PAIR + 2 * hidden * self.recurrent
        self.messages = nn.ModuleList(Rectified(inputs, hidden, hidden) for _ in range(types))
        self.update = (
            nn.GRUCell(4 + hidden, hidden) if self.recurrent else Rectified(4 + hidden, hidden)
        )
        self.out = nn.Sequential(Rectified(hidden, hidden), nn.Linear(hidden, 4))

    def forward(
        self,
        graph: Graph,
        normalizer: StateNormalizer,
        states: Tensor,
        edges: Tensor,
        memory: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the change [A, K, 4] in the states, beyond their drift, and the new memory."""
        pairs = normalizer.pairs(graph, states)
        if self.recurrent:
            pairs = torch.cat([pairs, *graph.ends(memory)], dim=-1)
        (first, *others), weights = self.messages, edges[..., None].unbind(2)
        mixed = first(pairs) * weights[0]
        for message, weight in zip(others, weights[1:], strict=True):
            mixed = mixed.addcmul(message(pairs), weight)
        heard = torch.cat([normalizer.own(states), graph.sum(mixed)], dim=-1)
        if self.recurrent:
            memory = self.update(heard.flatten(0, 1), memory.flatten(0, 1)).view_as(memory)
        else:
            memory = self.update(heard)
        return self.out(memory), memory


def divergence(logits: Tensor, prior: Tensor) -> Tensor:
    """Return the KL divergence of categorical laws along the last axis."""
    own = logits.log_softmax(-1)
    return (own.exp() * (own - prior.log_softmax(-1))).sum(-1)
