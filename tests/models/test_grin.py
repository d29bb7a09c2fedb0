"""What makes both presets GRIN, and what the default learns."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_t
from support import prepared, trained
from torch.utils.flop_counter import FlopCounterMode

from shiftlab.core.devices import repeatable
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.charged import Charged
from shiftlab.evaluation.evaluator import Evaluator
from shiftlab.models.batch import Batch
from shiftlab.models.grin.dynamics import Arena, PairDynamics
from shiftlab.models.layers import graph
from shiftlab.models.losses import student_t_nll

both_presets = pytest.mark.parametrize("kind", ["grin", "grin-paper"])
SIZES = [4, 1, 13, 2]


def perturbed(kind, scenes, **settings):
    """A model none of whose weights is still zero, so that every path carries a signal."""
    model = prepared(kind, [scenes], hidden=16, **settings).requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return model


def at_means(model, scenes, **changes):
    """Roll out the prior's means, each plus its change."""
    encoded = model.networks.encode(Batch.of([scenes]).past)
    z = {name: (p.mean + changes.get(name, 0))[:, None] for name, p in encoded.prior.items()}
    return model.networks.decode(encoded, z)[:, 0, :, :2]


@both_presets
@pytest.mark.parametrize("anchored", [False, True])
def test_the_order_of_agents_does_not_matter(kind, anchored):
    scenes = replace(walkers([13]), anchored=anchored)
    model, order = perturbed(kind, scenes), np.random.default_rng(0).permutation(13)
    shuffled = replace(scenes, positions=scenes.positions[order])
    expected = at_means(model, scenes)[order]
    torch.testing.assert_close(at_means(model, shuffled), expected, atol=1e-4, rtol=1e-4)


@both_presets
@pytest.mark.parametrize("dgl", [True, False])
def test_other_scenes_in_the_batch_do_not_matter(kind, dgl, monkeypatch):
    monkeypatch.setattr(graph, "MIN_DGL_SLOTS", 1 if dgl else math.inf)
    scenes = walkers(SIZES)
    model = perturbed(kind, scenes)
    alone = torch.cat([at_means(model, scenes.select(np.array([n]))) for n in range(len(SIZES))])
    torch.testing.assert_close(at_means(model, scenes), alone, atol=1e-4, rtol=1e-4)


