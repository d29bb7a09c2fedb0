"""The fast code against plain versions that go one scene, step and draw at a time."""

import numpy as np
import pytest
import torch
from support import prepared
from torch.distributions import Normal
from torch.nn.functional import elu, instance_norm, leaky_relu

from shiftlab.core.devices import repeatable
from shiftlab.envs.shifts import alpha_shift
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.models.batch import Batch
from shiftlab.models.gcrl.prior import FlowPrior

SIZES = [2, 5, 3, 9]


def lstm_step(lstm, inputs, h, c):
    gates = inputs @ lstm.weight_ih_l0.T + lstm.bias_ih_l0 + h @ lstm.weight_hh_l0.T
    i, f, g, o = (gates + lstm.bias_hh_l0).chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def lstm_states(lstm, steps):
    h = c = torch.zeros(len(steps[0]), lstm.hidden_size)
    for inputs in steps:
        h, c = lstm_step(lstm, inputs, h, c)
        yield h


def attend(layer, states):
    values = layer.values(instance_norm(states.T[None])[0].T).chunk(layer.heads, 1)
    mixed = []
    for value, receiver, sender in zip(values, *layer.vectors.chunk(2), strict=True):
        logits = leaky_relu((value @ receiver)[:, None] + value @ sender, 0.2)
        mixed.append(logits.softmax(1) @ value + layer.bias)
    return torch.cat(mixed, 1)


def posterior(encoder, steps):
    stgat = encoder.stgat
    own = list(lstm_states(stgat.motion, steps.unbind(1)))
    social = [attend(stgat.second, elu(attend(stgat.first, states))) for states in own]
    *_, last = lstm_states(stgat.interaction, social)
    mean, log_std = encoder.out(torch.cat([own[-1], last], 1)).chunk(2, 1)
    return Normal(mean, log_std.exp())


def decode(decoder, latent, inputs, steps):
    """Feed the given inputs, and after them the decoder's own moves."""
    h, c, moves = decoder.start(latent), torch.zeros_like(latent), []
    for step in range(steps):
        h, c = lstm_step(
            decoder.moves.lstm, inputs[step] if step < len(inputs) else moves[-1], h, c
        )
        moves.append(decoder.moves.out(h))
    return torch.stack(moves, 1)


def log_likelihood(mean, moves):
    return Normal(mean, 0.5**0.5).log_prob(moves).sum((1, 2))


def plain_loss(model, positions, features, noise, more_noise):
    networks = model.networks
    moves = positions.diff(dim=1, prepend=positions[:, :1])
    x, y = moves[:, :8], moves[:, 8:]
    steps = torch.cat([x, features], -1)
    q_z, q_s = posterior(networks.z_encoder, steps), posterior(networks.s_encoder, steps)

    def draw(epsilon):
        return q_z.loc + q_z.scale * epsilon[:, :8], q_s.loc + q_s.scale * epsilon[:, 8:]

    def future(z, s):
        return decode(networks.future_decoder, torch.cat([z, s], 1), [x[:, -1]], 12)

    likelihoods, terms = [], []
    for z, s in map(draw, noise.unbind(1)):
        rebuilt = decode(
            networks.past_decoder, torch.cat([z, s], 1), [0 * x[:, 0], *x.unbind(1)], 8
        )
        likelihoods.append(log_likelihood(future(z, s), y).double().exp())
        ratios = (
            model.s_prior(s) - q_s.log_prob(s).sum(1) + model.z_prior(z) - q_z.log_prob(z).sum(1)
        )
        terms.append(log_likelihood(rebuilt, x) + ratios)
    p_y, terms = torch.stack(likelihoods), torch.stack(terms)
    if model.settings.objective == "coupled":
        q_y = p_y.mean(0)
        return -(q_y.log() + (p_y * terms).mean(0) / q_y).mean().float()
    errors = [(future(*draw(e)) - y).square().sum((1, 2)).mean() for e in more_noise.unbind(1)]
    return min(errors) - terms.mean()


@pytest.mark.parametrize("objective", ["coupled", "decoupled"])
def test_the_paper_preset_follows_its_equations_in_value_and_gradient(objective):
    scenes = alpha_shift(walkers(SIZES), 2)
    model, batch = prepared("gcrl-paper", [scenes], objective=objective, k=4), Batch.of([scenes])
    with repeatable():
        fast = model.loss(batch).per_scene
    with repeatable():
        noises = torch.randn(sum(SIZES), 10, 16), torch.randn(sum(SIZES), 4, 16)
    inputs = torch.cat([batch.past.positions, batch.future], 1), batch.past.features, *noises
    by_scene = zip(*(values.split(SIZES) for values in inputs), strict=True)
    plain = torch.stack([plain_loss(model, *scene) for scene in by_scene])

    assert torch.allclose(fast, plain, rtol=1e-4)
    gradients = [
        torch.autograd.grad(loss.sum(), list(model.parameters())) for loss in (fast, plain)
    ]
    for ours, theirs in zip(*gradients, strict=True):
        assert (ours - theirs).norm() <= 1e-2 * theirs.norm() + 1e-4


@pytest.mark.parametrize("kind", ["gcrl", "gcrl-paper"])
def test_the_coupled_loss_does_not_underflow(kind):
    scenes = walkers(SIZES)
    scenes.positions[:, 8:] += 1000
    model = prepared(kind, [scenes], objective="coupled", draws=3)
    model.loss(Batch.of([scenes])).per_scene.mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dim", "components", "learned"),
    [(2, 1, False), (2, 3, False), pytest.param(3, 4, True, marks=pytest.mark.slow)],
)
def test_a_prior_integrates_to_one(dim, components, learned):
    prior, axis = FlowPrior(dim, components, learned), torch.linspace(-20, 20, 120)
    prior.logits.data.normal_()
    with torch.no_grad():
        density = prior(torch.cartesian_prod(*[axis] * dim)).exp()
    assert density.sum() * (axis[1] - axis[0]) ** dim == pytest.approx(1, abs=0.02)


def test_behind_its_flow_the_published_prior_has_fixed_components():
    prior, points = FlowPrior(4, components=3), torch.randn(5, 4)
    for parameter in prior.flow.parameters():
        parameter.data.zero_()
    prior.logits.data = torch.tensor([0.5, 0.3, 0.2]).log()
    density = sum(
        weight * Normal(i, np.sqrt(i + 1)).log_prob(points).sum(1).exp()
        for i, weight in enumerate([0.5, 0.3, 0.2])
    )
    assert torch.allclose(prior(points), density.log(), atol=1e-5)
