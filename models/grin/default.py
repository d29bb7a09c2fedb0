"""The default GRIN. For a receiver i and a sender j, each step of its decoder is

    r_ij = <F_d(z_G,i), F_s(z_G,j)>                                                         (5)
    h_i  = Σ_j F_0(x_j - x_i) + r_ij F_1(x_j - x_i)                                         (6)
    Δx_i = velocity_i + h_i + F_x(z_A,i)[t]                                                 (7)

and then a rebound from the arena's wall, if there is one. The relation r is signed and has no
softmax, as forces add up. F_x gives an agent's own plan for all steps t at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Loss, Posterior, Shape, Statistics
from shiftlab.models.grin.dynamics import MAX_STEPS, Arena, PairDynamics
from shiftlab.models.grin.encoders import IntentionEncoder, RelationEncoder, VectorFrame
from shiftlab.models.grin.networks import Draws, Encoded, Gaussians, Networks
from shiftlab.models.grin.settings import GrinSettings
from shiftlab.models.layers.agent_frame import AgentFrameTransform, View
from shiftlab.models.layers.graph import Graph, connect
from shiftlab.models.layers.mixture import MixtureHead
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.losses import (
    marginal_min_of_k,
    nested_min_of_k,
    student_t_nll,
    summed_distance,
    winners,
)
from shiftlab.models.ops.extrapolation import extrapolate

MARGINAL_WEIGHT = 0.2
MIN_NOISE, MAX_NOISE = 0.005, 0.25
"""The noise on z_G in the first and in the hundredth future of a diverse set."""
CHUNK_EDGES = 12_000


@dataclass(frozen=True)
class DefaultEncoded(Encoded):
    frame: VectorFrame
    states: Tensor
    """[A, 4, O]"""
    summary: Tensor
    """[A, hidden]"""


class DefaultNetworks(Networks[DefaultEncoded], Statistics):
    signed = True
    ramp: Tensor

    def __init__(self, settings: GrinSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        hidden, za, zg, steps = settings.hidden, settings.za_dim, settings.zg_dim, shape.predict
        if shape.anchored:  # an arena has one size
            settings = replace(settings, zoom=1, jitter=0)
        self.transform = AgentFrameTransform(settings, shape, "screened")
        self.uses_site_memory = self.transform.uses_site_memory
        self.intention = IntentionEncoder(
            shape, self.transform.width, hidden, self.uses_site_memory
        )
        self.relation = RelationEncoder(hidden, zg)
        self.prior = nn.Linear(hidden, 2 * za + zg)
        self.posterior = mlp(hidden + 2 * steps, hidden, 2 * (za + zg))
        self.codes = nn.Linear(hidden, (settings.k if "za" in self.random else 1) * za)
        own_set = settings.marginal_heads and "za" in self.random
        self.marginal_codes = nn.Linear(hidden, settings.k * za) if own_set else None

        self.f_d, self.f_s = nn.Parameter(torch.eye(zg)), nn.Parameter(self.relation.signs.diag())
        self.dynamics = PairDynamics()
        self.plan = mlp(za, hidden, 2 * steps)
        self.arena = Arena() if shape.anchored else None
        self.log_scale = nn.Parameter(torch.zeros(steps))
        self.log_step_scale = nn.Parameter(torch.zeros(2, 1))
        self.register_buffer("ramp", torch.arange(1, steps + 1) / 4, persistent=False)
        weighted = settings.mixture and "za" in self.random
        self.density = MixtureHead(shape, hidden, settings.k) if weighted else None

    def fit(self, train: Batch) -> None:
        if self.arena is not None:
            self.transform.fit(train)  # it is fitted after this module, which needs its unit
            points = (train.past.positions + train.past.origin[:, None]).div_(self._unit)
            self.arena.fit(points.flatten(0, 1))

    def encode(self, past: Past) -> DefaultEncoded:
        return self._encode(self.transform.view(past))

    def infer(self, encoded: DefaultEncoded, batch: Batch) -> Gaussians:
        """The posterior shifts and narrows the prior, by how the future differs from the plan."""
        straight = extrapolate(encoded.past.positions, self.shape.predict)
        plan = self._plans(encoded, encoded.prior["za"].mean.detach()[:, None])[:, 0].detach()
        error = encoded.frame.to_local((batch.future - straight - plan) / self._unit)
        error = (2 * torch.view_as_real(error)).asinh()
        error = (error * batch.mask[..., None]).flatten(1)
        outputs = self.posterior(torch.cat([encoded.summary, error], dim=1))
        parts = outputs.split([2 * self.settings.za_dim, 2 * self.settings.zg_dim], dim=1)
        posterior = {}
        for (name, prior), part in zip(encoded.prior.items(), parts, strict=True):
            shift, width = part.chunk(2, dim=1)
            log_std = prior.log_std + nn.functional.logsigmoid(width + 2)
            posterior[name] = Posterior(prior.mean + prior.log_std.exp() * shift, log_std)
        return posterior

    def relations(self, graph: Graph, zg: Tensor) -> Tensor:
        return graph.dot(zg @ self.f_d, zg @ self.f_s)[..., None]

    def decode(self, encoded: DefaultEncoded, z: Draws) -> Tensor:
        graph, start = encoded.graph, encoded.states[..., -1:]
        relations = self.relations(graph, z["zg"])[..., 0]
        plans = nn.functional.pad(self._plans(encoded, z["za"]) / self._unit, (0, 0, 2, 0))
        forces = plans.diff(n=2, dim=2).permute(2, 0, 3, 1).repeat(1, 1, 2, 1)  # [T, A, 4, K]
        chunks, rollouts = graph.chunks(relations.shape[1], CHUNK_EDGES, min_copies=16), []
        for relation, own in zip(relations.split(chunks, 1), forces.split(chunks, 3), strict=True):
            states, relation = [start.expand_as(own[0])], relation.contiguous()
            for force in own:
                states.append(self._advance(graph, states[-1], relation, force))
            rollouts.append(torch.stack(states[1:]).permute(1, 3, 0, 2))
        origin = nn.functional.pad(encoded.past.origin, (0, 2))
        return torch.cat(rollouts, dim=1) * self._unit - origin[:, None, None]

    def diverse(self, encoded: DefaultEncoded, k: int, by_agent: bool = False) -> Draws:
        """Return the learned codes for z_A, with growing noise on z_G. The first has none.

        Where motion is chaotic, slightly different relations lead to quite different futures.
        """
        z, codes = self.draw(encoded, k), self._codes(encoded, by_agent)[:, :k]
        z["za"] = torch.cat([codes, z["za"][:, codes.shape[1] :]], dim=1)
        if "zg" in self.random:
            rank = torch.arange(k, device=codes.device)[:, None]
            scale = MIN_NOISE * (MAX_NOISE / MIN_NOISE) ** (rank / 100).clamp(max=1) * (rank > 0)
            noise = encoded.past.agent_noise(k, self.settings.zg_dim)
            z["zg"] = encoded.prior["zg"].mean[:, None] + scale * noise
        return z

    def mixture(
        self, encoded: DefaultEncoded, paths: Tensor, own: Callable[[], Tensor]
    ) -> Forecast:
        if self.density is None:
            return Forecast(paths)
        return self.density.forecast(encoded.summary, self._lengths(encoded), own(), paths)

    def nll(self, encoded: DefaultEncoded, forecasts: Tensor, batch: Batch) -> Tensor:
        """Each position has Student's t density, with a learned scale for each step."""
        scale = encoded.frame.length[..., None] * self._unit * self.ramp / 2
        squares = (forecasts - batch.future[:, None]).square().sum(-1)
        nll = student_t_nll(squares, self.log_scale + scale.log(), df=4)
        return (nll * batch.mask[:, None]).sum(-1)

    def loss(self, batch: Batch) -> Loss:
        """Add up the min-of-K distance of the codes, β times -ELBO, and the one-step loss."""
        encoded, past = self._encode(self.transform.training_view(batch)[0]), batch.past
        posterior = self.infer(encoded, batch)
        z = self.draw(encoded, self.settings.posterior_draws, posterior)
        z = {name: torch.cat([mean, z[name]], dim=1) for name, mean in encoded.means(1).items()}
        guess, drawn = self.decode(encoded, z)[..., :2].tensor_split([1], dim=1)

        nll = self.nll(encoded, drawn, batch)
        nll = nll.gather(1, winners(nll.detach(), past)[0])[:, 0]
        loss = self._code_loss(encoded, batch.future[:, None] - guess, batch.mask)
        loss = loss + self.settings.beta * (nll + self.kl_divergence(encoded, posterior))
        if self.settings.loss == "sequence" and self.shape.observe > 2:
            loss = loss + self.shape.predict * self._step_loss(encoded)
        return Loss(past.scene_mean(loss))

    def mechanism(self) -> list[nn.Module]:
        return [part for part in (self.dynamics, self.plan, self.arena) if part is not None]

    @property
    def _unit(self) -> Tensor:
        return self.transform.step_length

    def _lengths(self, encoded: DefaultEncoded) -> Tensor:
        """[A]: the unit in which each agent's errors are measured."""
        lengths = encoded.frame.length[:, 0]
        return self._unit * (torch.ones_like(lengths) if self.shape.anchored else lengths)

    def _encode(self, view: View) -> DefaultEncoded:
        past, stretch = view.past, view.stretch
        if stretch is None:
            stretch = torch.ones_like(past.origin[:, None])
        else:  # the rollout starts from the jittered positions that the encoders see
            past = replace(past, positions=view.frame.to_scene(view.track[:, None])[0] / stretch)
        graph = connect(past, self.settings.neighbours)
        frame = VectorFrame(view.frame.axis[:, None] / self._unit, stretch)
        states = torch.cat([past.positions + past.origin[:, None], past.velocities], dim=-1)
        states = (states / self._unit).mT.contiguous()

        position = None if self.arena is None else self.arena.normalize(states[:, :2, -1])
        summary = self.intention(graph, view, frame, states, position)
        dim = self.settings.za_dim
        za, za_width, zg_width = self.prior(summary).tensor_split([dim, 2 * dim], dim=1)
        zg, bounded = self.relation(graph, states, summary), nn.functional.logsigmoid
        relation = self.relations(graph, zg[:, None])[..., 0]
        response = self.dynamics.response(graph, states, relation.detach())
        zg = zg * response.abs().sqrt().copysign(response)  # a relation is a product of two
        prior = {"za": Posterior(za, bounded(za_width)), "zg": Posterior(zg, bounded(zg_width - 3))}
        return DefaultEncoded(past, graph, prior, frame, states, summary)

    def _codes(self, encoded: DefaultEncoded, by_agent: bool = False) -> Tensor:
        """Return K values of z_A, [A, K, D]. The first is the prior's mean."""
        mean = encoded.prior["za"].mean[:, None]
        layer = self.marginal_codes if by_agent and self.marginal_codes else self.codes
        offsets: Tensor = layer(encoded.summary).view(len(mean), -1, mean.shape[2])
        return mean + nn.functional.pad(offsets[:, 1:], (0, 0, 1, 0)) / 2

    def _plans(self, encoded: DefaultEncoded, za: Tensor) -> Tensor:
        """Map z_A [A, K, D] to residuals [A, K, T, 2] to a straight line, in the data's unit."""
        plans = encoded.frame.to_scene(self.plan(za).view(len(za), -1, 2))
        return plans.view(*za.shape[:2], -1, 2) * (self.ramp * self._unit)[:, None]

    def _advance(self, graph: Graph, state: Tensor, relation: Tensor, own: Tensor | int) -> Tensor:
        drift = nn.functional.pad(state[:, 2:], (0, 0, 0, 2))
        moved: Tensor = state + drift + own + self.dynamics(graph, state, relation)
        return moved if self.arena is None else self.arena(moved)

    def _code_loss(self, encoded: DefaultEncoded, residual: Tensor, mask: Tensor) -> Tensor:
        """Return the nested min-of-K distance [A] of the learned codes.

        `residual` [A, 1, T, 2] is the future minus the first code's rollout. The other codes are
        scored by how their plans differ from the first's, which saves K - 1 rollouts.
        """
        codes, past, guess = self._codes(encoded), encoded.past, self.settings.guess
        unit = self._lengths(encoded)[:, None, None, None]
        target = (residual + self._plans(encoded, codes[:, :1])) / unit

        def decode(codes: Tensor) -> Tensor:
            return self._plans(encoded, codes) / unit

        def error(codes: Tensor, target: Tensor) -> Tensor:
            return summed_distance(decode(codes), target, mask)

        loss, _ = nested_min_of_k(codes, target[:, 0], past, error, guess, MARGINAL_WEIGHT)
        if self.marginal_codes is None and self.density is None:
            return loss
        codes = self._codes(encoded, by_agent=True)
        marginal, distances = marginal_min_of_k(codes, decode, target.detach()[:, 0], mask)
        if self.marginal_codes is not None:
            loss = loss + marginal
        if self.density is not None:
            loss = loss + self.density.loss(encoded.summary, distances, mask)
        return loss

    def _step_loss(self, encoded: DefaultEncoded) -> Tensor:
        """Return -log p(next state | state), [A], at a few observed steps.

        The density has very heavy tails, so unpredictable steps barely disturb the fit to the rest.
        """
        states, graph = encoded.states, encoded.graph
        steps = 1 + torch.randperm(self.shape.observe - 2, device=states.device)[:MAX_STEPS]
        relation = self.relations(graph, encoded.prior["zg"].mean[:, None])[..., 0]
        predicted = self._advance(graph, states[..., steps], relation.expand(-1, len(steps)), 0)
        squares = (predicted - states[..., steps + 1]).square().unflatten(1, (2, 2)).sum(2)
        seen = encoded.past.mask.unfold(1, 3, 1).all(2)[:, None, steps - 1]
        return (student_t_nll(squares, 3 * self.log_step_scale - 3, df=1) * seen).mean((1, 2))
