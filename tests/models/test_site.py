"""How the default networks use a site's earlier tracks, and weigh their forecasts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_t
from support import partial_scenes, prepared

from shiftlab.core.devices import repeatable
from shiftlab.envs.sources.floorplans import FloorPlans
from shiftlab.evaluation.site import replayed_for
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Shape
from shiftlab.models.layers.mixture import MixtureHead
from shiftlab.training.optimizer import Optimizer

KINDS = ["gcrl", "grin", "erm"]


@pytest.fixture(scope="module")
def site():
    return FloorPlans(train=[1], test=[2], minutes=2, stride=20).load().train["site-1"]


def pasts(model, site):
    return Batch.of([site]).past, Batch.of([replayed_for(model, site)]).past


def guess(model, past):
    with repeatable(), torch.no_grad():
        return model.diverse(past, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_precedents_change_a_forecast_and_an_empty_memory_does_not(kind, site):
    model = prepared(kind, [site])
    without, informed = pasts(model, site)
    empty = replace(informed, precedents=0 * informed.precedents)
    assert torch.equal(guess(model, empty), guess(model, without))
    assert not torch.allclose(guess(model, informed), guess(model, without))
    assert not prepared(kind, [site], memory=False).uses_site_memory()


def test_only_s_sees_the_site(site):
    model = prepared("gcrl", [site])
    without, informed = map(model.posteriors, pasts(model, site))
    assert torch.equal(without["z"].mean, informed["z"].mean)
    assert not torch.allclose(without["s"].mean, informed["s"].mean)


def test_the_papers_models_and_protocols_have_no_memory(site):
    assert not any(prepared(f"{n}-paper", [site]).uses_site_memory() for n in ("gcrl", "grin"))
    usual = FloorPlans(train=[1], test=[2], minutes=2, stride=20, replay=False).load()
    assert not prepared("gcrl", list(usual.train.values())).uses_site_memory()


@pytest.mark.parametrize("share", [0, 0.25])
def test_training_hides_the_kinds_of_some_whole_scenes(share):
    scenes = partial_scenes([3] * 400)
    view, _ = prepared("erm", [scenes], hide_kinds=share).transform.training_view(
        Batch.of([scenes])
    )
    unknown = view.past.scene_mean(view.traits[:, 2])
    assert set(unknown.tolist()) <= {0, 1}
    assert unknown.mean() == pytest.approx(share, abs=0.06)


def test_a_turned_site_gives_turned_forecasts(site):
    model, turn = prepared("erm", [site]), torch.tensor([[0.0, 1], [-1, 0]])
    _, past = pasts(model, site)
    vectors, scalars = past.precedents.float().tensor_split([14], dim=2)
    precedents = torch.cat([(vectors.unflatten(2, (7, 2)) @ turn).flatten(2), scalars], 2)
    turned = replace(past, positions=past.positions @ turn, precedents=precedents)
    moving = past.mask[:, -2]
    expected = (guess(model, past) @ turn)[:, moving]
    assert torch.allclose(guess(model, turned)[:, moving], expected, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "by_agent"), [(20, True), (20, False), (1, True), (26, True)])
def test_a_mixture_weighs_the_diverse_set_by_its_input(kind, k, by_agent, site):
    model, past = prepared(kind, [site]), Batch.of([site]).past
    with repeatable(), torch.no_grad():
        found = model.mixture(past, k, by_agent)
    with repeatable(), torch.no_grad():
        expected = (model.diverse_by_agent if by_agent else model.diverse)(past, k)
    assert torch.equal(found.paths, expected)
    assert torch.allclose(found.probabilities.sum(0), torch.tensor(1.0), atol=1e-5)
    assert (found.scales > 0).all()
    assert k == 1 or found.probabilities.std(1).min() > 0


def test_a_mixture_head_learns_the_true_weights_and_scales():
    """Agents of one code go left with 0.8, and those of the other with 0.3 and twice the spread."""
    head, count = MixtureHead(Shape(8, 1, (), 1), 2, 2), 4000
    second = torch.arange(count) % 2
    code, centres = torch.eye(2)[second], torch.tensor([[-5.0, 0], [5, 0]])
    right = (torch.rand(count) > 0.8 - 0.5 * second).long()
    noise = multivariate_t([0, 0], df=4, seed=0).rvs(count) * 0.1 * (1 + second[:, None].numpy())
    truth = centres[right] + torch.tensor(noise, dtype=torch.float32)
    distances, optimizer = (
        torch.cdist(truth, centres)[..., None],
        Optimizer([*head.parameters()], 0),
    )
    for step in range(150):
        head.zero_grad()
        head.loss(code, distances, torch.ones(count, 1)).mean().backward()
        optimizer.step(0.02 * (1 - step / 150))
    paths = centres[:, None, None].expand(2, 2, 1, 2)
    with torch.no_grad():
        found = head.forecast(code[:2], torch.ones(2), paths, paths)
    assert found.probabilities[0].tolist() == pytest.approx([0.8, 0.3], abs=0.03)
    deviations = np.sqrt(2) * np.array([[0.1, 0.2]] * 2)
    assert found.scales[:, :, 0, 0].numpy() == pytest.approx(deviations, rel=0.12)
