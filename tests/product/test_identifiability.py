"""MCC on latents whose answer is known, and the command on a small run."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from support import cli, contents, cut, prepared, tracks_table

import shiftlab
from shiftlab.core.devices import repeatable
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.domain import Domain
from shiftlab.evaluation.examples import Examples
from shiftlab.evaluation.identifiability import LabelledAgents, Latents
from shiftlab.evaluation.probes import probe
from shiftlab.metrics.correlation import fitted_mcc, held_out_r2, signed_mcc, strong_mcc, weak_mcc
from shiftlab.metrics.registry import DEFAULT_METRIC
from shiftlab.models.batch import Batch
from shiftlab.rendering.figures.model import forecasts_figure
from shiftlab.storage.run import Run

N = 20_000
FIT = np.arange(N) < N / 2


def all_four(a, b, fit=FIT):
    in_sample = [mcc(a, b) for mcc in (signed_mcc, strong_mcc, fitted_mcc)]
    return [*in_sample, weak_mcc(a, b, fit)]


@pytest.mark.parametrize("seed", range(3))
def test_each_mcc_is_invariant_to_the_transforms_that_it_should_be(seed):
    a, other = np.random.default_rng(seed).normal(size=(2, N, 2))
    turn = np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])
    for b, expected in [
        (a * [3, 1e-6], [1, 1, 1, 1]),
        (-a, [-1, 1, 1, 1]),
        (a[:, ::-1], [0, 1, 1, 1]),
        (a @ turn, [np.cos(0.5), np.cos(0.5), 1, 1]),
        (a + other, [0.5**0.5] * 4),
        (np.column_stack([a[:, 0], other[:, 0]]), [0.5, 0.5, None, None]),
        (other, [0, 0, 0, 0]),
        (np.full((N, 2), 0.1), [0, 0, 0, 0]),
    ]:
        for found, value in zip(all_four(a, b), expected, strict=True):
            assert value is None or found == pytest.approx(value, abs=0.03)


def test_a_map_that_is_scored_where_it_was_fitted_finds_correlation_in_noise():
    a, b = np.random.default_rng(0).normal(size=(2, 200, 50))
    *_, fitted, held_out = all_four(a, b, np.arange(200) < 100)
    assert (fitted, held_out) == pytest.approx(((50 / 200) ** 0.5, 0), abs=0.05)


def test_r2_is_the_share_of_variance_that_a_latent_holds():
    truth, noise, junk = np.random.default_rng(0).normal(size=(3, N, 1))
    latent = np.hstack([5 - 2 * (truth + noise / 3), junk])
    assert held_out_r2(latent, truth, FIT) == pytest.approx(0.9, abs=0.01)
    assert held_out_r2(junk, truth, FIT) == pytest.approx(0, abs=0.01)


@pytest.mark.slow
def test_seeds_agree_on_an_s_that_encodes_the_radius():
    small = "data.scenes=600", "data.best_of=5", "data.test=[radius=0.2,radius=0.4]"
    short = "training.steps=400", "training.hidden=32", "training.batch=48", "seeds=2", "parallel=1"
    shiftlab.train("style", "data.published=false", "baselines=[]", *small, *short)
    assert "weak MCC, as GCRL's authors" in cli("identify")
    found = Run("runs/style").probes.read().groupby(["name", "metric"]).value.mean()
    assert found["s", "weak_mcc@paper"] > 0.9
    assert found["s", "r2_radius"] > 0.6
    assert found["s", "joint_ade@alone"] > found["s", "joint_ade@all"]
    assert found["z", "joint_ade@alone"] > found["z", "joint_ade@all"]
    for kind in ("domains", "modes"):
        assert imread(f"runs/style/pictures/latents/gcrl-{kind}.png").std() > 0.05


def test_one_seed_has_no_mcc_and_a_model_without_latents_is_refused(trained_run):
    before = contents(trained_run)
    with pytest.raises(ShiftlabError, match="erm: no latents"):
        shiftlab.identify(trained_run, model=["gcrl", "erm"])
    assert contents(trained_run) == before
    Path(Run(trained_run).model_path("grin", 1)).unlink()
    assert "MCC compares seeds" in cli("identify", "--run", trained_run, "--model", "grin")
    table = shiftlab.identify(trained_run, model="grin")
    assert set(table.name) == {"za", "zg"}
    assert not table.metric.str.contains("mcc").any()


def test_no_probe_example_or_picture_takes_a_filled_in_future_for_truth():
    scenes, _ = cut(tracks_table(frames=120), partial=True, stride=8)
    filled = ~scenes.mask & (np.arange(20) >= 8)
    assert filled.any()
    wrong = replace(scenes, positions=scenes.positions + 100 * filled[..., None])
    model = prepared("gcrl", [scenes.whole()], hidden=8, k=3).eval()

    def found(scenes):
        examples = Examples.of(model.diverse, scenes, 3)
        agents = LabelledAgents({Domain("t"): scenes}, torch.device("cpu"))
        assert len(Latents.of(model, agents).means["z"]) == len(agents.fit) == scenes.scored_agents
        figure = forecasts_figure(model, scenes, 3, "", DEFAULT_METRIC)
        limits = [axes.dataLim.bounds for axes in figure.axes]
        with repeatable():
            return probe(model, Batch.of([scenes]), 3), examples.errors.tolist(), limits

    assert found(wrong) == found(scenes)
