"""GRIN as published: Eq. 1-12 of Li et al., with the layers of the authors' code.

A state x is an agent's position and its velocity per second. For a receiver i and a sender j:

    α_ij = softmax_j <F_d(z_G,i), F_s(z_G,j)>                      for each of two heads    (5)
    h_i  = F_h([mean_j α_ij F_g([embed(x_j), embed(x_i)])]_heads)                           (6)
    Δx_i = F_x([h_i, z_A,i])                                                                (7)

where F_g, F_h and F_x have two layers each. Wherever two linear maps meet, even across the weighted
sum, their product is formed once before a rollout. That leaves one narrow layer for each edge.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Loss, Posterior, Shape
from shiftlab.models.grin.networks import Draws, Encoded, Gaussians, Networks
from shiftlab.models.grin.settings import GrinSettings
from shiftlab.models.layers.graph import Graph, connect
from shiftlab.models.losses import winners
from shiftlab.models.ops.blocks import gather_rows
from shiftlab.models.ops.fused import fused_linear

HEADS = 2
CHUNK_EDGES = 4096


@dataclass(frozen=True)
class PaperEncoded(Encoded):
    states: Tensor
    """[A, O, 4]"""
    memory: Tensor
    """[A, hidden]: the RNN after the past. The posterior continues from it."""


class PaperNetworks(Networks[PaperEncoded]):
    """Raw states go in. Feature channels are not read, and nothing is augmented."""

    signed = False

    def __init__(self, settings: GrinSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        hidden, latent = settings.hidden, settings.za_dim + settings.zg_dim
        self.rnn, self.gcn = nn.RNNCell(4, hidden), nn.Linear(hidden, hidden)
        self.f_mean, self.f_std = nn.Linear(hidden, latent), nn.Linear(hidden, latent)
        self.decoder = Decoder(settings)
        self.log_sigma = nn.Parameter(torch.tensor(math.log(0.1)))

    def encode(self, past: Past) -> PaperEncoded:
        graph = connect(past, self.settings.neighbours)
        states = self._states(past, past.positions, past.velocities)
        memory = self._run_rnn(states, states.new_zeros(len(states), self.settings.hidden))
        return PaperEncoded(past, graph, self._gaussians(graph, memory), states, memory)

    def infer(self, encoded: PaperEncoded, batch: Batch) -> Gaussians:
        future = self._states(batch.past, batch.future, batch.velocities)
        return self._gaussians(encoded.graph, self._run_rnn(future, encoded.memory))

    def mechanism(self) -> list[nn.Module]:
        return [self.decoder]

    def relations(self, graph: Graph, zg: Tensor) -> Tensor:
        return self.decoder.attention(graph, zg)

    def decode(self, encoded: PaperEncoded, z: Draws) -> Tensor:
        states = self.decoder(encoded.graph, z, encoded.states[:, -1:], self.shape.predict)
        positions = states[..., :2] - encoded.past.origin[:, None, None]
        return torch.cat([positions, states[..., 2:] * self.shape.step], dim=-1)

    def nll(self, encoded: PaperEncoded, forecasts: Tensor, batch: Batch) -> Tensor:
        return self._gaussian_nll(forecasts - batch.future[:, None])

    def loss(self, batch: Batch) -> Loss:
        """The K draws are rolled out without gradients, and each scene's best again with them."""
        past, encoded = batch.past, self.encode(batch.past)
        posterior = self.infer(encoded, batch)
        z = self.draw(encoded, self.settings.k if self.random else 1, posterior)

        future = self._states(past, batch.future, batch.velocities)
        given = encoded.states if self.settings.loss == "sequence" else encoded.states[:, -1:]
        truth, steps = torch.cat([given, future], dim=1), self.shape.predict

        def nll(z: Draws) -> Tensor:
            states = self.decoder(encoded.graph, z, truth[:, :-1:steps], steps)
            return self._gaussian_nll(states[:, :, : truth.shape[1] - 1] - truth[:, None, 1:])

        if z["za"].shape[1] > 1:
            with torch.no_grad():
                best = winners(nll(z), past)[0]
            z = {name: draws.take_along_dim(best[..., None], dim=1) for name, draws in z.items()}
        return Loss(past.scene_mean(nll(z)[:, 0] + self.kl_divergence(encoded, posterior)))

    def _gaussian_nll(self, errors: Tensor) -> Tensor:
        """Sum -log N(error; 0, σ) over T and n of [A, K, T, n]: of moves (Eq. 9), or of states."""
        if self.settings.loss == "future":
            errors = errors.diff(dim=2, prepend=torch.zeros_like(errors[:, :, :1]))
        constant = errors[0, 0].numel() * (self.log_sigma + math.log(math.tau) / 2)
        return errors.square().sum((2, 3)) / (2 * (2 * self.log_sigma).exp()) + constant

    def _states(self, past: Past, positions: Tensor, velocities: Tensor) -> Tensor:
        return torch.cat([positions + past.origin[:, None], velocities / self.shape.step], dim=-1)

    def _run_rnn(self, states: Tensor, memory: Tensor) -> Tensor:
        for state in states.unbind(1):
            memory = self.rnn(state, memory)
        return memory

    def _gaussians(self, graph: Graph, memory: Tensor) -> Gaussians:
        """The prior and the posterior share these weights."""
        mixed = self.gcn(graph.mean(gather_rows(memory, graph.sender)))
        log_std = (nn.functional.softplus(self.f_std(mixed)) + 1e-8).log()
        sizes = [self.settings.za_dim, self.settings.zg_dim]
        parts = zip(self.f_mean(mixed).split(sizes, 1), log_std.split(sizes, 1), strict=True)
        return {name: Posterior(*part) for name, part in zip(("za", "zg"), parts, strict=True)}


