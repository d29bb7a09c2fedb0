"""Forecasts for new tracks, and new files as domains."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import trajnetplusplustools as trajnet
from support import cli, tracks_table

import shiftlab
from shiftlab.api.predict import predict_file
from shiftlab.core.errors import DataError, ShiftlabError
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.eth_ucy import EthUcy
from shiftlab.evaluation.scoring import score
from shiftlab.forecasting.kinds import kinds_warning
from shiftlab.metrics.collisions import collides
from shiftlab.models.batch import Batch

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


def straight(agent, frames, **columns):
    """x is the frame, so constant velocity forecasts x = frame."""
    return pd.DataFrame({"frame": frames, "agent": agent, "x": frames, "y": 1.0, **columns})


def written(predictor, table, out="out.csv", samples=2, name="in.csv", **read):
    Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False))
    predict_file(predictor, Path(name), Path(out), samples, False, read)
    return Path(out)


@pytest.fixture
def constant_velocity(own_run):
    return shiftlab.load(own_run, "constant-velocity")


@pytest.fixture
def gcrl(own_run):
    return shiftlab.load(own_run)


def test_ragged_agents_get_a_forecast_or_are_named(constant_velocity, caplog):
    frames = {
        "whole": range(0, 101, 10),
        "007": [90, 100],
        "back": [0, 10, 20, 80, 90, 100],
        "new": [100],
        "gone": range(0, 91, 10),
    }
    table = pd.concat(straight(name, list(own)) for name, own in frames.items())
    found = pd.read_csv(written(constant_velocity, table), dtype={"agent": str})
    assert list(found) == ["scene", "agent", "sample", "frame", "x", "y", "probability"]
    assert set(found.agent) == {"whole", "007", "back"}
    assert found.frame.tolist() == list(range(110, 221, 10)) * 6
    assert found["sample"].tolist() == ([0] * 12 + [1] * 12) * 3
    np.testing.assert_allclose(found.x, found.frame, atol=1e-4)
    output = "\n".join(caplog.messages)
    assert (
        "Skipped, seen for a single step: new\nSkipped, not seen at the last frame: gone" in output
    )
    with pytest.warns(UserWarning, match="single step: new"):
        assert constant_velocity.predict(table).attrs["skipped"]["not seen at the last frame"] == [
            "gone"
        ]
    with pytest.raises(ShiftlabError, match=r"No agent of in\.csv can be forecast"):
        written(constant_velocity, straight("a", [1]), "none.csv")


def test_forecasts_are_the_models_own_and_each_scene_stands_alone(gcrl):
    scenes = walkers([3, 5])
    with torch.no_grad():
        past = Batch.of([scenes]).past
        moves = gcrl.model.diverse(past, 20) - past.positions[:, -1:]
    expected = moves.numpy() + scenes.positions[:, 7:8]
    array = np.full((2, 5, 8, 2), np.nan)
    array[0, :3], array[1] = scenes.positions[:3, :8], scenes.positions[3:, :8]
    found = gcrl.predict(array)
    np.testing.assert_allclose(
        np.concatenate([found[:, 0, :3], found[:, 1]], 1), expected, atol=1e-4
    )
    assert np.isnan(found[:, 0, 3:]).all()
    np.testing.assert_allclose(gcrl.predict(array[1], 3), expected[:3, 3:], atol=1e-4)
    one, other = (gcrl.predict(array[1], independent=True, seed=seed) for seed in (0, 1))
    assert not np.allclose(one, other)


def test_the_model_gets_masks_kinds_and_single_sightings(gcrl, monkeypatch, caplog):
    pasts, mixture = [], gcrl.model.mixture
    monkeypatch.setattr(
        gcrl.model, "mixture", lambda past, k, **by: pasts.append(past) or mixture(past, k, **by)
    )
    frames = {"bus": [0, 1, 2, 6, 7], "car": range(8), "dog": [7]}
    table = pd.concat(straight(kind, list(own), label=kind) for kind, own in frames.items())
    assert set(pd.read_csv(written(gcrl, table)).agent) == {"bus", "car"}
    (past,) = pasts
    assert [past.kinds[index] for index in past.kind] == list(frames)
    assert [np.flatnonzero(each).tolist() for each in past.mask.numpy()] == [
        *map(list, frames.values())
    ]
    np.testing.assert_allclose(past.positions[0], past.positions[1], atol=1e-6)
    assert "short or broken history, which was filled in: 1" in caplog.text
    assert "kind" not in caplog.text  # it was trained without kinds


@pytest.mark.parametrize(
    ("metric", "by_agent"),
    [("ade", True), ("joint_fde", False), ("ade@1", False), ("ade@iid", False)],
)
def test_the_set_is_the_one_that_the_runs_metric_scores(metric, by_agent):
    sweep = {"data": {"source": "files", "train": tracks_table(frames=160)}, "models": ["erm"]}
    small = "training.steps=2", "training.hidden=8", "seeds=1", "baselines=[]", "parallel=1"
    shiftlab.train(sweep, *small, f"search.metric={metric}")
    model, live = shiftlab.load(), straight("a", range(8))
    chosen, other = (model.predict(live, by_agent=each) for each in (by_agent, not by_agent))
    pd.testing.assert_frame_equal(model.predict(live), chosen)
    assert not np.allclose(chosen.x, other.x)
    live.to_csv("live.csv", index=False)
    cli("predict", "live.csv", "--out", "out.csv", "--by-scene" if by_agent else "--by-agent")
    np.testing.assert_allclose(pd.read_csv("out.csv").x, other.x, atol=1e-3)
    with pytest.raises(ShiftlabError, match="Ask for only one"):
        model.predict(live, independent=True, by_agent=by_agent)


def test_each_command_tells_once_of_kinds_that_training_never_saw(caplog, recwarn):
    def told():
        found = [text for text in caplog.messages if "treated as unknown" in text]
        caplog.clear()
        return found

    def with_kinds(seed, other):
        table = tracks_table(seed, frames=160)
        return table.assign(label=np.where(table.agent.str[-1] < "4", other, "pedestrian"))

    data = {"source": "files", "train": with_kinds(0, "car"), "test": {"b": with_kinds(1, "robot")}}
    small = "training.steps=2", "training.hidden=8", "seeds=1", "baselines=[]", "parallel=1"
    shiftlab.train({"data": data, "models": ["erm"]}, *small)
    (message,) = told()
    assert all(
        text in message for text in ("robot. Training saw car, pedestrian", "`kinds: {robot: car}`")
    )
    shiftlab.evaluate()
    assert told() == [message]
    with_kinds(2, "robot").to_csv("new.csv", index=False)
    shiftlab.adapt(data="new.csv", shots=[1], method="default")
    assert told() == [message := message.replace("data.kinds", "kinds")]
    shiftlab.evaluate(data="new.csv", read={"kinds": {"robot": "car"}})
    assert not told()
    shiftlab.evaluate(data=tracks_table(3, frames=160))
    assert ["have no kinds" in text for text in told()] == [True]

    model, live = shiftlab.load(), straight("a", range(8), label="robot")
    written(model, live)
    assert told() == [message]
    recwarn.clear()
    unknown, _ = model.predict(live), model.predict(live)
    assert [str(each.message) for each in recwarn] == [message]
    with pytest.warns(UserWarning, match="have no kinds"):
        pd.testing.assert_frame_equal(model.predict(live.drop(columns="label")), unknown)
    as_car = model.predict(live, read={"kinds": {"robot": "car"}})
    assert not as_car.equals(unknown)
    array = model.predict(live[["x", "y"]].to_numpy()[None], read={"kind": "car"})
    np.testing.assert_allclose(array.reshape(-1, 2), as_car[["x", "y"]], atol=1e-5)


def test_a_source_without_read_options_gets_no_advice_to_set_them():
    assert kinds_warning(["car"], ["bus"], EthUcy()).endswith("unknown: bus. Training saw car")
    assert not kinds_warning(["car"], [])


def test_row_order_the_origin_and_the_unit_change_nothing(gcrl):
    table = tracks_table(5).query("frame <= 150")
    near = gcrl.predict(table)
    pd.testing.assert_frame_equal(gcrl.predict(table.sample(frac=1, random_state=0)), near)
    far = gcrl.predict(table.assign(x=table.x + 5_400_000.25))
    np.testing.assert_allclose(far.x - 5_400_000.25, near.x, atol=1e-3)
    feet = gcrl.predict(table.assign(x=table.x / 0.3048, y=table.y / 0.3048), read={"unit": "ft"})
    np.testing.assert_allclose(feet.x * 0.3048, near.x, atol=1e-3)
    pixels = gcrl.predict(table.assign(x=table.x * 40, y=table.y * 40), read={"unit": "px"})
    assert np.abs(pixels.x / 40 - near.x).mean() < 0.05


def test_a_new_file_is_read_with_the_columns_filter_features_and_scale_of_the_sweep():
    table = tracks_table().rename(columns={"x": "east"}).assign(kind="walker", signal=1.0)
    reading = {"columns": {"x": "east"}, "where": {"kind": "walker"}, "scale": 2}
    data = {"source": "files", "train": table, "features": ["signal"], **reading}
    shiftlab.train({"data": data, "models": ["constant-velocity"], "baselines": [], "seeds": 1})
    model, live = shiftlab.load(), straight("a", range(9), signal=2.0)
    cars = pd.concat([live.assign(kind="walker"), live.assign(kind="car", agent="b")])
    for given in (live, cars.rename(columns={"x": "east"})):
        found = model.predict(given, 1)
        assert set(found.agent) == {"a"}
        np.testing.assert_allclose(found.x, found.frame, atol=1e-4)
    with pytest.raises(DataError, match="no column 'signal'"):
        model.predict(live.drop(columns="signal"))


def test_a_hidden_future_is_forecast_and_cannot_be_scored(constant_velocity, own_run):
    text = "".join(
        f"{frame} {agent}.0 {f'{frame} 1' if step < 8 else '? ?'}\n"
        for agent, first in enumerate([0, 0, 48])
        for step, frame in enumerate(range(first, first + 240, 12))
    )
    found = pd.read_csv(
        written(constant_velocity, text, samples=1, name="test.txt"), dtype={"agent": str}
    )
    asked = [line.split()[:2] for line in text.splitlines() if "?" in line]
    assert [[str(f), a] for f, a in zip(found.frame, found.agent, strict=True)] == asked
    np.testing.assert_allclose(found.x, found.frame, atol=1e-3)
    with pytest.raises(DataError, match="no truth"):
        shiftlab.evaluate(own_run, data="test.txt")


def test_times_come_back_as_times_and_a_known_rate_is_resampled(trained_run):
    constant_velocity = shiftlab.load(trained_run, "constant-velocity")
    seconds = 1000 + np.arange(100) / 25
    table = pd.DataFrame({"time": seconds, "id": 1, "x": seconds, "y": 0})
    found = constant_velocity.predict(table, 1)
    np.testing.assert_allclose(found.frame, seconds[-1] + 0.4 * np.arange(1, 13))
    np.testing.assert_allclose(found.x, found.frame, atol=1e-4)
    dated = constant_velocity.predict(table.assign(time=pd.to_datetime(seconds, unit="s")), 1)
    assert abs(dated.frame[0] - pd.Timestamp(1004.36, unit="s")) < pd.Timedelta("1ms")


def test_a_channel_from_the_future_is_marginalised_or_refused(trained_run):
    scenes = walkers([4])
    for name in ("gcrl", "grin", "erm"):
        futures = shiftlab.load(trained_run, name).predict(scenes.positions[:, :8], 1)
        assert np.abs(futures[0, :, 0] - scenes.positions[:, 8]).max() < 1
    small = "data.scenes=8", "training.steps=1", "seeds=1", "baselines=[]", "data.alpha.test=1"
    shiftlab.train("ood", *small, "models=[gcrl-paper]")
    with pytest.raises(
        ShiftlabError, match="needs the channel alpha, which is made from the future"
    ):
        shiftlab.load().predict(scenes.positions[:, :8])


@pytest.mark.slow
def test_the_command_imports_no_ray_and_never_overwrites_its_input(own_run):
    straight("a,b", range(9)).to_csv("in.csv", index=False)
    code = "import sys; sys.modules.update(ray=None, optuna=None, numba=None, matplotlib=None)\n"
    code += "from shiftlab.cli.main import main; main()"
    arguments = "predict", "in.csv", "--run", own_run, "--samples", "3", "--out"
    done = subprocess.run([sys.executable, "-c", code, *arguments, "out.csv"], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv("out.csv").agent.tolist() == ["a,b"] * 36
    with pytest.raises(ShiftlabError, match="would be lost"):
        cli(*arguments, "./in.csv")


def test_trajnet_output_scores_in_its_own_tools_as_in_ours(gcrl):
    """Each scene has frames of its own, so both tools see the same agents."""
    scenes, lines = walkers([4] * 6, seed=3, observe=9), []
    scenes.positions[:] /= 20
    for index, tracks in enumerate(scenes.positions.reshape(6, 4, 21, 2).tolist()):
        first = 300 * index
        lines.append({"scene": {"id": index, "p": 4 * index, "s": first, "e": first + 200}})
        for agent, track in enumerate(tracks, start=4 * index):
            rows = (
                {"f": first + 10 * t, "p": agent, "x": x, "y": y} for t, (x, y) in enumerate(track)
            )
            lines += [{"track": row} for row in rows]
    out = written(gcrl, "\n".join(map(json.dumps, lines)), "out.ndjson", 3, "in.ndjson")
    truth, output = (trajnet.Reader(str(path), scene_type="paths") for path in ("in.ndjson", out))
    assert output.scenes_by_id.keys() == truth.scenes_by_id.keys()

    best, finals, hits, futures = [], [], [], []
    for (_, real), (_, forecast) in zip(truth.scenes(), output.scenes(), strict=True):
        firsts = [[row for row in path if row.prediction_number == 0] for path in forecast]
        for path, rows, first in zip(real, forecast, firsts, strict=True):
            samples = [[row for row in rows if row.prediction_number == k] for k in range(3)]
            assert [row.frame for row in first] == [row.frame for row in path[-12:]]
            best.append(trajnet.metrics.topk(rows, path)[0])
            finals.append(min(trajnet.metrics.final_l2(path, each) for each in samples))
            hits.append(any(trajnet.metrics.collision(first, o) for o in firsts if o is not first))
            futures.append([[[row.x, row.y] for row in each] for each in samples])
    futures, batch = np.array(futures).transpose(1, 0, 2, 3), Batch.of([scenes])
    centre = scenes.positions[:, 8:9] - batch.past.positions[:, -1:].numpy()
    found = score(lambda past, k: torch.tensor(futures - centre), batch, len(futures))
    assert (found["ade"], found["fde"]) == pytest.approx((np.mean(best), np.mean(finals)), abs=1e-5)
    assert collides(futures[0], scenes.sizes, 0.2).tolist() == hits
    assert 0 < np.mean(hits) < 1


@pytest.mark.parametrize("seed", range(3))
def test_collisions_are_those_of_comparing_all_pairs(seed):
    scenes = walkers([1, 40, 2, 17], seed)
    tracks, scene = scenes.positions[:, 8:], np.repeat(range(4), scenes.sizes)
    points = np.concatenate([tracks, (tracks[:, 1:] + tracks[:, :-1]) / 2], axis=1)
    close = np.linalg.norm(points[:, None] - points, axis=-1).min(-1) <= 0.6
    close &= (scene[:, None] == scene) & ~np.eye(len(scene), dtype=bool)
    assert collides(tracks, scenes.sizes, 0.6).tolist() == close.any(1).tolist()


def test_a_file_becomes_a_domain_and_never_replaces_another(own_run):
    def domains(data):
        return set(shiftlab.evaluate(own_run, data=data, model="constant-velocity").domain)

    Path("new").mkdir()
    pd.concat(straight(a, range(30), y=a) for a in (0, 0.1, 5, 9)).to_csv("new/campus.csv")
    scores = shiftlab.evaluate(own_run, data="new/campus.csv", model="constant-velocity")
    assert set(scores.domain) == domains("new/campus.csv") == {"campus-2"}
    scores = scores.groupby("metric").value.mean()
    assert (scores.joint_ade, scores.collision_rate) == pytest.approx((0, 0.5), abs=1e-5)
    assert domains("new") == {"new"}
    assert domains(own_run.parents[1] / "campus.csv") == {"campus"}
    assert domains(own_run.parents[1] / "plaza.csv") == {"plaza-seen"}


@pytest.mark.slow
def test_adapting_to_a_file_needs_no_training_data_and_its_model_forecasts(own_run, caplog):
    tracks_table(7, turning=0.15).to_csv("rink.csv", index=False)
    run = shutil.move(own_run, "elsewhere")
    settings = Path(run, "settings.yaml")
    settings.write_text(settings.read_text().replace("plaza.csv", "gone.csv"))
    curve = shiftlab.adapt(run=run, data="rink.csv", model="gcrl", shots=[64])
    assert "The cost in the training domains is not measured" in caplog.text
    errors = curve[curve.metric == "joint_ade"].groupby("shots").value.mean()
    assert errors[64] < 0.9 * errors[0]
    scores = shiftlab.evaluate(run, data=shutil.copy("rink.csv", "copy.csv"), adapted="rink")
    assert set(scores.domain) == {"copy-late"}
    assert scores.value[scores.metric == "joint_ade"].mean() == pytest.approx(errors[64])
    source, adapted = (shiftlab.load(run, adapted=name) for name in (None, "rink"))
    assert not np.allclose(source.predict("rink.csv").x, adapted.predict("rink.csv").x)


def test_a_run_finds_its_data_after_both_have_moved_and_resumes(own_run):
    before = pd.read_csv(own_run / "results.csv")
    project = own_run.parents[1]
    assert len(shiftlab.train(project / "mine.yaml", out=own_run)) == len(before)
    tracks_table(8).to_csv(project / "campus.csv", index=False)
    with pytest.raises(ShiftlabError, match=r"data has changed .*test/campus"):
        shiftlab.evaluate(own_run)


@pytest.mark.slow
def test_dataframes_train_as_their_files_do_and_the_test_domain_changes_no_weight(own_run):
    frames = {n: pd.read_csv(own_run.parents[1] / f"{n}.csv") for n in ("plaza", "campus")}
    larger = frames["campus"].assign(x=lambda t: 10 * t.x, y=lambda t: 10 * t.y)
    sweep = {
        "data": {
            "source": "files",
            "train": {"plaza": frames["plaza"]},
            "test": {"campus": larger},
        },
        "models": {"gcrl": {"steps": 150, "hidden": 32}},
        "baselines": [],
        "seeds": 1,
    }
    results = shiftlab.train(sweep)
    weights = "models/gcrl/seed-0.safetensors"
    assert Path("runs/sweep", weights).read_bytes() == (own_run / weights).read_bytes()
    pd.testing.assert_frame_equal(
        shiftlab.train(sweep, out=shutil.move("runs/sweep", "moved")), results
    )
    pd.testing.assert_frame_equal(shiftlab.evaluate("moved"), results)


def test_every_published_sample_can_be_forecast(gcrl, real_data):
    for name, scenes, agents in [
        ("biwi_hotel.ndjson", 229, None),
        ("trajnet_hidden_future.txt", 2, 10),
        ("sportvu_event.json", 1, 11),
        ("sdd_quad0_annotations.txt", 1, None),
        ("obsmat.txt", 1, None),
        ("sind_pedestrians.csv", 1, 1),
    ]:
        found = gcrl.predict(real_data / "formats" / name, 2)
        assert (found.scene.nunique(), found.agent.nunique()) == (
            scenes,
            agents or found.agent.nunique(),
        )
        assert np.isfinite(found.x).all()
