"""`shiftlab replay`: its scores, what it stores, and what it shows."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from rich.console import Console
from support import CHECKOUT, cli, contents, recorded, site_table, tracks_table

import shiftlab
from shiftlab.analysis.replays import Curves
from shiftlab.analysis.results import Results
from shiftlab.api import replay as api
from shiftlab.core.errors import DataError, ShiftlabError
from shiftlab.forecasting import replay as player
from shiftlab.forecasting import snapshots
from shiftlab.rendering.terminal.replay import dashboard
from shiftlab.storage.run import Run
from shiftlab.storage.scores import archive_results

CV = "constant-velocity"
WITH = ":protocol=replay"


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(api, "_pictures", lambda *_: {})


def site(traffic=0, seconds=20):
    return site_table(traffic=traffic, minutes=1).query(f"time_s < {seconds}")


def points(rows):
    return rows.query("second > 0").pivot(index="second", columns="metric", values="value")


def means(rows):
    found = points(rows)
    return found.mul(found.windows, axis=0).sum() / found.windows.sum()


def plain_loop(model, table, **options):
    """Score every agent that is seen at the 7 steps before a frame, and at the 12 after it."""
    live, scores = model.stream(**options), []
    table = table.assign(step=(table.time_s / 0.4).round().astype(int))
    seen = {(row.id, row.step): (row.x, row.y) for row in table.itertuples()}
    for step, now in table.groupby("step"):
        forecast = live.update(0.4 * step, now.id.tolist(), now[["x", "y"]].to_numpy())
        for row, agent in enumerate(forecast.agents):
            track = [seen.get((agent, step + ahead)) for ahead in range(-7, 13)]
            if None not in track:
                errors = np.linalg.norm(forecast.paths[:, row] - track[8:], axis=-1)
                inside = forecast.contains(np.tile(track[8:], (len(forecast.agents), 1, 1)))
                single = {"ade@1": errors[0].mean(), "fde@1": errors[0, -1]}
                best = {"ade": errors.mean(1).min(), "fde": errors[:, -1].min()}
                region = {"coverage": inside[row, -1], "area": forecast.area[row, -1]}
                scores.append(single | best | region)
    return pd.DataFrame(scores, dtype=float), live


def test_the_scores_and_the_saved_stream_are_those_of_a_plain_loop(
    site_run, no_pictures, monkeypatch
):
    monkeypatch.setattr(player, "CHUNK", 50)
    model, table = shiftlab.load(site_run), site()
    rows = shiftlab.replay(table, site_run, coverage=0.8, save="state")
    for suffix, learn in (("", False), (WITH, True)):
        expected, live = plain_loop(model, table, coverage=0.8, learn=learn)
        assert points(rows).windows.sum() == len(expected)
        assert means(rows)[expected.columns + suffix].tolist() == pytest.approx(
            expected.mean().tolist(), rel=1e-4
        )
    assert means(rows)["fde@1"] != means(rows)["fde@1" + WITH]
    assert len(model.stream(resume="state").memory) == len(live.memory) > 0


def test_each_recording_starts_anew_and_a_long_pause_is_a_minute(site_run, no_pictures):
    first, second = site(0, 12), site(1, 12)
    alone = [points(shiftlab.replay(each, site_run)) for each in (first, second)]
    both = shiftlab.replay([first, second], site_run)
    for metric in ("fde@1" + WITH, "area" + WITH, "remembered"):
        total = sum((each[metric] * each.windows).sum() for each in alone)
        assert means(both)[metric] * points(both).windows.sum() == pytest.approx(total)
    later = second.assign(time_s=second.time_s + 36_000, id=second.id + 1000)
    assert 72 < shiftlab.replay(pd.concat([first, later]), site_run, model=CV).second.max() < 84


def test_uneven_times_give_the_windows_and_errors_of_evaluate(site_run, no_pictures):
    times = np.arange(0, 12, 0.1) + np.random.default_rng(0).uniform(0, 0.02, 120)
    table = recorded([times, times[13:]]).eval("x = x / 4\ny = y / 4")
    scores = shiftlab.evaluate(site_run, data=table, model=CV).set_index("metric").value
    rows = shiftlab.replay(table, site_run, model=CV)
    assert points(rows).windows.sum() == Run(site_run).added["data"]["agents"]
    assert means(rows)["fde@1"] == pytest.approx(scores["fde@1"], rel=1e-3)

    table.loc[table.id == 1, "time_s"] += 0.05  # now no frame has both agents
    shifted = shiftlab.replay(table, site_run, model=CV)
    assert points(shifted).windows.sum() == pytest.approx(points(rows).windows.sum(), abs=1)


def test_the_same_tracks_replace_their_rows_and_others_do_not(site_run, no_pictures):
    for traffic, coverage in ((0, 0.9), (1, 0.9), (0, 0.5)):
        site(traffic, 12).to_csv("gate.csv")
        rows = shiftlab.replay("gate.csv", site_run, model=CV, coverage=coverage)
    stored = Run(site_run).replay.read()
    targets = stored.query("metric == 'target'")
    assert dict(zip(targets.domain, targets.value, strict=True)) == {"gate": 0.5, "gate-2": 0.9}
    pd.testing.assert_frame_equal(stored.query("domain == 'gate'").reset_index(drop=True), rows)


def test_the_command_stores_curves_alarms_and_pictures_for_the_report(site_run, monkeypatch):
    monkeypatch.setattr(snapshots, "CLIP_STEPS", 2)
    monkeypatch.setattr(snapshots, "CLIPS", 2)
    site().to_csv("<b>gate.csv")
    shown = cli("replay", "<b>gate.csv", "--run", site_run, "--gif", "gate.gif")
    assert "Traffic needed: Too little traffic to tell" in shown
    with Image.open("gate.gif") as gif:
        assert (gif.n_frames, gif.width) == (4, 720)

    run = Run(site_run)
    key = {"model": "gcrl", "seed": 0, "domain": "<b>gate", "recording": 1, "kind": "camera"}
    alarm = {"time": 12, "second": 12, "stale": 1, "message": "[red]It <i>moved\x1b."}
    run.alarms.write(run.alarms.frame([key | alarm]))
    (curves,) = Curves.stored(Results.of(run))
    console = Console(file=io.StringIO(), width=80, force_terminal=True, color_system=None)
    with dashboard(console) as show:
        show(curves, 0.5)
        lines = console.file.getvalue().splitlines()
    assert len(lines) < 24
    assert "00:12  [red]It <i>moved\\x1b." in lines[-1]

    assert "before an alarm made the memory stale" in cli("report", "--run", site_run)
    page = (site_run / "report/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 2
    assert "<dt>Alarm at 00:12</dt><dd>[red]It &lt;i&gt;moved" in page
    assert "<b>" not in page

    archive = site_run / archive_results(run, "gcrl", 0)
    assert run.replay.read().empty
    assert run.alarms.read().empty
    assert len(pd.read_csv(archive / "replay.csv")) == len(curves.rows)
    assert len(list(archive.glob("pictures/*/*.png"))) == 2


def test_an_interrupted_or_locked_out_replay_changes_nothing(site_run, no_pictures, caplog):
    def stop(*_):
        raise KeyboardInterrupt

    with Run(site_run).store.locked():
        before = contents(site_run)
        assert len(shiftlab.replay(site(0, 12), site_run, model=CV))
        assert "not stored in the run. Another command" in caplog.text
        assert contents(site_run) == before
    before = contents(site_run)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(player, "_scores", stop)
        shiftlab.replay(site(), site_run)
    assert contents(site_run) == before


def test_each_split_plays_the_file_and_one_that_trained_on_it_says_so(no_pictures, caplog):
    train = {place: tracks_table(seed, frames=80) for seed, place in enumerate("ab")}
    data = {"source": "files", "train": train, "holdout": "all"}
    shiftlab.train(
        {"data": data, "models": [CV], "baselines": [], "seeds": 1, "parallel": 1}, out="run"
    )
    rows = shiftlab.replay(train["a"], "run")
    pd.testing.assert_frame_equal(Run("run").replay.read(), rows)
    seen = rows.query("metric == 'seen'")
    assert dict(zip(seen.domain, seen.value, strict=True)) == {"a/data": 0, "b/data-seen": 1}
    assert "trained on these tracks" in caplog.text
    with pytest.raises(ShiftlabError, match="Give one split"):
        shiftlab.replay(train["a"], "run", gif="a.gif")


def test_a_model_that_was_adapted_on_the_tracks_says_so(no_pictures, caplog):
    shutil.copytree(CHECKOUT / "tests/product/release-0.5.0", "old")
    rows = shiftlab.replay("old/rink.csv", "old/all", model="gcrl", adapted="rink")
    assert set(rows.model) == {"gcrl@rink@16"}
    assert "adapted on these tracks" in caplog.text
    assert "The model has seen these tracks" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 90}, "between 0 and 1"),
        ({"gif": "a.png"}, "should end in .gif"),
        ({"gif": "a.gif", "save": "a.gif"}, "the same file"),
        ({"save": "gate.csv"}, "is the file of tracks"),
        ({"save": "gate.csv/state"}, "cannot be written"),
        ({"save": "site run/replay.csv"}, "belongs to the run"),
        ({"model": "gcr"}, "Did you mean 'gcrl'"),
        ({}, "too short for a window"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_played(site_run, options, message):
    site(0, 5).to_csv("gate.csv")
    with pytest.raises((ShiftlabError, DataError), match=message):
        shiftlab.replay("gate.csv", site_run, **options)