class Decoder(nn.Module):
    def __init__(self, settings: GrinSettings) -> None:
        super().__init__()
        hidden = self.hidden = settings.hidden
        self.f_d = nn.Linear(settings.zg_dim, HEADS * hidden, bias=False)
        self.f_s = nn.Linear(settings.zg_dim, HEADS * hidden, bias=False)
        self.embed = nn.Linear(4, hidden)
        self.f_g1 = nn.Linear(2 * hidden, hidden, bias=False)
        self.f_g2 = nn.Linear(hidden, hidden, bias=False)
        self.f_h1 = nn.Linear(HEADS * hidden, hidden, bias=False)
        self.f_h2 = nn.Linear(hidden, hidden, bias=False)
        self.f_x1 = nn.Linear(hidden + settings.za_dim, hidden)
        self.f_x2 = nn.Linear(hidden, 4)

    def attention(self, graph: Graph, zg: Tensor) -> Tensor:
        f_d, f_s = (f.weight.unflatten(0, (HEADS, -1)) for f in (self.f_d, self.f_s))
        queries = torch.einsum("aki,hij->akhj", zg, f_d.mT @ f_s)
        return graph.softmax(graph.dot(queries, zg[:, :, None].expand_as(queries)))

    def forward(self, graph: Graph, z: Draws, starts: Tensor, steps: int) -> Tensor:
        """Roll out each of K draws from each of R states [A, R, 4], to [A, K, R * steps, 4]."""
        hidden, (agents, restarts, _), k = self.hidden, starts.shape, z["za"].shape[1]
        ends = self.f_g1.weight.unflatten(1, (2, hidden))
        weight = (ends @ self.embed.weight).flatten(1)
        bias = ends.sum(1) @ self.embed.bias
        mixing = (self.f_h1.weight.unflatten(1, (HEADS, hidden)) @ self.f_g2.weight).flatten(1)
        social, private = self.f_x1.weight.split([hidden, z["za"].shape[2]], dim=1)
        social = social @ self.f_h2.weight

        def copies(values: Tensor) -> Tensor:
            return values.transpose(0, 1).repeat_interleave(restarts, dim=0)

        scale = graph.inverse_degree[graph.receiver, None, None]
        alphas = copies(self.attention(graph, z["zg"]) * scale)
        intentions = copies(nn.functional.linear(z["za"], private, self.f_x1.bias))
        starts = starts.transpose(0, 1).repeat(k, 1, 1)
        chunks, rollouts = graph.chunks(len(starts), CHUNK_EDGES), []
        for part in zip(*(v.split(chunks) for v in (alphas, intentions, starts)), strict=True):
            alpha, intention, x = (each.flatten(0, 1) for each in part)
            tiled = graph.repeat(len(part[0]))
            pairs = torch.stack([tiled.sender, tiled.receiver], dim=1).flatten()
            states = []
            for _ in range(steps):
                messages = fused_linear(gather_rows(x, pairs).view(-1, 8), weight, bias, relu=True)
                h = fused_linear(tiled.weighted_sum(alpha, messages).flatten(1), mixing, relu=True)
                x = x + self.f_x2(fused_linear(h, social).add_(intention).relu_())
                states.append(x)
            rollouts.append(torch.stack(states, dim=1))
        rollout = torch.cat(rollouts).view(k, restarts, agents, steps, 4)
        return rollout.permute(2, 0, 1, 3, 4).flatten(2, 3)
