"""Runs that earlier releases stored. Their tracks are made up.

In `release-0.7.0`, `mixed` has ragged tracks with kinds. `places` is on `made_up_recordings`, and
was stopped in its second split. `finished.csv` has that release's scores of both, for two seeds.

In `release-0.9.0`, `searched` is the whole of `search.yaml`, and was adapted to `gate.csv`.
`interrupted` is the same search, killed in its sixth trial. `gate.stream` has seen all but the last
ten frames of `live.csv`, and `streamed.csv` has the end points that it forecast after those.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load, load_file, save
from support import cli, contents, frames_of, trials

import shiftlab
from shiftlab.analysis.results import Results
from shiftlab.config.experiment import Experiment
from shiftlab.config.selection import SelectionRule
from shiftlab.evaluation.site import holds_memory
from shiftlab.execution import runner
from shiftlab.execution.checkpoints import Checkpoints
from shiftlab.execution.jobs import Job
from shiftlab.execution.runner import JobRunner
from shiftlab.models.catalog import MODELS, kind_of
from shiftlab.models.settings import BackboneSettings
from shiftlab.storage import migrations
from shiftlab.storage.migrations import NewDefault, state_for, stored_key
from shiftlab.storage.run import Run
from shiftlab.storage.weights import dump_model, load_model

HERE = Path(__file__).parent
FORECASTS = pd.read_csv(HERE / "release-0.5.0/forecasts.csv", keep_default_na=False)


@pytest.fixture(autouse=True)
def _in_a_copy(_own_directory_and_seed, request):
    named = re.search(r"0_[79]_0", request.node.name)
    release = named[0].replace("_", ".") if named else "0.5.0"
    shutil.copytree(HERE / f"release-{release}", ".", dirs_exist_ok=True)


def errors(results):
    own = results[results.metric.str.contains("ade|fde")]
    return own.set_index(["model", "seed", "domain", "metric"]).value.to_dict()


@pytest.mark.slow
def test_every_model_of_0_5_0_forecasts_as_it_did():
    stored = FORECASTS[FORECASTS.run == "all"]
    assert stored.model.nunique() == 18
    for (model, adapted, independent), rows in stored.groupby(["model", "adapted", "independent"]):
        predictor = shiftlab.load("all", model, adapted=adapted or None, trust_code=True)
        found = predictor.predict("live.csv", 2, independent=independent)
        assert found.agent.tolist() == rows.agent.tolist()
        columns = ["frame", "x", "y"]
        np.testing.assert_allclose(found[columns], rows[columns], atol=1e-4, err_msg=model)


@pytest.mark.parametrize("kind", MODELS)
def test_weights_of_0_5_0_load_and_are_stored_again_under_the_same_keys(kind):
    path = Run("all").model_path(kind, 0)
    old, new = load_file(path), load(dump_model(load_model(path), kind))
    assert new.keys() == old.keys()
    assert all(torch.equal(new[key], old[key]) for key in old)


@pytest.mark.parametrize(("kind", "old_name"), [("erm", "viewer."), ("nri", "ruler.")])
def test_newly_trained_weights_have_the_keys_of_0_5_0(kind, old_name):
    shiftlab.train("all.yaml", f"models=[{kind}]", "baselines=[]", "parallel=1", out="new")
    old, new = (load_file(Run(run).model_path(kind, 0)) for run in ("all", "new"))
    assert new.keys() >= old.keys()
    assert any(old_name in key for key in new)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "old_name"), [("erm-lodo", "viewer."), ("nri", "ruler.")])
def test_a_checkpoint_with_old_keys_resumes_to_the_same_result(name, old_name, crowds, monkeypatch):
    def with_old_key(stored):
        *parents, key = json.loads(stored)
        is_weight = parents[-1:] in (["model"], ["best"])
        return json.dumps([*parents, stored_key(key) if is_weight else key])

    monkeypatch.setattr(runner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    rule, jobs = SelectionRule.of(name), JobRunner(replace(crowds, test_domains=()), 5)
    trial = 0 if rule.leaves_one_out else None
    job = Job(name, 0, trial, kind_of(name), {"steps": 10, "hidden": 8}, rule=rule)
    *validations, finished = jobs.run(job)
    old = {with_old_key(key): each for key, each in load(validations[3].checkpoint).items()}
    assert any(old_name in key for key in old)
    *resumed, end = jobs.run(replace(job, checkpoint=save(old)))
    assert [(v.loss, v.score) for v in resumed] == [(v.loss, v.score) for v in validations]
    assert end == finished


def test_a_users_attribute_keeps_its_name_around_a_renamed_built_in_layer():
    keys = ["transform.normalizer.scale", "transform.weight", "viewer.weight"]
    stored = {"transform.ruler.scale": 0, "transform.weight": 1, "viewer.weight": 2}
    assert state_for(keys, stored) == dict(zip(keys, range(3), strict=True))


@pytest.mark.slow
def test_every_model_of_0_5_0_scores_as_it_did():
    stored = errors(shiftlab.report("all", trust_code=True))
    assert errors(shiftlab.evaluate("all", trust_code=True)) == pytest.approx(stored, rel=1e-4)


def test_a_run_of_0_1_0_scores_as_it_did():
    run = shutil.copytree(HERE / "format-1", "old")
    stored = errors(shiftlab.report(run))
    assert errors(shiftlab.evaluate(run)) == pytest.approx(stored, rel=1e-4)


OLD = " (before 0.6.0)"


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert Results.grouped([Run("resampled")])[0].common_domains == ["rink"]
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


def assert_finished_as_in_0_7_0(results):
    expected, found = errors(pd.read_csv("finished.csv")), errors(results)
    expected = {key: value for key, value in expected.items() if key[2] in set(results.domain)}
    assert expected
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_a_run_of_0_7_0_reads_no_kinds_and_no_partial_tracks(caplog):
    stored, added = errors(shiftlab.report("mixed", out="out")), Run("mixed").added
    again = pd.concat([shiftlab.evaluate("mixed"), shiftlab.evaluate("mixed", data="rink.csv")])
    assert errors(again) == pytest.approx(stored, rel=1e-4)
    assert Run("mixed").added["rink"]["digest"] == added["rink"]["digest"]
    with pytest.warns(UserWarning, match="single step: back, new"):
        found = shiftlab.load("mixed").predict("live.csv", 2)
    np.testing.assert_allclose(
        found[["x", "y"]], pd.read_csv("forecasts.csv")[["x", "y"]], atol=1e-4
    )
    assert set(shiftlab.adapt(run="mixed", data="rink.csv", shots=[4], method="default").shots) == {
        0,
        4,
    }
    assert "kind" not in caplog.text


def test_a_run_of_0_7_0_takes_more_seeds_and_compares_with_a_new_run(caplog):
    assert_finished_as_in_0_7_0(shiftlab.train("mixed.yaml", "seeds=2", out="mixed"))
    assert "keeps its defaults (partial, replay, size_weight, guess," in caplog.text
    assert Run("mixed").experiment.file.seeds == 2
    with pytest.raises(shiftlab.ShiftlabError, match=r"other settings \(data.partial\)"):
        shiftlab.train("mixed.yaml", "data.partial=true", "seeds=2", out="mixed")
    assert "ade:kind=car" in set(shiftlab.train("mixed.yaml", out="new").metric)
    assert len(Results.grouped([Run("mixed"), Run("new")])) == 1


@pytest.mark.parametrize("changed", [False, True])
def test_splits_of_0_7_0_resume_from_their_checkpoint(changed, made_up_recordings, monkeypatch):
    if changed:  # as if a later release had another default
        row = NewDefault(BackboneSettings, "jitter", 0.3, existed=True)
        monkeypatch.setattr(migrations, "NEW_DEFAULTS", (*migrations.NEW_DEFAULTS, row))
        default = staticmethod(lambda given: {"jitter": 0.9} | given)
        monkeypatch.setattr(BackboneSettings, "with_preset", default)
        assert Experiment.load("places.yaml").models["erm"].settings.jitter == 0.9
    monkeypatch.setattr("shiftlab.execution.executors.find_spec", lambda _: None)  # no Ray
    latest, read = Checkpoints.latest, []
    monkeypatch.setattr(Checkpoints, "latest", lambda *a: read.append(latest(*a)) or read[-1])
    (checkpoint,) = Path("places/splits/hotel/checkpoints").iterdir()
    content = checkpoint.read_bytes()
    results = shiftlab.sweep("places.yaml", "seeds=2", out="places")
    assert content in read
    assert_finished_as_in_0_7_0(results)
    best = Experiment.load("places/splits/hotel/best.yaml")
    assert (best.source.partial, best.models["erm"].settings.marginal_heads) == (False, False)


def test_a_file_with_kinds_keeps_the_name_that_0_7_0_gave_it(made_up_recordings):
    run = "places/splits/eth"
    stored = errors(Run(run).results.read().query("domain == 'rink'"))
    found = errors(shiftlab.evaluate(run, data="rink.csv"))
    assert {key: found[key] for key in stored} == pytest.approx(stored, rel=1e-4)
    assert list(Run(run).added) == ["rink"]


def test_a_search_of_0_9_0_opens_whole():
    stored, before = trials("searched"), contents(Path("searched"))
    assert stored.state.value_counts().to_dict() == {"complete": 6, "pruned": 2}
    scores = errors(shiftlab.report("searched", out="out"))
    assert contents(Path("searched")) == before
    assert errors(shiftlab.evaluate("searched")) == pytest.approx(scores, rel=1e-4)
    assert errors(shiftlab.sweep("search.yaml", out="searched")) == pytest.approx(scores, rel=1e-4)
    pd.testing.assert_frame_equal(trials("searched")[stored.columns], stored)
    assert Experiment.load("searched/best.yaml").models["gcrl"].settings.lr == pytest.approx(
        stored.lr[stored.score.idxmin()]
    )


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("adapted", [None, "gate"])
def test_models_of_0_9_0_forecast_as_they_did(adapted):
    predictor = shiftlab.load("searched", adapted=adapted)
    assert holds_memory(predictor.model) == bool(adapted)
    stored = pd.read_csv("forecasts.csv").groupby("origin").get_group(adapted or "trained")
    columns = ["frame", "x", "y", "probability"]
    for _ in range(2):  # a forecast leaves the model's memory as it was
        found = predictor.predict("live.csv", 2)
        np.testing.assert_allclose(found[columns], stored[columns], atol=1e-4)


def test_a_stream_of_0_9_0_goes_on_as_it_did():
    live = shiftlab.load("searched", adapted="gate").stream(resume="gate.stream")
    *_, last = (live.update(*frame) for frame in frames_of(pd.read_csv("live.csv"))[-10:])
    stored = pd.read_csv("streamed.csv")
    assert last.agents == stored.agent.tolist()
    np.testing.assert_allclose(last.paths[0, :, -1], stored[["x", "y"]], atol=1e-3)
    np.testing.assert_allclose(last.area[:, -1], stored.area, rtol=0.02)


def test_an_interrupted_search_of_0_9_0_resumes_to_its_exact_budget(monkeypatch):
    monkeypatch.setattr("shiftlab.execution.executors.find_spec", lambda _: None)  # no Ray
    latest, read = Checkpoints.latest, []
    monkeypatch.setattr(Checkpoints, "latest", lambda *a: read.append(latest(*a)) or read[-1])
    (checkpoint,) = Path("interrupted/checkpoints").iterdir()
    content, before = checkpoint.read_bytes(), trials("interrupted")
    assert before.state.tolist() == [*["complete"] * 3, "pruned", "complete", "running"]
    results = shiftlab.sweep("search.yaml", out="interrupted")
    after = trials("interrupted")
    assert content in read
    assert after.trial.tolist() == list(range(8))
    assert "running" not in set(after.state)
    kept = before.columns.drop("seconds")  # the test against the defaults adds trainings
    pd.testing.assert_frame_equal(after.loc[:4, kept], before.loc[:4, kept])
    assert after.score[5] == pytest.approx(trials("searched").score[5], rel=1e-3)
    assert set(results.model) == {"gcrl", "constant-velocity"}
