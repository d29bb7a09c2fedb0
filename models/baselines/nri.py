"""Neural relational inference (Kipf et al., ICML 2018): a VAE whose latent is each edge's type.

The encoder convolves each pair's observed track, and passes the result from edges to agents and
back. The decoder has one message function for each type. With z_ij one-hot, a step is

    m_i = Σ_j Σ_k z_ijk f_k(x_i, x_j)          x_i ← x_i + (v_i, 0) + g(x_i, m_i)

where a recurrent decoder also hands each agent's GRU state to f and g. Training relaxes z by the
Gumbel-softmax, and the prior over types is uniform.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from shiftlab.models.baselines.settings import NriSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Relations, Shape
from shiftlab.models.layers.graph import EdgeUpdate, Graph, connect
from shiftlab.models.layers.mlp import ReluMlp, mlp
from shiftlab.models.layers.normalizer import StateNormalizer

TEMPERATURE = 0.5

Draw = Callable[[Tensor], Tensor]
"""Maps logits [E, K, types] to types of the same shape."""
Edges = Callable[[int, Tensor], tuple[Tensor, Tensor | float]]
"""Maps a step of a rollout and its states [A, K, 4] to the types, and what they add to the KL."""
ChooseEdges = Callable[[int, Draw], Edges]
"""Given K and a way to draw types, returns the `Edges` of K rollouts."""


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
        self.edge_update = EdgeUpdate(hidden)
        self.classify = mlp(hidden, hidden, settings.types)

    def forward(self, graph: Graph, pairs: Tensor) -> Tensor:
        """Map [E, O, PAIR] to logits [E, types]."""
        steps = self.convolve(pairs.mT).mT
        pooled = self.norm((self.attend(steps).softmax(1) * steps).sum(1))
        logits: Tensor = self.classify(self.edge_update(graph, pooled))
        return logits


class Decoder(nn.Module):
    def __init__(self, settings: NriSettings) -> None:
        super().__init__()
        hidden, types = settings.hidden, settings.types
        self.recurrent = settings.burn_in > 0
        inputs = StateNormalizer.PAIR + 2 * hidden * self.recurrent
        self.messages = nn.ModuleList(ReluMlp(inputs, hidden, hidden) for _ in range(types))
        update = nn.GRUCell if self.recurrent else ReluMlp
        self.update = update(4 + hidden, hidden)
        self.out = nn.Sequential(ReluMlp(hidden, hidden), nn.Linear(hidden, 4))

    def forward(
        self, graph: Graph, normalizer: StateNormalizer, state: Tensor, z: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Given edge types z, return the correction [A, K, 4] to a state, and the new memory."""
        pairs = normalizer.pairs(graph, state)
        if self.recurrent:
            pairs = torch.cat([pairs, *graph.endpoints(memory)], dim=-1)
        (first, *others), weights = self.messages, z[..., None].unbind(2)
        mixed = first(pairs) * weights[0]
        for message, weight in zip(others, weights[1:], strict=True):
            mixed = mixed.addcmul(message(pairs), weight)
        received = torch.cat([normalizer.scaled(state), graph.sum(mixed)], dim=-1)
        if self.recurrent:
            memory = self.update(received.flatten(0, 1), memory.flatten(0, 1)).view_as(memory)
        else:
            memory = self.update(received)
        return self.out(memory), memory