@both_presets
def test_an_intention_never_enters_the_attention(kind, monkeypatch):
    scenes = walkers([4])
    model, seen = perturbed(kind, scenes), []
    networks, change = model.networks, torch.eye(4)[:, :1]
    owner, name = (networks, "relations") if kind == "grin" else (networks.decoder, "attention")
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: seen.append(original(*args)) or seen[-1])
    usual, intended, _ = (
        at_means(model, scenes, **z) for z in ({}, {"za": change}, {"zg": change})
    )
    decoded = seen[len(seen) // 3 - 1 :: len(seen) // 3]  # the default's encoder also asks
    assert torch.equal(decoded[0], decoded[1])
    assert not torch.equal(decoded[0], decoded[2])
    # The others learn of the first agent's intention only from the moves that it then makes.
    differs = (intended != usual).any(-1)
    assert differs[:, 0].tolist() == [True, False, False, False]
    assert differs[:, -1].all()


@both_presets
@pytest.mark.parametrize(
    ("fixed", "varying"), [("none", {"za", "zg"}), ("zg", {"za"}), ("za", {"zg"}), ("both", set())]
)
def test_an_ablation_fixes_its_latents(kind, fixed, varying):
    scenes = walkers([4, 3])
    model, batch = perturbed(kind, scenes, deterministic=fixed), Batch.of([scenes])
    spreads = {name: model.vary(batch.past, 5, name).std(0).max() for name in ("za", "zg")}
    assert {name for name, spread in spreads.items() if spread > 2e-6} == varying
    assert (model.diverse(batch.past, 5).std(0).max() > 2e-6) == bool(varying)
    assert (model.negative_elbo(batch, 2) is None) == (fixed != "none")
    assert model.loss(batch).per_scene.isfinite().all()


@both_presets
@pytest.mark.parametrize("measured", [False, True])
def test_a_refresh_forecasts_on_from_the_forecast_so_far(kind, measured):
    scenes = replace(walkers(SIZES), anchored=True)
    if measured:
        scenes = replace(scenes, velocities=np.gradient(scenes.positions, axis=1))
    model = perturbed(kind, scenes, refresh=5, deterministic="both")
    assert model.segment == 4  # the longest that divides the 12 steps
    track = scenes.positions[:, :8]
    velocities = scenes.velocities[:, :8] if measured else None
    for _ in range(3):
        recent = replace(scenes, positions=track[:, -8:])
        past = Batch.of([replace(recent, velocities=velocities)]).past
        encoded = model.networks.encode(past)
        segment = model.networks.decode(encoded, model.networks.diverse(encoded, 1))[:, 0]
        track = np.concatenate([track, segment[..., :2] + past.origin[:, None]], axis=1)
        velocities = np.concatenate([velocities[:, 4:], segment[..., 2:]], 1) if measured else None
    past = Batch.of([scenes]).past
    for future in model.sample(past, 30) + past.origin[:, None]:
        assert np.allclose(future, track[:, 8:], atol=2e-3)


@both_presets
def test_every_segment_of_a_refreshed_model_is_trained(kind):
    scenes = walkers(SIZES)
    model, batch = perturbed(kind, scenes, refresh=4), Batch.of([scenes])
    batch.future.requires_grad_()
    model.loss(batch).per_scene.sum().backward()
    assert batch.future.grad.abs().sum((0, 2)).gt(0).all()


@pytest.mark.slow
@both_presets
def test_the_work_on_a_sparse_graph_grows_with_the_agents(kind):
    def operations(agents):
        scenes = walkers([agents])
        model, batch = prepared(kind, [scenes], hidden=16, neighbours=5), Batch.of([scenes])
        with FlopCounterMode(display=False) as counter:
            model.loss(batch).per_scene.sum().backward()
            assert model.sample(batch.past, 2).isfinite().all()
        return counter.get_total_flops()

    assert 0 < operations(1000) < 4.1 * operations(250)


def test_the_pair_dynamics_turn_and_mirror_with_the_scene():
    dynamics, edges = PairDynamics(), graph.connect(Batch.of([walkers([5])]).past)
    torch.nn.init.normal_(dynamics.out.weight)
    state, relation = torch.randn(5, 4, 3), torch.randn(20, 3)
    flip = torch.block_diag(*[torch.tensor([[0.6, 0.8], [0.8, -0.6]])] * 2)
    torch.testing.assert_close(
        dynamics(edges, flip @ state, relation), flip @ dynamics(edges, state, relation)
    )


def test_an_elastic_arena_reflects_like_a_mirror():
    arena = Arena()
    arena.fit(torch.tensor([[0.0, 0], [10, 0], [0, 4], [10, 4]]))
    arena.rebound.data.fill_(1 / 3)
    states = torch.tensor([[10.2, 2, 0.5, 0.1], [5, 2, 0.5, 0.1], [30, 2, -0.5, 0]])[..., None]
    expected = torch.tensor([[9.8, 2, -0.5, 0.1], [5, 2, 0.5, 0.1], [30, 2, -0.5, 0]])
    torch.testing.assert_close(arena(states)[..., 0], expected)
    torch.testing.assert_close(arena.normalize(torch.tensor([[10.0, 4]])), torch.tensor([[1, 0.4]]))


def test_the_likelihood_is_students_density():
    point = np.array([0.3, -1.2])
    expected = -multivariate_t(np.zeros(2), 0.25 * np.eye(2), df=4).logpdf(point)
    found = student_t_nll(torch.tensor(point @ point), torch.tensor(0.5).log(), df=4)
    assert found.item() == pytest.approx(expected)


@pytest.mark.slow
def test_the_default_learns_who_attracts_whom_from_motion_alone():
    dataset = Charged(scenes=1000, observe=30, predict=5, particles=3).load()
    splits = dataset.splits
    with repeatable():
        model = trained("grin", [replace(splits.train["box"], charges=None)], steps=800, hidden=32)
    straight = prepared("constant-velocity", [splits.train["box"]])
    evaluator = Evaluator(dataset, dataset.domain("box"), 20, torch.device("cpu"))
    ours, theirs = (evaluator.evaluate(m, 0)[0] for m in (model, straight))
    assert ours["sign_accuracy"] > 0.9
    assert ours["joint_ade@1"] < 0.6 * theirs["joint_ade@1"]

    scenes = Charged(scenes=200, observe=30, predict=5, particles=3).simulate(
        "test", {"neutral": 1}
    )
    found = model.relations(Batch.of([scenes]).past)
    neutral = (scenes.charges[found.receiver] * scenes.charges[found.sender]) == 0
    assert found.weights[neutral].abs().mean() < 0.05 * found.weights[~neutral].abs().mean()
