"""A model at a live site: what it forecasts, learns, refuses and resumes."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import frames_of, site_table

import shiftlab
from shiftlab.envs.tracks.timeline import Timeline, Tracks
from shiftlab.envs.tracks.windows import WindowSpec
from shiftlab.evaluation.correction import INPUTS, Correction
from shiftlab.evaluation.replay import replay
from shiftlab.forecasting.alarms.monitor import ChangeMonitor
from shiftlab.forecasting.guard import HarmTest


@pytest.fixture(scope="module")
def gcrl(_site_run):
    return shiftlab.load(_site_run, "gcrl")


@pytest.fixture(scope="module")
def frames():
    return frames_of(site_table(minutes=1))[:100]


def values(forecast):
    regions = forecast.regions
    return forecast.agents, forecast.paths, forecast.probabilities, regions.thresholds


def same(ours, theirs):
    pairs = zip(map(values, ours), map(values, theirs), strict=True)
    return all(
        np.array_equal(a, b) for one, other in pairs for a, b in zip(one, other, strict=True)
    )


def play(live, frames):
    return [live.update(*frame) for frame in frames]


@pytest.mark.parametrize("rate", [1, 2.5, 7, 30, 200])
def test_constant_velocity_goes_straight_on_at_any_rate(site_run, rate):
    live = shiftlab.load(site_run, "constant-velocity").stream()
    start, velocity = np.array([[5e5, 54e5], [5e5 + 3, 54e5]]), np.array([[1.0, 0], [-0.5, 1]])
    assert live.update(1.8e9, ["a", 7], start).agents == []
    for time in np.arange(1, 4 * rate + 1) / rate:
        live.observe(1.8e9 + time, ["a", 7], start + time * velocity)
    time = 4 + 1 / rate
    forecast = live.update(
        1.8e9 + time, [7, "new", "a"], np.insert(start + time * velocity, 1, start[0], 0)[::-1]
    )
    truth = start[:, None] + (time + 0.4 * np.arange(1, 13))[:, None] * velocity[:, None]
    assert forecast.agents == [7, "a"]
    assert np.abs(forecast.paths - truth[::-1]).max() < 0.05
    assert forecast.contains(truth[::-1]).all()
    assert not forecast.contains(truth[::-1] + 100).any()
    assert forecast.probabilities.sum(0) == pytest.approx([1, 1])
    assert (np.diff(forecast.area, axis=1) > 0).all()


@pytest.mark.parametrize("rate", [2.5, 7.5, 11])
def test_a_batched_replay_gives_the_forecasts_of_the_stream(gcrl, rate):
    table = site_table(minutes=1, rate=rate).query("time_s < 40")
    # One person stands there throughout, so that each moment of the stream has a scene.
    frame = (table.time_s * rate).round().astype(int).to_numpy()
    always = np.arange(frame.max() + 1)
    agent = np.append(table.id.factorize()[0] + 1, 0 * always)
    positions = np.vstack([table[["x", "y"]], np.c_[always / 100, 0 * always]])
    timeline = Timeline.of(Tracks("site", np.append(frame, always), agent, positions), 0.4 * rate)
    scenes = WindowSpec(8, 12, partial=True).windows(timeline).scenes()
    batched = replay(gcrl.model, gcrl.calibration, scenes, 20, 0, "cpu")
    batched = dict(zip(scenes.moment, batched, strict=True))

    live, tracks, compared = gcrl.stream(), timeline.tracks, 0
    for now in always:
        given = (
            now / rate,
            *(each[tracks.frame == now] for each in (tracks.agent, tracks.positions)),
        )
        if now not in batched:
            live.observe(*given)
            continue
        forecast, (rows, issued) = live.update(*given), batched[now]
        scored = scenes.scored[rows]
        own = [forecast.agents.index(each) for each in scenes.track[rows][scored]]
        assert forecast.paths[:, own] == pytest.approx(issued.paths[:, scored], abs=5e-3)
        ends = forecast.regions.thresholds[own, -1]
        assert ends == pytest.approx(issued.thresholds[scored, -1], abs=0.05)
        compared += len(own)
    assert compared > 200
    assert np.abs(issued.paths[0] - issued.guess).max() > 0.02  # something has been learned


@pytest.mark.parametrize("rate", [1.5, 2.5, 11])
def test_later_positions_change_nothing_in_a_batched_replay(gcrl, rate):
    table = site_table(minutes=1, rate=rate).sample(frac=0.97, random_state=0)
    frame = (table.time_s * rate).round().astype(int).to_numpy()
    tracks = Tracks("site", frame, table.id.factorize()[0], table[["x", "y"]].to_numpy())
    cut = int(32 * rate)

    def forecasts(tracks):
        scenes = WindowSpec(8, 12, partial=True).windows(Timeline.of(tracks, 0.4 * rate)).scenes()
        found = replay(gcrl.model, gcrl.calibration, scenes, 20, 0, "cpu")
        by_scene = [np.append(each.paths, each.thresholds) for _, each in found]
        return np.split(
            np.concatenate(by_scene), [sum(map(len, by_scene[: (scenes.moment <= cut).sum()]))]
        )

    noise = np.random.default_rng(0).normal(size=(len(frame), 2)) * (frame > cut)[:, None]
    before, after = forecasts(tracks)
    changed = forecasts(replace(tracks, positions=tracks.positions + noise))
    assert np.array_equal(before, changed[0])
    assert not np.allclose(after, changed[1])


def test_agents_that_report_one_at_a_time_are_each_forecast(site_run):
    live = shiftlab.load(site_run, "constant-velocity").stream()
    for index in range(400):
        time, agent = index / 200, index % 20
        found = (live.update if index > 390 else live.observe)(time, [agent], [[time, agent]])
    assert found.agents == [19]
    assert found.paths[0, 0, -1] == pytest.approx([time + 4.8, 19], abs=1e-3)


def test_what_was_learned_is_dropped_once_it_does_harm(gcrl, monkeypatch):
    """The change monitor is silent here, so only the forecasts' errors can show it."""
    monkeypatch.setattr(ChangeMonitor, "observe", lambda *arguments: [])
    live = gcrl.stream()
    play(live, frames_of(site_table(minutes=1))[:60])
    wrong = {'""': np.hstack([np.eye(INPUTS), np.eye(INPUTS, 1) * np.ones(12)]) * 1e5}
    live._learner.correction.restore(wrong)
    for time, agents, positions in frames_of(site_table(12, minutes=1)):
        live.observe(100 + time, agents, positions)
    assert [each.kind for each in live.alarms] == ["memory"]
    assert live.alarms[0].time < 130
    assert np.abs(live._learner.correction.state()['""']).max() < 1e5


