"""Files that come to a finished run: their step, their unit, and whether the run has seen them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli, recorded, tracks_table

import shiftlab
from shiftlab.core.errors import DataError

UNTRAINED = {"models": ["constant-velocity"], "baselines": [], "seeds": 1}


def untrained_run(train, **data):
    shiftlab.train({"data": {"source": "files", "train": train, **data}, **UNTRAINED})
    return shiftlab.load()


def timed(table, step=0.4):
    return table.assign(time_s=(table.frame * step).round(6)).drop(columns="frame")


def domains(*run, **options):
    return set(shiftlab.evaluate(*run, **options).domain)


def test_a_file_is_brought_to_the_step_that_the_run_has_stored():
    timed(tracks_table()).to_csv("a.csv")
    untrained_run("a.csv")
    Path("a.csv").unlink()
    time = np.arange(101) * 0.04
    fast = recorded([time, np.delete(time, 99), time[:-1]]).assign(x=lambda t: t.time_s)
    found = shiftlab.load().predict(fast, 1)
    np.testing.assert_allclose(found.frame, np.tile(4 + 0.4 * np.arange(1, 13), 3))
    np.testing.assert_allclose(found.x, found.frame, atol=1e-5)
    with pytest.raises(DataError, match=r"at 0\.4 s a step, so its tracks are too short"):
        shiftlab.evaluate(data=fast)


@pytest.mark.slow
def test_forecast_times_keep_their_zone():
    model = untrained_run(timed(tracks_table()))
    dates = pd.date_range("2024-05-01 10:00", periods=9, freq="400ms", tz="Europe/Berlin")
    table = recorded(dates, 1).rename(columns={"time_s": "time"})
    assert str(model.predict(table, 1).frame[0]) == "2024-05-01 10:00:03.600000+02:00"
    assert str(model.predict(table, 1).frame.dt.tz) == "Europe/Berlin"
    table.to_csv("live.csv")
    cli("predict", "live.csv", "--out", "out.csv")
    assert pd.read_csv("out.csv").frame[0] == "2024-05-01 10:00:03.600000+0200"


def test_forecasts_come_back_in_degrees_and_in_each_axis_own_unit():
    model, steps = untrained_run(tracks_table()), np.arange(20)
    table = pd.DataFrame(
        {"frame": steps, "id": 1, "lon": 10.3 + 1e-5 * steps, "lat": 60 - 2e-6 * steps}
    )
    for names in (["lon", "lat"], ["x (km)", "y (ft)"]):
        found = model.predict(table[:8].set_axis(["frame", "id", *names], axis=1), 1)
        np.testing.assert_allclose(found[["x", "y"]], table[["lon", "lat"]][8:], 0, 1e-8)


def test_a_new_file_of_another_magnitude_is_refused(own_run):
    model, table = shiftlab.load(own_run), tracks_table(5).eval("x = 100 * x\ny = 100 * y")
    for call in (lambda: model.predict(table), lambda: shiftlab.evaluate(own_run, data=table)):
        with pytest.raises(DataError, match="times larger than in the training data"):
            call()
    assert domains(own_run, data=table, read={"unit": "cm"}) == {"data"}


@pytest.mark.slow
def test_a_recording_in_several_files_is_forecast_together(own_run):
    table, model = tracks_table(5).query("frame <= 150"), shiftlab.load(own_run)
    Path("live").mkdir()
    for agent, rows in table.groupby("agent"):
        rows.to_csv(f"live/{agent}.csv")
    with pytest.raises(shiftlab.ShiftlabError, match="join=true"):
        model.predict("live")
    pd.testing.assert_frame_equal(model.predict("live", read={"join": True}), model.predict(table))
    shown = cli("predict", *Path("live").iterdir(), "join=true", "--run", own_run, "--out", "o.csv")
    assert f"agents: {model.predict(table).agent.nunique()}," in shown


def test_training_tracks_are_known_without_the_training_files(own_run):
    run = shutil.move(own_run, "elsewhere")
    shutil.rmtree("project")
    for table in (
        tracks_table().query("100 <= frame < 199"),
        tracks_table().eval("frame = frame + 1"),
    ):
        assert "-seen" in domains(run, data=table, model="constant-velocity").pop()


def test_a_published_data_set_knows_its_training_recordings(made_up_recordings):
    shiftlab.train({"data": {"source": "eth-ucy"}, **UNTRAINED})
    assert domains(data=made_up_recordings / "crowds_zara01.txt") == {"crowds_zara01-seen"}
    assert domains(data=made_up_recordings / "biwi_eth.txt") <= {"biwi_eth", "eth"}


def test_a_simulated_run_knows_its_training_scenes(crowds):
    shiftlab.train({"data": {"source": "crowds", "scenes": 60}, **UNTRAINED})
    scenes = next(iter(crowds.train.values()))
    assert domains(data=scenes.positions) == {"data-seen"}


@pytest.mark.slow
@pytest.mark.usefixtures("few_steps")
def test_an_adapted_model_is_never_scored_on_what_it_was_tuned_on(own_run):
    def score(data):
        found = shiftlab.evaluate(own_run, data=data, adapted="rink").query("metric == 'joint_ade'")
        return found.domain.item(), pytest.approx(found.value.item())

    (rink := tracks_table(7, turning=0.15)).to_csv("rink.csv")
    shiftlab.adapt(run=own_run, data="rink.csv", shots=[8], method="default")
    _, error = score("rink.csv")
    pd.concat([rink, rink[-1:].assign(frame=0, agent="new")]).to_csv("rink.csv")
    assert score("rink.csv")[1] == error.expected
    assert score(rink.eval("frame = frame + 1")) == ("data-late", error.expected)
    assert score(rink.query("frame > 60"))[0] == "data-2-late"
    with pytest.raises(DataError, match="adapted on the tracks of"):
        score(rink.query("frame < 150"))
    assert score(tracks_table(8))[0] == "data-3"


@pytest.mark.slow
@pytest.mark.usefixtures("few_steps")
def test_a_files_name_stands_for_the_version_that_was_last_adapted_on(own_run):
    def adapt(file, seed):
        tracks_table(seed, turning=0.15).to_csv(file)
        shiftlab.adapt(run=own_run, data=file, shots=[4], method="default")
        return shiftlab.load(own_run, adapted="rink").name

    Path("other").mkdir()
    assert adapt("rink.csv", 7) == "gcrl@rink@4"
    assert adapt("rink.csv", 8) == adapt("other/rink.csv", 9) == "gcrl@rink-2@4"
    assert adapt("rink.csv", 7) == "gcrl@rink@4"


@pytest.mark.slow
def test_ids_stay_text_in_a_spreadsheet_and_come_back_as_they_were(own_run):
    ids = ["=1+1", "+a", "@b", "-c", "-2", "P1"]
    table = recorded(np.arange(8), 6).assign(id=np.repeat(ids, 8), scene="=x")
    table.to_csv("live.csv")
    cli("predict", "live.csv", "--run", own_run, "--out", "out.csv")
    written = pd.read_csv("out.csv", dtype=str)
    assert {*written.agent, *written.scene} == {"'=1+1", "'+a", "'@b", "'-c", "-2", "P1", "'=x"}
    again = shiftlab.load(own_run).predict("out.csv", read={"where": {"sample": 0}})
    assert {*again.agent, *again.scene} == {*ids, "=x"}
