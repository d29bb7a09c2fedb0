"""The fast paper preset against Eq. 1-12 written out agent by agent."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import prepared
from torch.distributions import Normal, kl_divergence

from shiftlab.envs.simulators.walkers import walkers
from shiftlab.models.batch import Batch
from shiftlab.models.grin import paper

OBSERVE, PREDICT, ZA, ZG, K = 5, 3, 3, 2, 4


def states_of(positions, step):
    moves = positions.diff(dim=1)
    return torch.cat([positions, torch.cat([moves[:, :1], moves], 1) / step], -1)


def gaussian(net, x):
    """Eq. 1-3 for the whole track, and Eq. 4 for its past."""
    rnn, h = net.rnn, []
    for track in x:
        state = torch.zeros(rnn.hidden_size)
        for x_t in track:
            state = (rnn.weight_ih @ x_t + rnn.bias_ih + rnn.weight_hh @ state + rnn.bias_hh).tanh()
        h.append(state)
    others = [(sum(h) - own) / max(len(h) - 1, 1) for own in h]
    h = net.gcn(torch.stack(others))
    return Normal(net.f_mean(h), torch.nn.functional.softplus(net.f_std(h)))


def move(f, x, z):
    """Eq. 5-7."""
    moves = []
    for i in range(len(x)):
        others, h = [j for j in range(len(x)) if j != i], torch.zeros(2, f.hidden)
        if others:
            e = [(f.f_d(z[i, ZA:]) * f.f_s(z[j, ZA:])).view(2, -1).sum(1) for j in others]
            for alpha, j in zip(torch.stack(e).softmax(0), others, strict=True):
                message = f.f_g2(f.f_g1(torch.cat([f.embed(x[j]), f.embed(x[i])])).relu())
                h = h + alpha[:, None] * message / len(others)
        h = f.f_h2(f.f_h1(h.flatten()).relu())
        moves.append(f.f_x2(f.f_x1(torch.cat([h, z[i, :ZA]])).relu()))
    return torch.stack(moves)


def roll_out(net, x, z):
    """Eq. 12."""
    states = []
    for _ in range(PREDICT):
        x = x + move(net.decoder, x, z)
        states.append(x)
    return torch.stack(states, 1)


def elbo(net, x, noise, loss, dims=4):
    """Eq. 8-10 for each draw, summed over the scene's agents."""
    q, p, bounds = gaussian(net, x), gaussian(net, x[:, :OBSERVE]), []
    for z in q.mean + q.stddev * noise:
        if loss == "future":
            ours = torch.cat([x[:, OBSERVE - 1 : OBSERVE], roll_out(net, x[:, OBSERVE - 1], z)], 1)
            ours, truth = ours.diff(dim=1), x[:, OBSERVE - 1 :].diff(dim=1)
        else:
            segments = [roll_out(net, x[:, t], z) for t in range(0, x.shape[1] - 1, PREDICT)]
            ours, truth = torch.cat(segments, 1)[:, : x.shape[1] - 1], x[:, 1:]
        fit = Normal(ours, net.log_sigma.exp()).log_prob(truth)[..., :dims].sum()
        bounds.append(kl_divergence(q, p).sum() - fit)
    return torch.stack(bounds)


def setting(sizes, **settings):
    """Return a model, its batch, and each scene's states with the noise that seed 1 draws."""
    scenes = replace(walkers(sizes, observe=OBSERVE, predict=PREDICT), anchored=True)
    model = prepared("grin-paper", [scenes], hidden=16, za_dim=ZA, zg_dim=ZG, k=K, **settings)
    x = states_of(torch.tensor(scenes.positions).float(), scenes.step)
    torch.manual_seed(1)
    noise = torch.cat([torch.randn(len(x), K, ZA), torch.randn(len(x), K, ZG)], -1).transpose(0, 1)
    torch.manual_seed(1)
    return model, Batch.of([scenes]), list(zip(x.split(sizes), noise.split(sizes, 1), strict=True))


@pytest.fixture(
    params=[[3, 3], [4, 1, 2], pytest.param([9, 9], marks=pytest.mark.slow)],
    ids=["dense", "ragged", "fused"],
)
def sizes(request, monkeypatch):
    monkeypatch.setattr(paper, "CHUNK_EDGES", 300 if 9 in request.param else 40)
    return request.param


@pytest.mark.parametrize("loss", ["future", "sequence"])
def test_the_loss_and_its_gradients(sizes, loss):
    model, batch, scenes = setting(sizes, loss=loss)
    fast = model.loss(batch).per_scene
    plain = torch.stack(
        [elbo(model.networks, x, e, loss).min() / len(x) for x, e in scenes]
    )  # Eq. 11
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=0)
    parameters = list(model.parameters())
    gradients = [torch.autograd.grad(each.sum(), parameters) for each in (fast, plain)]
    for ours, theirs in zip(*gradients, strict=True):
        assert 0 < (ours - theirs).norm() + 1e-12 < 1e-3 * theirs.norm()


@torch.no_grad()
def test_forecasts_roll_out_draws_of_the_prior(sizes):
    model, batch, scenes = setting(sizes)
    fast = model.sample(batch.past, K) + batch.past.origin[:, None]
    for ours, (x, noise) in zip(fast.split(sizes, 1), scenes, strict=True):
        p = gaussian(model.networks, x[:, :OBSERVE])
        plain = [roll_out(model.networks, x[:, OBSERVE - 1], z) for z in p.mean + p.stddev * noise]
        torch.testing.assert_close(ours, torch.stack(plain)[..., :2], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_nll_is_the_negative_elbo_of_a_scenes_positions():
    model, batch, scenes = setting([4, 1, 2])
    plain = torch.stack([elbo(model.networks, x, e, "future", dims=2) for x, e in scenes])
    torch.testing.assert_close(model.negative_elbo(batch, K), plain, rtol=1e-4, atol=0)


@torch.no_grad()
def test_attention_sums_to_one_over_the_others():
    model, batch, _ = setting([4, 1, 2])
    found = model.relations(batch.past)
    totals = torch.zeros(7, 2).index_add(0, found.receiver, found.weights)
    assert np.allclose(totals.T, [1, 1, 1, 1, 0, 1, 1])