def test_a_caller_may_change_its_arrays_afterwards(gcrl, frames):
    live, found = gcrl.stream(), []
    for time, agents, positions in frames[:40]:
        found.append(live.update(time, agents, own := positions.copy()))
        own += 100
    assert same(found, play(gcrl.stream(), frames[:40]))
    with pytest.raises(ValueError, match="read-only"):
        found[-1].paths[:] = 0


def test_without_learning_a_forecast_depends_on_the_last_steps_alone(gcrl, frames):
    whole, late = (play(gcrl.stream(learn=False), frames[first:])[-1] for first in (0, 80))
    assert whole.paths == pytest.approx(late.paths, abs=1e-4)
    assert np.array_equal(whole.regions.thresholds, late.regions.thresholds)
    live = gcrl.stream()
    assert np.abs(play(live, frames)[-1].paths - whole.paths).max() > 0.05
    assert len(live.memory) > 100


@pytest.mark.parametrize("cut", [0, 57])
def test_a_saved_stream_goes_on_exactly(gcrl, frames, cut):
    named = [
        (t, [f"={a}" if a % 2 else a for a in ids], p, [a % 3 for a in ids]) for t, ids, p in frames
    ]
    live = gcrl.stream(coverage=0.8)
    play(live, named[:cut])
    live.save("live.state")
    resumed = gcrl.stream(resume="live.state")
    assert same(play(resumed, named[cut:]), play(live, named[cut:]))
    assert (resumed.alarms, resumed.coverage) == (live.alarms, 0.8)