class Nri(Forecaster):
    settings: NriSettings
    encoder_class: type[nn.Module] = Encoder

    def __init__(self, settings: NriSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.normalizer, self.decoder = StateNormalizer(settings.history), Decoder(settings)
        self.encoder = self.encoder_class(settings)
        self.log_sigma = nn.Parameter(torch.full((shape.predict, 2), math.log(0.3)))
        """[T, 2]: the scale of each step's error in the move and in the velocity."""
        before = min(settings.history, shape.observe) - 1
        self.burn_in = min(settings.burn_in, before)
        self.windows = min(settings.windows, 1 + (before - self.burn_in) // shape.predict)

    def loss(self, batch: Batch) -> Loss:
        past, (graph, track, infer) = batch.past, self._encode_track(batch)
        edges = infer(1, partial(self._draw, graph, past, hard=False))
        truth = self._windows(track, self.windows)
        errors, kl = self._errors(graph, truth, edges)
        nll = self._nll(errors.unflatten(-1, (2, 2)), self.log_sigma).sum(1)
        return Loss(past.scene_mean(nll + kl[:, 0]) / (self.windows * self.shape.predict))

    def sample(self, past: Past, k: int) -> Tensor:
        graph, observed = connect(past, self.settings.neighbours), self.normalizer.observed(past)
        infer, draw = self._infer(graph, observed, None), partial(self._draw, graph, past)
        given = observed[:, None, -1 - self.burn_in :]
        states = [
            self._roll_out(graph, given.expand(-1, count, -1, -1), infer(count, draw))[0]
            for count in graph.chunks(k)
        ]
        return self.normalizer.positions(past, torch.cat(states, dim=1).transpose(0, 1))

    def negative_elbo(self, batch: Batch, draws: int) -> Tensor:
        """The likelihood is that of the moves, in the data's unit."""
        graph, track, infer = self._encode_track(batch)
        past, step = batch.past, self.normalizer.step
        truth, draw, bounds = self._windows(track, 1), partial(self._draw, graph, past), []
        for count in graph.chunks(draws):
            errors, kl = self._errors(graph, truth.expand(-1, count, -1, -1), infer(count, draw))
            moves, log_sigma = errors[..., None, :2] * step, self.log_sigma[:, :1] + step.log()
            bounds.append(self._nll(moves, log_sigma) + kl)
        return past.scene_mean(torch.cat(bounds, dim=1)) * past.counts

    def relations(self, past: Past) -> Relations:
        """Return each type's probability, at the last observed step."""
        graph, observed = connect(past, self.settings.neighbours), self.normalizer.observed(past)
        edges = self._infer(graph, observed, None)(1, lambda logits: logits.softmax(-1))
        probabilities = edges(self.burn_in, observed[:, -1:])[0][:, 0]
        return graph.relations(probabilities, signed=False, head="probability of type")

    def _infer(self, graph: Graph, observed: Tensor, track: Tensor | None) -> ChooseEdges:
        """Infer the edges from the observed states. In training, the whole track is given too."""
        logits = self.encoder(graph, self.normalizer.pairs(graph, observed))[:, None]
        kl = kl_divergence(logits, torch.zeros_like(logits))

        def choose(count: int, draw: Draw) -> Edges:
            types = draw(logits.expand(-1, count, -1))
            return lambda step, states: (types, 0.0 if step else kl)

        return choose

    def _draw(self, graph: Graph, past: Past, logits: Tensor, hard: bool = True) -> Tensor:
        """Sample types by the Gumbel-max trick, or unless `hard` by the Gumbel-softmax."""
        noise = past.agent_noise(self.settings.neighbours, *logits.shape[1:], fill=Tensor.uniform_)
        noisy = logits - (-noise[graph.receiver, graph.slot].clamp(min=1e-20).log()).log()
        if hard:
            return torch.zeros_like(logits).scatter_(-1, noisy.argmax(-1, keepdim=True), 1)
        return (noisy / TEMPERATURE).softmax(-1)

    def _encode_track(self, batch: Batch) -> tuple[Graph, Tensor, ChooseEdges]:
        graph, track = connect(batch.past, self.settings.neighbours), self.normalizer.track(batch)
        return graph, track, self._infer(graph, track[:, : -self.shape.predict], track)

    def _windows(self, track: Tensor, count: int) -> Tensor:
        """Cut the end of a track into [A, count, burn_in + 1 + T, 4]."""
        given, predict = self.burn_in + 1, self.shape.predict
        return track[:, -given - count * predict :].unfold(1, given + predict, predict).mT

    def _errors(self, graph: Graph, windows: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        """Return the errors [A, K, T, 4] of each window's moves and velocities, and the KL term."""
        given, truth = windows.tensor_split([self.burn_in + 1], dim=2)
        states, kl = self._roll_out(graph, given, edges)
        position, velocity = (states - truth).chunk(2, dim=-1)
        moves = position.diff(dim=2, prepend=torch.zeros_like(position[:, :, :1]))
        return torch.cat([moves, velocity], dim=-1), graph.sum(kl)

    def _roll_out(self, graph: Graph, given: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        """Read true states [A, K, burn_in + 1, 4], and roll out [A, K, T, 4]. Sum the KL terms."""
        states: list[Tensor] = []
        memory = given.new_zeros(*given.shape[:2], self.settings.hidden)
        total = given.new_zeros(len(graph.receiver), 1)
        for step in range(self.burn_in + self.shape.predict):
            state = given[:, :, step] if step <= self.burn_in else states[-1]
            types, kl = edges(step, state)
            change, memory = self.decoder(graph, self.normalizer, state, types, memory)
            states.append(self.normalizer.advance(state, change))
            total = total + kl
        return torch.stack(states[self.burn_in :], dim=2), total

    @staticmethod
    def _nll(errors: Tensor, log_sigma: Tensor) -> Tensor:
        """Sum -log N(error; 0, σ) over the last three axes of [A, K, T, n, 2], with σ as [T, n]."""
        terms = errors.square().sum(-1) / (2 * (2 * log_sigma).exp()) + 2 * log_sigma
        return (terms + math.log(math.tau)).sum((2, 3))


def kl_divergence(logits: Tensor, prior: Tensor) -> Tensor:
    """Return the KL divergence of categorical distributions along the last axis."""
    own = logits.log_softmax(-1)
    return (own.exp() * (own - prior.log_softmax(-1))).sum(-1)
