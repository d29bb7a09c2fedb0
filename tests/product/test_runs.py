import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, cli, command, contents

import shiftlab
from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import file_name
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.execution.jobs import Job
from shiftlab.execution.runner import JobRunner
from shiftlab.storage.finding import folder_for, latest_run
from shiftlab.storage.run import Run
from shiftlab.storage.store import process_label

QUICK = (*SMALL, "models={erm: {}}", "baselines=[]", "seeds=1")


def means(results, metric="joint_ade"):
    return results[results.metric == metric].groupby(["model", "domain"]).value.mean()


def test_erm_breaks_under_the_shift_and_gcrl_stays_level_with_blind(trained_run):
    ade = means(Run(trained_run).results.read())
    assert ade["erm", "alpha=8"] < 0.95 * ade["blind", "alpha=8"]
    assert ade["erm", "alpha=64"] > 1.5 * ade["blind", "alpha=64"]
    assert ade["gcrl"].nunique() == ade["grin"].nunique() == 1
    assert ade["grin", "alpha=64"] < 0.9 * ade["constant-velocity", "alpha=64"]
    assert ade["gcrl", "alpha=64"] < 1.05 * ade["blind", "alpha=64"]
    assert ade["gcrl", "alpha=64"] < 0.9 * ade["constant-velocity", "alpha=64"]


def test_a_finished_run_is_shown_again_and_left_as_it_is(trained_run):
    before = contents(trained_run)
    screen = cli("train", trained_run / "settings.yaml", "--out", trained_run).splitlines()[1:]
    assert contents(trained_run) == before
    verdict, *screen, _ = screen  # a pipe gets the verdict and the next command unbroken
    assert verdict.startswith("Use ")
    assert max(map(len, screen)) <= 80
    assert screen[1].split() == ["domain", "gcrl", "grin", "erm", "blind", "constant-velocity"]
    assert [cell.count("±") for cell in screen[2].split()] == [0, 1, 1, 1, 1, 0]
    assert "alpha=64" in screen[5]
    assert screen[-5].startswith("Leans on channel alpha: erm (error +")
    assert screen[-4] == "Does not lean on it: gcrl, grin, blind, constant-velocity"
    assert screen[-3].startswith("Latents of gcrl: z ")
    assert screen[-2].startswith("Latents of grin: za ")
    assert "COLLAPSED" not in screen[-3] + screen[-2]


def test_one_seed_has_no_error_bar():
    shown = cli("train", "ood", *QUICK)
    assert "one seed" in shown
    assert "±" not in shown


def test_evaluate_repeats_the_stored_scores_and_adds_new_domains(trained_run):
    stored = Run(trained_run).results.read()
    key = ["model", "seed", "domain", "metric"]
    again = shiftlab.evaluate(trained_run)
    pd.testing.assert_frame_equal(*(t.sort_values(key, ignore_index=True) for t in (again, stored)))
    new = shiftlab.evaluate(trained_run, domain="alpha=2.5", model="erm")
    assert set(new.domain + new.model) == {"alpha=2.5erm"}
    assert len(Run(trained_run).results.read()) == len(stored) + len(new)


def test_other_settings_never_overwrite_a_run():
    shiftlab.train("ood", *QUICK)
    before = contents(Path("runs/ood"))
    with pytest.raises(ShiftlabError, match=r"other settings \(models.erm.k\)"):
        shiftlab.train("ood", *QUICK, "models.erm.k=2", out="runs/ood")
    for _ in range(2):
        shiftlab.train("ood", *QUICK, "models.erm.k=2")
    assert sorted(path.name for path in Path("runs").glob("o*")) == ["ood", "ood-2"]
    assert contents(Path("runs/ood")) == before
    assert latest_run().path.name == "ood-2"


def test_a_run_of_a_newer_format_is_skipped_when_a_folder_is_chosen():
    Path("runs/ood").mkdir(parents=True)
    Path("runs/ood/run.json").write_text(json.dumps({"format": 2}))
    assert str(folder_for(Experiment.load("ood"), None)) == "runs/ood-2"


def test_work_on_several_splits_names_each_held_out_place(made_up_recordings, caplog):
    untrained = "models=[constant-velocity]", "baselines=[]", "seeds=1", "parallel=1"
    shiftlab.train("eth_ucy_splits", *untrained, "data.holdout=[hotel,zara1]")
    caplog.clear()
    shiftlab.evaluate(domain="alpha=3")
    assert caplog.messages == ["With hotel held out", "With zara1 held out"]