def test_only_a_sound_file_of_the_same_model_is_resumed(gcrl, site_run, tmp_path):
    gcrl.stream().save(path := tmp_path / "live")
    gcrl.stream().save(path)
    with pytest.raises(shiftlab.ShiftlabError, match="another model"):
        shiftlab.load(site_run, "constant-velocity").stream(resume=path)
    with pytest.raises(shiftlab.ShiftlabError, match=r"coverage 0\.9, not 0\.5"):
        gcrl.stream(0.5, resume=path)
    with pytest.raises(shiftlab.ShiftlabError, match="no saved stream at"):
        gcrl.stream(resume="missing")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(shiftlab.ShiftlabError, match="damaged"):
        gcrl.stream(resume=path)
    path.write_text("time,id,x,y")
    with pytest.raises(shiftlab.ShiftlabError, match="is no saved stream"):
        gcrl.stream().save(path)
    assert path.read_text() == "time,id,x,y"


def test_a_refused_frame_leaves_the_stream_as_it_was(gcrl, frames):
    live, two = gcrl.stream(), np.zeros((2, 2))
    play(live, frames[:30])
    for message, *frame in [
        ("runs backwards", frames[28][0], [1, 2], two),
        ("stands still", frames[29][0], [1, 2], two),
        ("finite number of seconds", np.nan, [1, 2], two),
        ("Is it in seconds", 1e18, [1, 2], two),
        ("id 'x' is repeated", 99, ["x", "x"], two),
        ("should be a list", 99, "ab", two),
        ("a number or a text", 99, [1, None], two),
        (r"shape \(3, 2\)", 99, [1, 2, 3], np.zeros((2, 3))),
        (r"shape \(0, 2\)", 99, [], two),
        ("array of numbers", 99, [1, 2], [[0, 0], [0]]),
        ("should be finite", 99, [1, 2], two + np.inf),
        ("1 entries for 2 agents", 99, [1, 2], two, ["car"]),
        ("over the limit", 99, range(10**5), two),
    ]:
        with pytest.raises(shiftlab.DataError, match=message):
            live.update(*frame)
    assert same(play(live, frames[30:50]), play(gcrl.stream(), frames[:50])[30:])


def test_a_pause_ends_the_tracks_and_keeps_the_memory(gcrl, frames):
    live = gcrl.stream()
    play(live, frames[:50])
    remembered, (time, agents, positions) = len(live.memory), frames[50]
    empty = live.update(time, [], [])
    assert (empty.agents, empty.paths.shape, empty.area.shape) == ([], (20, 0, 12, 2), (0, 12))
    assert empty.contains(np.zeros((0, 12, 2))).shape == (0, 12)
    assert live.update(time + 36_000, agents, positions).agents == []
    lost = np.where(np.arange(len(agents))[:, None] == 0, np.nan, positions + 0.3)
    assert live.update(time + 36_000.4, agents, lost).agents == agents[1:]
    assert len(live.memory) > remembered
    assert live.alarms == []


def test_times_in_milliseconds_raise_an_alarm(gcrl, frames):
    live = gcrl.stream()
    for time, agents, positions in frames[:10]:
        assert live.update(1000 * time, agents, positions).agents == []
    assert [(each.kind, "Is time in seconds?" in each.message) for each in live.alarms] == [
        ("rate", True)
    ]


def test_the_correction_finds_the_weights_that_made_the_errors():
    rng, correction = np.random.default_rng(0), Correction(12)
    weights = rng.normal(0, 0.2, (12, INPUTS))
    inputs = rng.normal(0, 3, (5000, 1 + INPUTS, 2))
    inputs[:, 0] = [1, 0]
    cars, others = np.full(5000, "car"), np.full(5000, "")
    errors = np.einsum("ti,aix->atx", weights, inputs[:, 1:])
    correction.update(inputs, cars, errors + rng.normal(0, 0.1, errors.shape))
    assert np.abs(correction(inputs, cars) - errors).mean() < 0.03 * np.abs(errors).mean()
    assert not correction(inputs, others).any()


def test_the_harm_test_tells_worse_forecasts_from_noise():
    def moments_until_harm(factor):
        test, rng = HarmTest(), np.random.default_rng(0)
        errors = rng.exponential(size=(3000, 1, 10)) * rng.lognormal(0, 0.3, (3000, 2, 10))
        return next((n for n, (a, b) in enumerate(errors) if test.update(factor * a, b)), None)

    assert moments_until_harm(1) is None
    assert moments_until_harm(1.2) < 50


def test_a_stream_imports_no_ray(site_run):
    code = (
        "import sys, shiftlab; live = shiftlab.load(sys.argv[1], 'gcrl').stream()\n"
        "for t in range(3): live.update(t, [1], [[t, 0]])\n"
        "sys.exit('ray' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, site_run]).returncode == 0
