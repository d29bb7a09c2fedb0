from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.tracks.timeline import Timeline, Tracks
from shiftlab.envs.tracks.windows import WindowSpec

moments = st.lists(st.tuples(st.sampled_from("ab"), st.integers(-50, 50)), min_size=1, max_size=8)


def scenes_at(places):
    recording, start = zip(*places, strict=True)
    return replace(walkers([1] * len(start)), recording=np.array(recording), start=np.array(start))


@given(moments, moments)
def test_scenes_overlap_when_they_share_a_step_of_one_recording(ours, theirs):
    expected = [any(a == b and abs(s - t) < 20 for b, t in theirs) for a, s in ours]
    assert scenes_at(ours).overlaps(scenes_at(theirs)).tolist() == expected


def test_select_keeps_each_scene_with_its_agents():
    scenes = walkers([2, 1, 3])
    chosen = scenes.select(np.array([2, 0]))
    assert chosen.sizes.tolist() == [3, 2]
    assert np.array_equal(chosen.positions, scenes.positions[[3, 4, 5, 0, 1]])


def test_digests_are_those_that_stored_runs_hold():
    positions = np.arange(36.0).reshape(3, 6, 2)
    scenes = Scenes.episodes(positions, np.array([2, 1]), 4, "a")
    scenes = scenes.with_channel("c", positions[:, :4, 0])
    unseen = replace(scenes, charges=np.ones(3, int), start=scenes.start + 1, unit="ft")
    assert scenes.digest()[:16] == unseen.digest()[:16] == "76a1ffdc660bbb51"
    assert replace(scenes, velocities=positions / 2).digest()[:16] == "d2bd11a8377892e0"


@pytest.mark.parametrize(
    "other",
    [
        replace(walkers([1]), unit="ft"),
        replace(walkers([1]), charges=np.ones(1, int)),
        walkers([1], predict=5),
        walkers([1], observe=9, predict=11),
    ],
)
def test_unlike_scenes_are_not_mixed(other):
    with pytest.raises(DataError, match="horizon, channels, step or unit"):
        Scenes.concatenate([walkers([1]), other])


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2)), unique=True, max_size=30),
    st.integers(1, 3),
    st.sampled_from([1, 6, 10]),
)
def test_windows_match_a_plain_search(sightings, min_agents, step):
    table = np.array(sightings, dtype=np.int64).reshape(-1, 2)
    tracks = Tracks("t", table[:, 0] * step, table[:, 1], table.astype(float))
    agents = 1 + table[:, 1].max(initial=0)
    timeline = Timeline(tracks.sorted(), step, np.full(agents, step), np.zeros(agents, int))
    windows = WindowSpec(2, 1, min_agents).windows(timeline)

    def present(start, length):
        return [a for a in range(3) if all((start + t, a) in sightings for t in range(length))]

    starts = [start for start in range(10) if len(present(start, 3)) >= min_agents]
    expected = [[[s + t, a] for t in range(3)] for s in starts for a in present(s, 3)]
    whole = sum(len(present(start, 3)) for start in range(10))
    assert windows.scenes().positions.tolist() == expected
    assert windows.start.tolist() == starts
    assert windows.left_out["lone"] == whole - len(expected)
    assert windows.left_out["incomplete"] == sum(len(present(s, 2)) for s in range(10)) - whole


def test_the_frame_step_is_the_usual_gap_within_a_track():
    frame = np.array([0, 6, 12, 30, 3, 9])
    assert Tracks("t", frame, np.array([0, 0, 0, 0, 1, 1]), np.zeros((6, 2))).frame_step() == 6
