"""Windows at another step than the file's: no leak, and nothing lost."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import cut, recorded

from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.recorded import RecordedPlace
from shiftlab.envs.tracks.timeline import Timeline, Tracks
from shiftlab.envs.tracks.windows import WindowSpec


@st.composite
def timelines(draw):
    """Three agents with their own rates and phases, jitter, and dropped samples."""
    rng, step = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(20, 400))
    intervals = [draw(st.sampled_from([40, 100, 120, 300])) for _ in range(3)]
    frames = []
    for interval in intervals:
        own = np.arange(draw(st.sampled_from([0, 0, 17])), 6000, interval)
        own += rng.integers(0, draw(st.sampled_from([1, 9])), len(own))
        frames.append(own[rng.random(len(own)) > draw(st.sampled_from([0, 0.05]))])
    frame, agent = np.concatenate(frames), np.repeat(range(3), list(map(len, frames)))
    tracks = Tracks("t", frame, agent, *rng.normal(size=(2, len(frame), 2)))
    return Timeline(tracks, step, np.array(intervals, float), np.zeros(3, int))


@given(timelines(), st.integers(1, 3), st.floats(0, 1))
def test_no_past_depends_on_a_later_sample(timeline, stride, share):
    spec = WindowSpec(4, 3, stride=stride)
    windows = spec.windows(timeline)
    assume(len(windows.moment))
    moment, before = windows.moment[int(share * (len(windows.moment) - 1))], windows.scenes("ab")
    later = timeline.tracks.frame > moment
    timeline.tracks.positions[later] += 100
    timeline.tracks.features[later] += 100
    after, rows = (
        spec.windows(timeline).scenes("ab"),
        np.repeat(windows.moment <= moment, windows.sizes),
    )
    assert np.array_equal(before.positions[rows, :4], after.positions[rows, :4])
    assert np.array_equal(before.features[rows], after.features[rows])
    assert not np.array_equal(before.positions[rows], after.positions[rows])


@given(timelines())
def test_windows_are_plain_interpolation_around_a_real_sample(timeline):
    windows, tracks = WindowSpec(4, 3).windows(timeline), timeline.tracks
    moments = np.repeat(windows.moment, windows.sizes)
    assert set(moments) <= set(tracks.frame)
    for row, moment, found in zip(windows.rows, moments, windows.scenes().positions, strict=True):
        own = tracks.where(tracks.agent == tracks.agent[row])
        assert tracks.frame[row] == own.frame[own.frame <= moment].max()
        times = moment + timeline.step * np.arange(-3, 4)
        expected = np.interp(times, own.frame, own.positions[:, 0])
        # The ends may lie just outside a track, and a past goes on from its last sample.
        known = (times <= tracks.frame[row]) | (times > moment)
        inner = known & (
            np.abs(times - moment) < 3 * timeline.step - timeline.interval[own.agent[0]]
        )
        np.testing.assert_allclose(found[inner, 0], expected[inner], atol=1e-9)


def test_constant_velocity_cannot_beat_the_best_forecast_of_a_random_walk():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3000)).cumsum(1)
    table = pd.DataFrame({"time_s": 2.0 * np.arange(3000), "id": 1, "x": x, "y": y})
    tracks = cut(table, step=0.4, predict=3)[0].positions
    ahead = tracks[:, 7:8] + np.arange(1, 4)[:, None] * (tracks[:, 7:8] - tracks[:, 6:7])
    # Two independent moves differ by √π on average, and the mean horizon is 0.4 of a move.
    error = np.linalg.norm(ahead - tracks[:, 8:], axis=-1).mean()
    assert error == pytest.approx(0.4 * np.sqrt(np.pi), rel=0.03)


@pytest.mark.parametrize("speed", [0.3, 0.5, 1.25, 2])
def test_the_speed_shift_ends_each_past_on_a_sample(speed):
    frame = np.arange(0, 1000, 10)
    tracks = Tracks("t", frame, 0 * frame, np.column_stack([frame, frame**2]).astype(float))
    x, y = RecordedPlace([Timeline.of(tracks)], WindowSpec(8, 12))(
        "test", {"speed": speed}
    ).positions.T
    assert np.array_equal(y[7], x[7] ** 2)
    np.testing.assert_allclose(np.diff(x, axis=0), 10 * speed)


def test_a_slower_agent_keeps_its_windows():
    table = recorded([np.arange(121), np.arange(0, 121, 5)])
    assert cut(table, step=5)[0].sizes.tolist() == [2] * 6
    assert cut(table)[0].sizes.tolist() == [2] * 102


@pytest.mark.parametrize("late", [0.02, 0.04, 0.06, 0.08])
@pytest.mark.parametrize("ticks", [[5], [5, 12, 40], [19], [20], [45]])
@pytest.mark.parametrize("catches_up", [False, True])
def test_a_late_tick_loses_no_window(late, ticks, catches_up):
    delay = late * np.isin(np.arange(50), ticks)
    time = 3e8 + 0.1 * np.arange(50) + (delay if catches_up else delay.cumsum())
    scenes, _ = cut(recorded(time).assign(x=lambda t: t.time_s - 3e8), observe=20, predict=30)
    assert set(scenes.sizes) == {2}
    assert len(scenes) == 1 or late * len(ticks) >= 0.1
    np.testing.assert_allclose(np.diff(scenes.positions[..., 0]), 0.1, atol=1e-5)


def test_agents_that_are_stamped_one_after_another_share_their_scenes():
    scenes, _ = cut(recorded([0.1 * np.arange(60) + 0.002 * n for n in range(3)]), step=0.2)
    assert scenes.sizes.tolist() == [3] * 11


def test_short_tracks_are_counted():
    _, left_out = cut(recorded([np.arange(20), np.arange(3), np.r_[0:5, 7:12]]))
    assert left_out == {"short": 3, "incomplete": 12}


def test_known_rates_come_to_the_longest_step_of_the_training_files():
    for name, step in {"fast": 0.04, "slow": 0.4, "test": 0.1}.items():
        time = np.arange(0, 200, step).round(2)
        recorded(time, seed=len(time)).assign(x=lambda t: t.time_s).to_csv(f"{name}.csv")
    dataset = Files(train=["fast.csv", "slow.csv"], test="test.csv", unit="m").load()
    for scenes in (*dataset.train.values(), dataset.splits.test["test"]):
        assert scenes.step == 0.4
        np.testing.assert_allclose(np.diff(scenes.positions[..., 0]), 0.4)


def test_parts_of_an_upsampled_file_share_no_sample():
    recorded(4.0 * np.arange(200)).assign(x=lambda t: t.time_s / 4).to_csv("a.csv")
    parts = Files(train="a.csv", step=0.4, gap=1).load().parts().values()
    train, validation, test = (part["a"].positions[..., 0].round(6) for part in parts)
    assert np.ceil(train.max()) < np.floor(validation.min())
    assert np.ceil(validation.max()) < np.floor(test.min())
