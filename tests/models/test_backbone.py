from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import prepared, trained

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import offsets_of
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import NEIGHBOURS, Batch
from shiftlab.models.losses import min_of_k, summed_distance

default_models = pytest.mark.parametrize("kind", ["gcrl", "erm"])


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(0, 99))
def test_neighbours_are_the_nearest_agents_of_the_same_scene(sizes, seed):
    past = Batch.of([walkers(sizes, seed)]).past
    here, offsets = past.positions[:, -1], offsets_of(past.sizes)
    for agent, scene in enumerate(past.scene):
        others = [j for j in range(offsets[scene], offsets[scene + 1]) if j != agent]
        nearest = sorted(others, key=lambda j: (here[j] - here[agent]).norm())[:NEIGHBOURS]
        assert [agent + away for away in past.neighbours[agent].tolist() if away] == nearest


@default_models
def test_agent_order_and_batch_neighbours_do_not_matter(kind):
    scenes = walkers([4, 9, 1])
    model = prepared(kind, [scenes])
    together = model.diverse(Batch.of([scenes]).past, 5)[:, 4:13]
    alone = scenes.select(np.array([1]))
    backwards = replace(alone, positions=alone.positions[::-1])
    assert torch.allclose(model.diverse(Batch.of([backwards]).past, 5).flip(1), together, atol=1e-4)


@default_models
def test_forecasts_turn_with_the_scene(kind):
    scenes, turn = walkers([4, 2]), np.array([[0.6, 0.8], [-0.8, 0.6]])
    model = prepared(kind, [scenes])
    turned = model.diverse(Batch.of([replace(scenes, positions=scenes.positions @ turn)]).past, 5)
    expected = model.diverse(Batch.of([scenes]).past, 5) @ torch.tensor(turn).float()
    assert torch.allclose(turned, expected, atol=1e-3)


@default_models
def test_training_in_pixels_gives_the_same_model_as_in_metres(kind):
    errors = []
    for unit in (1, 64):
        scenes = walkers([3] * 20)
        scenes = replace(scenes, positions=scenes.positions * unit)
        with repeatable():
            model = trained(kind, [scenes], steps=20)
        errors.append(score(model.diverse, Batch.of([scenes]), 20)["joint_ade"] / unit)
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)


def test_independent_draws_take_heads_by_their_logits_and_apart_in_each_scene():
    model, past = prepared("erm", [walkers([2, 1])], k=3), Batch.of([walkers([2, 1])]).past
    model.decoder.head_logits.data = torch.tensor([0.2, 0.7, 0.1]).log()
    heads, draws = model.diverse(past, 3), model.sample(past, 4000)
    nearest = (draws[:, None] - heads).square().sum((3, 4)).argmin(1)
    assert nearest[:, 0].bincount() / 4000 == pytest.approx([0.2, 0.7, 0.1], abs=0.03)
    assert (nearest[:, 0] == nearest[:, 1]).float().mean() > 0.99
    assert (nearest[:, 0] == nearest[:, 2]).float().mean() == pytest.approx(0.54, abs=0.03)


def test_min_of_k_matches_a_plain_minimum_in_value_and_gradient():
    batch = Batch.of([walkers([3, 2])])
    forecasts = torch.randn(5, 4, 12, 2, requires_grad=True)
    joint, marginal, _ = min_of_k(forecasts, batch.future, batch.past, summed_distance, [2])
    errors = (forecasts - batch.future[:, None]).norm(dim=-1).sum(-1)
    plain = sum(scene.sum(0)[:k].min() for scene in errors.split([3, 2]) for k in (2, 4))
    plain = plain + 2 * (errors.amin(1) + errors[:, :2].amin(1)).sum()
    fast = joint.sum() + 2 * marginal.sum()
    assert torch.allclose(fast, plain)
    gradients = [torch.autograd.grad(total, forecasts)[0] for total in (fast, plain)]
    assert torch.allclose(*gradients, atol=1e-4)
