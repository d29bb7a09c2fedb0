"""A sweep over several held-out places."""

from pathlib import Path

import pandas as pd
import pytest
from support import cli, contents

import shiftlab
from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import ShiftlabError
from shiftlab.storage.run import Run

TINY = (
    "models={erm: {}}",
    "baselines=[constant-velocity]",
    "training={steps: 10, hidden: 8}",
    "seeds=1",
    "parallel=1",
)
TWO = "eth_ucy_splits", *TINY, "data.holdout=[hotel,zara1]"


def values(table, model="erm", metric="joint_ade"):
    return table[(table.model == model) & (table.metric == metric)].set_index("domain").value


def test_the_shipped_sweep_has_all_five_places():
    places = "eth", "hotel", "univ", "zara1", "zara2"
    for overrides in ([], ["data.holdout=All"]):
        assert Experiment.load("eth_ucy_splits", overrides).source.holdouts() == places


@pytest.mark.slow
def test_each_split_scores_as_on_its_own_and_the_mean_is_over_splits(made_up_recordings):
    shown, results = cli("train", *TWO, "--out", "run"), Run("run").results.read()
    assert "Joint best-of-20" in shown
    assert "Marginal best-of-20" in shown
    assert not results.duplicated(["model", "seed", "domain", "metric"]).any()
    alone = shiftlab.train("eth_ucy_splits", *TINY, "data.holdout=zara1")
    for metric in ("joint_ade", "fde"):
        found = values(results, metric=metric)
        assert found["zara1/alpha=64"] == values(alone, metric=metric)["alpha=64"]
        both = found["hotel/alpha=64"] + found["zara1/alpha=64"]
        assert found["mean/alpha=64"] == pytest.approx(both / 2)

    before = contents(Path("run"))
    pd.testing.assert_frame_equal(shiftlab.train(*TWO, out="run"), results)
    pd.testing.assert_frame_equal(shiftlab.report("run", out="page"), results)
    assert contents(Path("run")) == before
    with pytest.raises(ShiftlabError, match=r"other settings \(data.holdout\)"):
        shiftlab.train("eth_ucy_splits", *TINY, out="run")
    assert set(shiftlab.train(*TWO, "seeds=2", out="run").seed) == {0, 1}


@pytest.mark.slow
def test_the_commands_find_the_split_that_a_domain_names(made_up_recordings):
    shiftlab.train(*TWO, out="made")
    run = Path("made").rename("moved")
    new = shiftlab.evaluate(run, domain=["alpha=3", "Hotel/alpha=5"])
    assert set(new.domain) == {"hotel/alpha=3", "zara1/alpha=3", "hotel/alpha=5"}
    stored = set(Run(run).results.read().domain)
    assert ("mean/alpha=3" in stored, "mean/alpha=5" in stored) == (True, False)
    with pytest.raises(ShiftlabError, match="unknown split 'eth'"):
        shiftlab.evaluate(run, domain="eth/alpha=3")

    curves = shiftlab.adapt("hotel/alpha=64", run, shots=[8], method="default")
    assert set(curves.domain) == set(Run(run).adaptation.read().domain) == {"hotel/alpha=64"}
    again = shiftlab.evaluate(run, domain="alpha=64", adapted="hotel/alpha=64")
    assert values(again, "erm@hotel/alpha=64@8").to_dict() == pytest.approx(
        {"hotel-late/alpha=64": values(curves[curves.shots == 8])["hotel/alpha=64"]}
    )
    (picture,) = shiftlab.draw(run, domain="zara1", model="erm")
    assert picture.is_relative_to(run.absolute() / "splits" / "zara1")


@pytest.mark.slow
def test_every_command_shows_the_deciding_metric_for_each_split(made_up_recordings):
    def row(shown, label):
        return next(line for line in shown.splitlines() if line.startswith(label))

    settings = *TWO, "models={gcrl: {}}", "search.metric=fde@1", "data.alpha.test=64"
    shown = cli("train", *settings, "--out", "run")
    error = values(Run("run").results.read(), "gcrl", "fde@1")["hotel/alpha=64"]
    for text in (shown, cli("evaluate"), cli("report")):
        assert "FDE of a single forecast in m" in text
        assert f"{error:.3f}" in row(text, "hotel/alpha=64")
        assert row(text, "zara1/alpha=64")
    shown = cli("adapt", "--domain", "alpha=64", "--shots", 2, "--method", "mixture")
    assert shown.count("FDE of a single forecast in m") == 2
    assert " single FDE" not in shown
    shown = cli("identify")
    assert "hotel gcrl z" in shown
    assert "zara1 gcrl s" in shown
    assert len(cli("draw", "--model", "gcrl").splitlines()) == 4
    with pytest.raises(ShiftlabError, match="Give one split"):
        shiftlab.load()
