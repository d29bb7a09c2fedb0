"""Runs that earlier releases stored. `release-0.5.0` holds two, with made-up tracks."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli, contents

import shiftlab
from shiftlab.analysis.results import Results
from shiftlab.storage.run import Run

HERE = Path(__file__).parent
FORECASTS = pd.read_csv(HERE / "release-0.5.0/forecasts.csv", keep_default_na=False)


@pytest.fixture(autouse=True)
def _in_a_copy(_own_directory_and_seed):
    shutil.copytree(HERE / "release-0.5.0", ".", dirs_exist_ok=True)


def errors(results):
    own = results[results.metric.str.contains("ade|fde")]
    return own.set_index(["model", "seed", "domain", "metric"]).value.to_dict()


def test_every_model_of_0_5_0_forecasts_as_it_did():
    stored = FORECASTS[FORECASTS.run == "all"]
    assert stored.model.nunique() == 18
    for (model, adapted, independent), rows in stored.groupby(["model", "adapted", "independent"]):
        predictor = shiftlab.load("all", model, adapted=adapted or None, trust_code=True)
        found = predictor.predict("live.csv", 2, independent=independent)
        assert found.agent.tolist() == rows.agent.tolist()
        columns = ["frame", "x", "y"]
        np.testing.assert_allclose(found[columns], rows[columns], atol=1e-4, err_msg=model)


def test_every_model_of_0_5_0_scores_as_it_did():
    stored = errors(shiftlab.report("all", trust_code=True))
    assert errors(shiftlab.evaluate("all", trust_code=True)) == pytest.approx(stored, rel=1e-4)


def test_a_run_of_0_1_0_scores_as_it_did():
    run = shutil.copytree(HERE / "format-1", "old")
    stored = errors(shiftlab.report(run))
    assert errors(shiftlab.evaluate(run)) == pytest.approx(stored, rel=1e-4)


OLD = " (before 0.6.0)"


def test_a_run_whose_scenes_are_unchanged_keeps_its_names_and_gains_the_runs_step():
    assert set(shiftlab.report("all", trust_code=True).domain) == {"campus"}
    scores = shiftlab.evaluate("all", data="rink.csv", adapted="rink", model="gcrl")
    stored = Run("all").adaptation.read().query("model == 'gcrl' and shots == 16")
    assert set(scores.domain) == {"rink-late"}
    assert scores.value.iloc[0] == pytest.approx(stored.value.iloc[0], rel=1e-4)
    fast = pd.read_csv("campus.csv").eval("time_s = time_s / 10")
    with pytest.raises(shiftlab.DataError, match=r"at 0\.4 s a step"):
        shiftlab.evaluate("all", data=fast, model="erm")
    assert len(shiftlab.train("all.yaml", out="all")) > 0


@pytest.mark.parametrize("at_hand", [True, False])
def test_an_old_run_knows_its_training_tracks(at_hand):
    table = pd.read_csv("plaza.csv").eval(f"time_s = time_s + {4 * at_hand}")
    if not at_hand:
        Path("plaza.csv").unlink()
    assert set(shiftlab.evaluate("all", data=table, model="erm").domain) == {"data-seen"}


def test_a_run_whose_scenes_have_changed_forecasts_and_its_scores_are_marked(capsys):
    rows = FORECASTS.query("run == 'resampled' and model == 'erm' and not independent")
    found = shiftlab.load("resampled").predict("live.csv", 2)
    np.testing.assert_allclose(found[["frame", "x", "y"]], rows[["frame", "x", "y"]], atol=1e-4)
    before = contents(Path("resampled"))
    assert set(shiftlab.report("resampled", out="out").domain) == {"campus" + OLD}
    assert contents(Path("resampled")) == before
    assert "going by old scores" in Path("out/tables.md").read_text(encoding="utf-8")
    assert "train again: give the sweep of resampled" in cli(
        "report", "--run", "resampled", "--out", "out"
    )
    for call in (
        lambda: shiftlab.evaluate("resampled"),
        lambda: shiftlab.train("resampled.yaml", out="resampled"),
    ):
        with pytest.raises(shiftlab.ShiftlabError, match="train again"):
            call()

    shiftlab.evaluate("resampled", data="rink.csv")
    assert set(pd.read_csv("resampled/results.csv").domain) == {"campus" + OLD, "rink"}
    assert set(pd.read_csv("resampled/adaptation.csv").domain) == {"rink" + OLD}
    assert Results.grouped([Run("resampled")])[0].judged == ["rink"]
    assert len(shiftlab.load("resampled", adapted="rink").predict("live.csv")) > 0
    assert set(shiftlab.train("resampled.yaml", out="new").domain) == {"campus"}
    assert len(Results.grouped([Run("resampled"), Run("new")])) == 2


def test_old_scores_under_the_speed_shift_never_meet_new_ones():
    with Path("all/results.csv").open("a") as file:
        file.write("blind,0,speed=0.5,joint_ade,0.001\n")
    shiftlab.evaluate("all", domain="speed=0.5", model="erm")
    table = pd.read_csv("all/results.csv").query("domain != 'campus'")
    assert set(zip(table.model, table.domain, strict=True)) == {
        ("blind", "speed=0.5" + OLD),
        ("erm", "speed=0.5"),
    }
