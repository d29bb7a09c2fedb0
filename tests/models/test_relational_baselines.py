"""What defines each of GRIN's baselines."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import prepared, trained

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import Batch
from shiftlab.models.layers.graph import connect
from shiftlab.models.layers.recurrent import lstm_step
from shiftlab.testing import forecast
from shiftlab.training.optimizer import MAX_GRAD_NORM
from shiftlab.training.trainer import fit, one_cycle

SCENES = walkers([3, 1, 4])
SENDERS = [[1, 2], [0, 2], [0, 1], [], [5, 6, 7], [4, 6, 7], [4, 5, 7], [4, 5, 6]]


def springs(count, agents, seed, rewired_at=None):
    """Each pair has a spring or none. Return the scenes, and the springs at their end."""
    rng = np.random.default_rng(seed)
    wirings = np.triu(rng.integers(0, 2, (2, count, agents, agents)), 1)
    wirings += wirings.swapaxes(2, 3)
    place, velocity = rng.normal(size=(2, count, agents, 2)) * [[[[1]]], [[[0.2]]]]
    track, wiring = [], wirings[0]
    for step in range(14):
        wiring = wirings[1] if step == rewired_at else wiring
        velocity = velocity + 0.1 * (wiring @ place - wiring.sum(2, keepdims=True) * place)
        track.append(place := place + velocity)
    positions = np.stack(track, 2).reshape(-1, 14, 2)
    return Scenes.episodes(positions, np.full(count, agents), 12, f"springs-{seed}"), wiring


@pytest.mark.slow
def test_nri_recovers_which_pairs_have_a_spring():
    with repeatable():
        model = trained("nri", [springs(2000, 3, 0)[0]], steps=350, batch=48, windows=4, lr=0.01)
    scenes, wiring = springs(200, 3, 1)
    found = model.relations(Batch.of([scenes]).past)
    truth = wiring.reshape(-1, 3)[found.receiver, found.sender % 3]
    right = (found.weights.argmax(1).numpy() == truth).mean()
    assert max(right, 1 - right) > 0.9  # which type means a spring is up to the model


@pytest.mark.slow
def test_dnris_learned_prior_tells_the_decoder_of_a_spring_that_has_come_or_gone():
    def scenes(count, seed):
        found, _ = springs(count, 2, seed, rewired_at=5)
        return replace(found, features=found.features[:, :10])

    with repeatable():
        model = trained("dnri", [scenes(2000, 0)], steps=250, batch=48, lr=0.01)
    test, types = Batch.of([scenes(200, 1)]), []
    informed = score(model.sample, test, 1)["ade"]
    assert (
        informed
        < 0.25 * score(prepared("constant-velocity", [scenes(1, 0)]).sample, test, 1)["ade"]
    )

    model.encoder.logits.requires_grad_(False).weight.zero_()
    model.encoder.logits.bias.zero_()
    model.decoder.register_forward_pre_hook(lambda _, inputs: types.append(inputs[3]))
    assert score(model.sample, test, 1)["ade"] > 3 * informed
    assert len(torch.stack(types).unique(dim=0)) == 4, "the edges are drawn at each step"


def pair(normalizer, receiver, sender):
    return torch.cat([(sender - receiver) * normalizer.scale.sqrt(), receiver * normalizer.scale])


def test_nris_forecast_and_bound_are_those_of_the_equations():
    scenes = walkers([3, 1, 4], predict=3)
    model, batch = prepared("nri", [scenes]).requires_grad_(False), Batch.of([scenes])
    model.encoder.classify[-1].bias += torch.tensor([0, 50])  # every edge has the second type
    normalizer, decoder = model.normalizer, model.decoder
    state, track = normalizer.observed(batch.past)[:, -1], [batch.past.positions[:, -1]]
    for _ in range(3):
        changes = []
        for own, senders in zip(state, SENDERS, strict=True):
            messages = [
                decoder.messages[1](pair(normalizer, own, state[j])[None])[0] for j in senders
            ]
            received = torch.cat([own * normalizer.scale, sum(messages, torch.zeros(32))])
            changes.append(decoder.out(decoder.update(received[None]))[0])
        state = state + torch.cat([state[:, 2:], 0 * state[:, 2:]], 1) + 0.2 * torch.stack(changes)
        track.append(state[:, :2] * normalizer.step + normalizer.centre)
    track = torch.stack(track, 1)
    assert torch.allclose(forecast(model, scenes, k=2), track[:, 1:], atol=1e-4)

    moves = torch.distributions.Normal(track.diff(dim=1), 0.3 * normalizer.step)
    nll = -moves.log_prob(batch.velocities).sum((1, 2))
    edges = torch.tensor([3 * 2, 0, 4 * 3])
    expected = torch.stack([part.sum() for part in nll.split([3, 1, 4])]) + edges * math.log(2)
    assert torch.allclose(model.negative_elbo(batch, 2), expected[:, None], rtol=1e-4)


def test_one_step_of_an_lstm_is_torchs():
    lstm, inputs, state = torch.nn.LSTM(3, 5), torch.randn(300, 3), torch.randn(2, 1, 300, 5)
    _, expected = lstm(inputs[None], tuple(state))
    torch.testing.assert_close(
        torch.stack(lstm_step(lstm, inputs, *state[:, 0])), torch.cat(expected)
    )


def test_fuzzy_attention_is_that_of_the_equations_and_forecasts_one_future():
    model, past = prepared("fqa", [SCENES]), Batch.of([SCENES]).past
    fuzzy, graph = model.attention, connect(past)
    state, memory = model.normalizer.observed(past)[:, -1], torch.randn(8, 32)
    expected = []
    for i, senders in enumerate(SENDERS):
        responses = []
        for j in senders:
            gap = pair(model.normalizer, state[i], state[j])
            units = [part / part.norm() for part in (gap[:2], gap[2:4])]
            keys, queries = fuzzy.key_query(torch.cat([gap, *units, memory[i], memory[j]])).view(
                2, 8, 4
            )
            yes = ((keys * queries).sum(1) + fuzzy.bias).sigmoid().repeat_interleave(6)
            cue = torch.cat([gap[:2], memory[j]])[None]
            responses.append(fuzzy.project(yes * fuzzy.yes(cue)[0] + (1 - yes) * fuzzy.no(cue)[0]))
        expected.append(fuzzy.out(torch.stack(responses or [torch.zeros(32)]).amax(0)))
    found = fuzzy(graph, model.normalizer.pairs(graph, state), memory)
    assert torch.allclose(found, torch.stack(expected), atol=1e-5)
    assert len(forecast(model, SCENES).unique(dim=0)) == 1


def test_generator_and_discriminator_each_lower_their_own_loss():
    scenes = walkers([5])
    model, batch = prepared("social-gan", [scenes], steps=3, adversarial=1), Batch.of([scenes])
    plain = copy.deepcopy(model)
    with repeatable():
        fit(model, batch, model.settings)

    discriminator = list(plain.discriminator.parameters())
    generator = [p for name, p in plain.named_parameters() if not name.startswith("discriminator")]
    optimisers = [torch.optim.Adam(part, betas=(0.9, 0.99)) for part in (generator, discriminator)]
    with repeatable():
        for step in range(3):
            torch.randperm(1)
            loss = plain.loss(batch)
            costs = loss.per_scene, loss.adversaries["discriminator"]
            for cost, part in zip(costs, (generator, discriminator), strict=True):
                gradients = torch.autograd.grad(cost, part, retain_graph=True)
                for parameter, gradient in zip(part, gradients, strict=True):
                    parameter.grad = gradient
                torch.nn.utils.clip_grad_norm_(part, MAX_GRAD_NORM)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = model.settings.lr * one_cycle((step + 0.5) / 3)
                optimiser.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=2e-4, rtol=0)


def test_the_discriminator_learns_to_tell_an_untrained_generators_tracks():
    batch = Batch.of([scenes := walkers([4] * 20)])
    with repeatable():
        model = prepared("social-gan", [scenes], steps=80, k=1)
        fit(model, batch, model.settings, list(model.discriminator.parameters()))
        assert model.loss(batch).adversaries["discriminator"].mean() < 0.3 * 2 * math.log(2)


@pytest.mark.parametrize("kind", ["nri", "dnri", "fqa", "social-gan"])
def test_a_forecast_depends_only_on_its_own_scene_in_any_unit(kind):
    def first_agents(scale=1.0, moved=None):
        scenes = replace(SCENES, positions=scale * SCENES.positions)
        with repeatable():
            model = prepared(kind, [scenes])
        if moved is not None:
            scenes.positions[moved, 7] += 1
            scenes.positions[moved + 1, 7] -= 1
        return forecast(model, scenes)[:, 0] / scale

    usual = first_agents()
    assert torch.allclose(first_agents(scale=3.28), usual, atol=1e-4)
    assert torch.allclose(first_agents(moved=5), usual, atol=1e-6)
    assert not torch.allclose(first_agents(moved=1), usual, atol=1e-6, rtol=0)
