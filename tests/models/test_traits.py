"""Kinds, masks and the two sets of heads in the default networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import partial_scenes, prepared, trained

from shiftlab.core.devices import repeatable
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.scoring import score_samplers
from shiftlab.models import losses
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Shape
from shiftlab.models.layers.roughness import FLOOR, roughness_of
from shiftlab.models.layers.traits import traits_of
from shiftlab.models.ops.gaps import fill_gaps
from shiftlab.training.trainer import Trainer

default_models = pytest.mark.parametrize("kind", ["gcrl", "grin", "erm"])


def turning_by_kind(count=60):
    """All go straight while they are observed. Then cars turn left, and the others right."""
    scenes, rng = walkers([2] * count), np.random.default_rng(0)
    kind = rng.choice(["car", "pedestrian"], scenes.agents)
    turn = np.where(kind == "car", 0.1, -0.1)[:, None] * np.arange(-7, 13).clip(min=0)
    moves = 0.4 * np.exp(1j * (rng.uniform(0, 7, (scenes.agents, 1)) + turn))
    points = rng.normal(0, 5, (scenes.agents, 1)) + moves.cumsum(1)
    return replace(scenes, positions=np.stack([points.real, points.imag], -1), kind=kind)


@given(st.lists(st.booleans(), min_size=1, max_size=9), st.integers(0, 99))
def test_gaps_are_interpolated_and_the_start_is_extrapolated(seen, seed):
    mask, steps = np.array([*seen, True]), np.arange(len(seen) + 1)
    track = np.random.default_rng(seed).normal(size=(len(mask), 2)) @ [1, 1j]
    first = mask.argmax()
    velocity = (track[-1] - track[first]) / max(steps[-1] - first, 1)
    expected = np.interp(steps, steps[mask], track[mask]) + velocity * (steps - first).clip(max=0)
    filled = fill_gaps(torch.tensor(np.where(mask, track, np.nan))[None], torch.tensor(mask)[None])
    np.testing.assert_allclose(filled[0], expected, atol=1e-5)


def test_an_unknown_kind_lies_midway_between_the_known_ones():
    scenes = replace(walkers([4]), kind=np.array(["pedestrian", "tram", "car", ""]))
    shape = Shape(8, 12, (), 1, kinds=("car", "pedestrian"))
    expected = [[-0.5, 0.5, 0], [0, 0, 1], [0.5, -0.5, 0], [0, 0, 1]]
    assert traits_of(Batch.of([scenes]).past, shape).tolist() == expected


@default_models
@pytest.mark.slow
def test_the_kind_decides_the_forecast_and_is_never_screened(kind):
    scenes = turning_by_kind()
    domains = [scenes.select(np.flatnonzero(scenes.kind[::2] == name)) for name in scenes.kinds]
    with repeatable():
        model = trained(
            kind, domains, steps=100, hidden=32, batch=16, lr=0.02, mirror=False, guess=1
        )

    def error(scenes):
        batch = Batch.of([scenes])
        return (model.diverse(batch.past, 1)[0] - batch.future).norm(dim=-1).mean()

    swapped = replace(scenes, kind=np.where(scenes.kind == "car", "pedestrian", "car"))
    assert error(scenes) < error(swapped) / 2


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("gcrl", {}), ("gcrl", {"objective": "coupled"}), ("grin", {}), ("erm", {"risk": "irm"})],
)
def test_filled_in_futures_change_no_gradient(kind, settings):
    scenes, gradients = partial_scenes(), []
    unseen = ~scenes.mask & (np.arange(20) >= 8)
    for each in (scenes, replace(scenes, positions=scenes.positions + 9 * unseen[..., None])):
        with repeatable():
            model = prepared(kind, [scenes], hidden=16, **settings)
            trainer = Trainer(model, Batch.of([each]), model.settings)
            assert len(trainer.scenes.future) == scenes.agents
            trainer.training_step(trainer.scenes, 0.5)
        gradients.append([p.grad for p in model.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", ["gcrl-paper", "stgat"])
def test_a_model_that_ignores_the_mask_trains_on_whole_windows(kind):
    model = prepared(kind, [scenes := partial_scenes()])
    given_to_it = Trainer(model, Batch.of([scenes]), model.settings).scenes
    whole = Batch.of([scenes.whole()])
    assert given_to_it.past.sizes.tolist() == whole.past.sizes.tolist()
    assert torch.equal(given_to_it.past.neighbours, whole.past.neighbours)
    torch.testing.assert_close(given_to_it.velocities, whole.velocities)


@default_models
def test_both_sets_start_with_the_single_forecast(kind):
    model = prepared(kind, [scenes := partial_scenes()])
    past = Batch.of([scenes]).past
    joint, marginal = model.diverse(past, 5), model.diverse_by_agent(past, 5)
    torch.testing.assert_close(marginal[0], joint[0])
    assert not torch.allclose(marginal[1:], joint[1:], atol=1e-2)


def test_the_marginal_loss_matches_plain_minima_in_value_and_gradient():
    forecasts, target = torch.randn(9, 7, 12, 2, requires_grad=True), torch.randn(9, 12, 2)
    mask = torch.rand(9, 12) < 0.8
    errors = (forecasts - target[:, None]).norm(dim=-1) * mask[:, None]
    plain = errors.sum(2).amin(1) + losses.NESTED_WEIGHT * errors[:, :5].sum(2).amin(1)
    plain = plain + losses.FINAL_WEIGHT * 12 * errors[..., -1].amin(1)
    fast, _ = losses.marginal_min_of_k(
        forecasts.flatten(2), lambda codes: codes.unflatten(2, (12, 2)), target, mask
    )
    torch.testing.assert_close(fast, plain, atol=1e-3, rtol=0)
    gradients = [torch.autograd.grad(total.sum(), forecasts)[0] for total in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_scores_by_group_match_a_direct_computation():
    scenes = partial_scenes([4, 3, 5] * 6)
    model, batch = prepared("erm", [scenes]), Batch.of([scenes])
    found = score_samplers(model, batch, 20, seed=0)
    with torch.no_grad():  # everyone is context
        joint, marginal = (
            (sample(batch.past, 20) - batch.future).norm(dim=-1).mean(-1).numpy()
            for sample in (model.diverse, model.diverse_by_agent)
        )
    scene, scored, sightings = batch.past.scene.numpy(), scenes.scored, scenes.mask[:, :8].sum(1)
    best = np.array([joint[:, scored & (scene == own)].sum(1).argmin() for own in scene])
    groups = {"": scored, ":kind=car": scored & (scenes.kind == "car"), ":history=8": scored}
    groups[":history=3"] = scenes.mask[:, 8:].all(1) & (sightings == 3)
    for name, agents in groups.items():
        assert found[f"ade@1{name}"] == pytest.approx(joint[0, agents].mean(), rel=1e-5)
        assert found[f"ade{name}"] == pytest.approx(marginal.min(0)[agents].mean(), rel=1e-5)
        assert not name or found[f"agents{name}"] == agents.sum()
    for name in ("", ":kind=car"):
        errors = joint[best, np.arange(scenes.agents)][groups[name]]
        assert found[f"joint_ade{name}"] == pytest.approx(errors.mean(), rel=1e-5)
    assert "joint_ade:history=3" not in found


def test_roughness_tells_a_curve_from_noise():
    steps = torch.arange(8.0)
    curve, zigzag = steps + 0.05j * steps**2, steps + 0.1j * (-1) ** steps
    found = roughness_of(torch.stack([curve, zigzag]), torch.ones(2))
    sizes = torch.tensor([[0.1] * 4 + [0] * 2, [0.4] * 4 + [0.8] * 2])
    torch.testing.assert_close(found[:, :6], (sizes + FLOOR).log() / 2 + 1.5, atol=1e-3, rtol=0)
    assert (found[:, 6] / 2).tolist() == pytest.approx([5 / 6, -5 / 6], abs=1e-3)
