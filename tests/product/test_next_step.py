"""A sweep's summary opens with the verdict, and ends with a command that works when pasted."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import cli, tracks_table

from shiftlab.cli.next_step import _program, shell_line
from shiftlab.storage.run import Run

TINY = "models=[erm]", "baselines=[constant-velocity]", "training.hidden=8", "parallel=1"
pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="it pastes into bash")


@pytest.fixture(autouse=True)
def _quick(few_steps, monkeypatch):
    monkeypatch.setattr("shiftlab.api.adapt.cores", lambda: 1)
    monkeypatch.setattr("shiftlab.rendering.figures.canvas.to_bytes", lambda *_: b"")


def words_of(line):
    """What bash makes of a line."""
    done = subprocess.run(["bash", "-c", rf"printf '%s\0' {line}"], capture_output=True, check=True)
    return list(map(os.fsdecode, done.stdout.split(b"\0")[:-1]))


def suggested(shown):
    words = words_of(shown.splitlines()[-1])
    return words[words.index(_program()[0]) + len(_program()) :]


def sweep_of(test, frames):
    tracks_table(0, 200).to_csv("plaza.csv", index=False)
    table = tracks_table(1, 200)
    table[table.frame.between(*frames)].to_csv("new.csv", index=False)
    data = f'{{source: files, train: plaza.csv, test: {{"{test}": new.csv}}, best_of: 2}}'
    Path("my sweep.yaml").write_text(f"data: {data}\nmodels: {{erm: }}\n")
    return "train", "my sweep.yaml", *TINY


def test_the_commands_lead_from_one_seed_to_the_report():
    out = Path("~my run").absolute()
    shown = cli(*sweep_of("Joe's $gate", (0, 200)), "seeds=1", "--out", out)
    assert "One seed cannot tell its lead" in shown
    shown = cli(*(again := suggested(shown)))
    assert Run(out).trained()["erm"] == [0, 1, 2]
    assert (adapt := suggested(shown))[:3] == ["adapt", "--domain", "Joe's $gate"]
    assert "Adapting" in cli(*adapt, "--shots", 2, "--method", "default")
    assert suggested(cli(*again)) == ["report", "--run", str(out)]


def test_a_place_that_is_too_short_to_halve_is_not_offered_and_a_bucket_is_named(aws):
    aws.client("s3").create_bucket(Bucket="lab")
    shown = cli(*sweep_of("gate", (100, 125)), "seeds=2", "--out", "s3://lab/my run")
    assert suggested(shown) == ["report", "--run", "s3://lab/my run"]


def test_splits_name_a_place_and_repeat_the_data_folder(made_up_recordings):
    data = "data={source: eth-ucy, holdout: [eth, hotel], best_of: 2}"
    Path("two.yaml").write_text("data: {}\nmodels: {erm: }\n")
    shown = cli("train", "two.yaml", data, *TINY, "seeds=1")
    assert words_of(shown.splitlines()[-1])[0] == f"SHIFTLAB_DATA={made_up_recordings.parent}"
    assert "Adapting" in cli(*suggested(shown), "--shots", 2, "--method", "default")


def test_ood_fits_a_screen_and_the_report_has_one_verdict(trained_run, monkeypatch):
    for lines, has_plot in ((18, False), (50, True)):
        monkeypatch.setenv("LINES", str(lines))
        shown = cli("train", trained_run / "settings.yaml", "--out", trained_run)
        assert ("┤" in shown) == has_plot
    assert shown.splitlines()[1].startswith("Use ")
    assert "the noise between seeds" in shown.splitlines()[1]
    assert suggested(shown) == ["adapt", "--domain", "alpha=64", "--run", "moved run"]
    monkeypatch.setattr("shiftlab.api.report.save_reports", lambda *_: None)
    assert cli("report", "--run", trained_run).count("Use ") == 1


def test_the_program_is_found_without_an_active_environment(monkeypatch):
    (script := Path(".venv/bin/shiftlab").absolute()).parent.mkdir(parents=True)
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(script.parent))
    assert _program() == [sys.executable, "-m", "shiftlab"]
    script.touch(0o755)
    assert _program() == [".venv/bin/shiftlab"]
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    assert _program() == ["shiftlab"]


def test_any_word_survives_the_shell():
    words = ["s3://b/a b", "it's", "$(x) `y` *", "a\nb\x1b", "caf\udce9", "α\xa0"]
    assert (line := shell_line(words)).isprintable()
    assert words_of(line) == words