def test_a_folder_with_other_files_is_refused():
    Path("settings.yaml").write_text("mine")
    with pytest.raises(ShiftlabError, match="not an empty folder"):
        shiftlab.train("ood", *QUICK, out=".")
    assert contents(Path()) == {Path("settings.yaml"): b"mine"}


def test_a_second_command_on_a_folder_is_refused(trained_run):
    with Run(trained_run).store.locked():
        done = command("evaluate", "--run", trained_run)
    assert (done.returncode, done.stderr) == (
        1,
        f"Error: Another command is working on {trained_run}: {process_label()}\n",
    )


@pytest.mark.slow
def test_a_test_domain_changes_no_weight_and_changed_data_is_noticed(made_up_recordings):
    arguments = "eth_ucy", "training.steps=10", "models.grin.steps=10", "seeds=1", "parallel=1"
    arguments += "data.alpha.test=[1,64]", "data.validate_on=30", "training.hidden=16"
    first = shiftlab.train(*arguments, out="first")
    path = made_up_recordings / "biwi_eth.txt"
    np.savetxt(path, np.loadtxt(path) * [1, 1, 10, 10])
    second = shiftlab.train(*arguments, out="second")
    assert contents(Path("first/models")) == contents(Path("second/models"))
    assert (means(second) > 2 * means(first)).all()
    with pytest.raises(ShiftlabError, match=r"data has changed .* \(test/eth\)"):
        shiftlab.evaluate("first")


def test_the_validation_score_is_a_mean_over_domains_and_not_agents(crowds):
    def missing_by(error, agents):
        positions = np.zeros((agents, 20, 2))
        positions[:, 8:, 0] = error
        return Scenes.episodes(positions, np.array([agents]), 8, "still")

    validation = {"a": missing_by(1000, 1), "b": missing_by(0, 99)}
    dataset = Dataset({"a": walkers([2])}, validation, (), crowds.splits)
    first, _ = JobRunner(dataset, 20).run(Job("erm", 0, 0, "erm", {"steps": 1}))
    assert first.score == pytest.approx(500, abs=1)


def test_a_model_that_diverges_is_reported_and_the_others_are_kept():
    with pytest.raises(ShiftlabError, match="erm seed 0 diverged: at "):
        shiftlab.train("ood", *QUICK, "models.erm.lr=1e30", "baselines=[blind]", "parallel=1")
    assert Run("runs/ood").trained() == {"blind": [0]}


def test_damage_and_a_newer_format_are_named(trained_run):
    weights = Run(trained_run).model_path("erm", 1)
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(ShiftlabError, match=r"seed-1\.safetensors is damaged"):
        shiftlab.evaluate(trained_run)
    (trained_run / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ShiftlabError, match="has format 2"):
        shiftlab.evaluate(trained_run)


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr("os.fsync", no_space)
    with pytest.raises(ShiftlabError, match=r"Cannot write .*file: No space left on device"):
        Run(tmp_path).store.write(tmp_path / "file", "new")
    assert contents(tmp_path) == {Path("file"): b"old"}


@pytest.mark.slow
def test_more_seeds_extend_a_run_and_fewer_are_other_settings(monkeypatch):
    monkeypatch.setenv("SHIFTLAB_RUNS", "elsewhere/")
    first = shiftlab.train("ood", *QUICK)
    more = shiftlab.train("ood", *QUICK, "seeds=2")
    pd.testing.assert_frame_equal(more[more.seed == 0], first)
    assert latest_run().trained() == {"erm": [0, 1]}
    shiftlab.train("ood", *QUICK)
    assert sorted(path.name for path in Path("elsewhere").iterdir()) == ["ood", "ood-2"]


def test_a_report_tells_finished_from_stopped(trained_run):
    assert len(shiftlab.report(trained_run)) == len(Run(trained_run).results.read())
    assert "moved run: finished\nFinal models: 10 of 10" in cli("report", "--run", trained_run)
    Run(trained_run).model_path("erm", 1).unlink()
    (trained_run / ".holder").write_text("a process that was killed")
    assert "moved run: stopped" in cli("report", "--run", trained_run)


@pytest.mark.parametrize("out", ["gs://bucket/run", Path("s3://bucket/run"), "s3://bucket"])
def test_a_uri_never_becomes_a_local_folder(out):
    with pytest.raises(ShiftlabError, match="s3://BUCKET/PREFIX"):
        shiftlab.train("ood", *QUICK, out=out)
    assert not list(Path().iterdir())


@pytest.mark.slow
@given(st.text(min_size=1), st.text(min_size=1))
def test_any_text_is_one_file_name_of_its_own(one, other):
    assert Path("runs", file_name(one)).resolve().parent == Path("runs").resolve()
    assert (file_name(one) == file_name(other)) == (one == other)
