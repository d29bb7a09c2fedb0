import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import prepared

from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation import scoring as metrics
from shiftlab.evaluation.probes import probe
from shiftlab.evaluation.scoring import score
from shiftlab.models.baselines.constant_velocity import ConstantVelocity
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Shape
from shiftlab.models.settings import Settings
from shiftlab.rendering.terminal.summary import findings
from shiftlab.storage.folder import Run


def test_two_agents_whose_best_samples_differ():
    batch = Batch.of([walkers([2])])
    misses = torch.tensor([[0.0, 2.0], [2.0, 0.0]])[..., None, None] * torch.tensor([0.6, 0.8])
    scores = metrics.score(lambda past, k: batch.future + misses, batch, 2)
    assert scores == pytest.approx({"joint_ade": 1, "joint_fde": 1, "ade": 0, "fde": 0}, abs=1e-5)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(1, 6), st.integers(0, 99))
def test_errors_match_a_plain_version(sizes, k, seed):
    batch = Batch.of([walkers(sizes, seed)])
    misses = np.random.default_rng(seed).normal(size=(k, sum(sizes), 12, 2))
    totals = np.zeros(4)
    for gaps in np.split(np.linalg.norm(misses, axis=-1), np.cumsum(sizes)[:-1], axis=1):
        ade, fde = gaps.mean(2), gaps[..., -1]
        totals += [ade.sum(1).min(), fde.sum(1).min(), ade.min(0).sum(), fde.min(0).sum()]
    scores = metrics.score(lambda past, k: batch.future + torch.tensor(misses), batch, k)
    assert list(scores.values()) == pytest.approx(totals / sum(sizes))


def test_scoring_in_slices_changes_nothing(monkeypatch):
    scenes = walkers([3, 40, 1, 2, 7])
    model, batch = prepared("gcrl", [scenes]), Batch.of([scenes])
    whole = metrics.score(model.diverse, batch, 20)
    monkeypatch.setattr(metrics, "POINTS_AT_ONCE", 1000)
    assert len(list(metrics.slices(batch, 20))) > 2
    assert metrics.score(model.diverse, batch, 20) == pytest.approx(whole, rel=1e-5)


def test_a_model_leans_on_the_parts_of_the_tracks_that_it_reads():
    class Averager(ConstantVelocity):
        """Goes on at its mean velocity, which random walks with drift reward."""

        def sample(self, past, k):
            mean = past.positions.diff(dim=1).mean(1, keepdim=True)
            return (past.positions[:, -1:] + mean * torch.arange(1, 13)[:, None]).expand(
                k, -1, -1, -1
            )

    scenes = walkers([4] * 50)
    plain, averager = (
        kind(Settings(), Shape.of([scenes])) for kind in (ConstantVelocity, Averager)
    )
    batch = Batch.of([scenes])
    ours, theirs = (score(model.sample, batch, 1)["ade"] for model in (averager, plain))
    rises = [[row["value"] for row in probe(model, batch, 1)] for model in (plain, averager)]
    assert rises == [[0, 0], [0, pytest.approx(theirs / ours - 1, rel=1e-4)]]


def test_a_collapsed_latent_is_reported():
    scenes = walkers([3] * 20)
    model = prepared("gcrl", [scenes])
    model.networks.s_encoder.out[-1].weight.data.zero_()
    found = probe(model, Batch.of([scenes]), 20)
    s = {row["metric"]: row["value"] for row in found if row["name"] == "s"}
    assert s == {"error_rise": 0, "active_dimensions": 0, "dimensions": 16}
    table = Run("run").probes.frame([{"model": "gcrl", "seed": 0, **row} for row in found])
    assert "s COLLAPSED" in findings(table, ["gcrl"])[0]
