import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import prepared

from shiftlab.analysis.reliance import findings
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation import sampling
from shiftlab.evaluation.probes import probe
from shiftlab.evaluation.scoring import score, score_by_agent
from shiftlab.models.baselines.constant_velocity import ConstantVelocity
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Shape
from shiftlab.models.settings import Settings
from shiftlab.storage.run import Run


def test_two_agents_whose_best_samples_differ():
    batch = Batch.of([walkers([2])])
    misses = torch.tensor([[0.0, 2.0], [2.0, 0.0]])[..., None, None] * torch.tensor([0.6, 0.8])
    scores = score(lambda past, k: batch.future + misses, batch, 2)
    assert scores == pytest.approx({"joint_ade": 1, "joint_fde": 1, "ade": 0, "fde": 0}, abs=1e-5)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(1, 6), st.integers(0, 99))
def test_errors_match_a_direct_computation(sizes, k, seed):
    batch = Batch.of([walkers(sizes, seed)])
    misses = np.random.default_rng(seed).normal(size=(k, sum(sizes), 12, 2))
    expected = []
    for gaps in np.split(np.linalg.norm(misses, axis=-1), np.cumsum(sizes)[:-1], axis=1):
        ade, fde = gaps.mean(2), gaps[..., -1]
        joint = ade[ade.mean(1).argmin()], fde[fde.mean(1).argmin()]
        expected += zip(*joint, ade.min(0), fde.min(0), strict=True)
    arguments = (lambda past, k: batch.future + torch.tensor(misses)), batch, k
    np.testing.assert_allclose(np.stack([*score_by_agent(*arguments).values()], 1), expected)
    assert list(score(*arguments).values()) == pytest.approx(np.mean(expected, 0))


def test_scoring_in_slices_changes_nothing(monkeypatch):
    scenes = walkers([3, 40, 1, 2, 7])
    model, batch = prepared("gcrl", [scenes]), Batch.of([scenes])
    whole = score(model.diverse, batch, 20)
    monkeypatch.setattr(sampling, "SLICE_POINTS", 1000)
    assert len(list(sampling.slices(batch, 20))) > 2
    assert score(model.diverse, batch, 20) == pytest.approx(whole, rel=1e-5)


def test_a_model_relies_on_the_parts_of_the_tracks_that_it_reads():
    class Averager(ConstantVelocity):
        """Continues at its mean velocity, which suits random walks with drift."""

        def sample(self, past, k):
            mean = past.positions.diff(dim=1).mean(1, keepdim=True)
            return (past.positions[:, -1:] + mean * torch.arange(1, 13)[:, None]).expand(
                k, -1, -1, -1
            )

    scenes = walkers([4] * 50)
    constant, averager = (
        kind(Settings(), Shape.of([scenes])) for kind in (ConstantVelocity, Averager)
    )
    batch = Batch.of([scenes])
    averaged, extrapolated = (
        score(model.sample, batch, 1)["ade"] for model in (averager, constant)
    )
    rises = [[row["value"] for row in probe(model, batch, 1)] for model in (constant, averager)]
    assert rises == [[0, 0], [0, pytest.approx(extrapolated / averaged - 1, rel=1e-4)]]


def test_a_collapsed_latent_is_reported():
    scenes = walkers([3] * 20)
    model = prepared("gcrl", [scenes])
    model.networks.s_encoder.out[-1].weight.data.zero_()
    found = probe(model, Batch.of([scenes]), 20)
    s = {row["metric"]: row["value"] for row in found if row["name"] == "s"}
    assert s == {"error_rise": 0, "active_dimensions": 0, "dimensions": 16}
    table = Run("run").probes.frame([{"model": "gcrl", "seed": 0, **row} for row in found])
    assert "s COLLAPSED" in findings(table, ["gcrl"])[0]
