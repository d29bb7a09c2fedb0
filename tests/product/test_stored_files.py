"""What a run reads and stores is never written over, and damage to it is found."""

import re
import shutil
from pathlib import Path

import pytest
from support import cli, contents, tracks_table

import shiftlab
from shiftlab.api.predict import check_out
from shiftlab.core.errors import ShiftlabError
from shiftlab.storage.outputs import STORED
from shiftlab.storage.run import Run


def test_forecasts_replace_no_input_and_no_stored_file(own_run, trained_run):
    tracks_table(7).to_csv("rink.csv")
    shiftlab.evaluate(own_run, data="rink.csv", model="constant-velocity")
    project = own_run.parents[1]
    Path("link.csv").symlink_to(project / "plaza.csv")
    Path("live").mkdir()
    for out in (
        *(project / "plaza.csv", project / "campus.csv", "link.csv", "rink.csv", "live/new.csv"),
        *(own_run / "results.csv", own_run / "adaptation.csv", own_run / "report/tables.csv"),
        trained_run / "probes.csv",
    ):
        with pytest.raises(ShiftlabError, match="--out: "):
            check_out([Path("live")], Path(out), Run(own_run))
    assert check_out([Path("live")], own_run / "forecasts.csv", Run(own_run)) is None


def test_every_file_of_a_run_is_protected(trained_run):
    manual = (Path(__file__).parents[2] / "docs/runs.md").read_text(encoding="utf-8")
    listed = set(
        re.findall(
            r"^\| `([a-z.]+)[/`]",
            manual.partition("## Format 1")[2].partition("## Metrics")[0],
            re.M,
        )
    )
    assert listed | Run(trained_run).store.names() <= STORED


@pytest.mark.slow
def test_a_report_and_a_benchmark_replace_no_data(own_run):
    tracks_table(7).to_csv("tables.csv")
    shiftlab.evaluate(own_run, data="tables.csv")
    before = contents(Path())
    with pytest.raises(ShiftlabError, match=r"tables\.csv is data of"):
        shiftlab.report(own_run, out=".")
    with pytest.raises(ShiftlabError, match="would be lost"):
        shiftlab.bench("metrics", out=own_run / "run.json")
    assert contents(Path()) == before


@pytest.mark.parametrize("zeros", [4, 4096])
def test_weights_with_a_zeroed_tail_are_refused(own_run, zeros):
    path = Run(own_run).model_path("gcrl", 0)
    path.write_bytes(path.read_bytes()[: -zeros - 99] + b"\1" + bytes(zeros + 98))
    with pytest.raises(ShiftlabError, match=r"seed-0\.safetensors is damaged .*checksum"):
        shiftlab.load(own_run)


def test_a_dry_run_refuses_changed_data_as_the_real_one_does(own_run):
    arguments = "train", own_run.parents[1] / "mine.yaml", "--out", own_run, "--dry-run"
    assert "would resume" in cli(*arguments)
    tracks_table(8).to_csv(own_run.parents[1] / "campus.csv")
    with pytest.raises(ShiftlabError, match="data has changed"):
        cli(*arguments)


def test_settings_that_are_cut_short_anywhere_are_refused(own_run):
    path = own_run / "settings.yaml"
    text = path.read_text()
    for end in range(0, len(text) - 1, 7):
        path.write_text(text[:end])
        with pytest.raises(ShiftlabError, match=r"settings\.yaml was edited or is damaged"):
            shiftlab.load(own_run)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("observe: 8", "observe: 5"),
        ("best_of: 20", "best_of: 1"),
        ("  gcrl:", "  erm:"),
        ("  train:", "  train: 5\n  other:"),
        ("models:", "models: []\nothers:"),
        ("seeds: 1", "seeds: many"),
    ],
)
def test_edited_settings_are_refused_by_every_command(own_run, old, new, monkeypatch):
    path = own_run / "settings.yaml"
    path.write_text(path.read_text().replace(old, new))
    monkeypatch.chdir(own_run.parents[1])
    for call in (
        shiftlab.load,
        shiftlab.evaluate,
        shiftlab.report,
        shiftlab.draw,
        lambda: shiftlab.train("mine.yaml"),
    ):
        with pytest.raises(ShiftlabError, match=r"settings\.yaml was edited or is damaged"):
            call()


def test_an_old_run_with_another_horizon_than_its_models_is_refused():
    run = shutil.copytree(Path(__file__).parent / "format-1", Path("old"))
    (run / "settings.yaml").write_text(
        (run / "settings.yaml").read_text().replace("predict: 12", "predict: 6")
    )
    with pytest.raises(ShiftlabError, match=r"settings\.yaml was edited"):
        shiftlab.load(run)
