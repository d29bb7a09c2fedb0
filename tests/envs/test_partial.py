"""Context agents and their masks, against plain loops over a table's rows."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from shiftlab.envs.readers.histories import histories_of
from shiftlab.envs.readers.options import DomainFiles
from shiftlab.envs.scenes import offsets_of
from shiftlab.envs.shifts import cue_shift, noise_shift
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.timeline import Timeline, Tracks
from shiftlab.envs.tracks.windows import WindowSpec

STEP, PREDICT, AGENTS = 600, 3, 12
CLOCKS = {
    "even": (STEP, 0),
    "oversampled": (STEP // 3, 0),
    "uneven ratio": (250, 0),
    "jittered": (STEP, 8),
    "oversampled and jittered": (STEP // 4, 5),
}
"""The frames between two samples, and how far a sample may be off."""

cases = pytest.mark.parametrize(
    ("clock", "observe", "stride"),
    [(clock, *shape) for clock in CLOCKS for shape in [(2, 1), (4, 1), (5, 3)]],
)


def ragged(clock, seed):
    """Two scenes of tracks that start late, end early, have gaps and lack features.

    A sample's first feature is its agent, which tells who is who in scenes.
    """
    (interval, jitter), rng, parts = CLOCKS[clock], np.random.default_rng(seed), []
    count = 24 * STEP // interval
    ticks = interval * np.arange(count) + rng.integers(-jitter, jitter + 1, count) + jitter
    for agent in range(AGENTS):
        seen = np.ones(count, bool)
        if agent % 6:
            seen[: rng.integers(count * 2 // 3)] = seen[rng.integers(count // 2, 2 * count) :] = 0
            for begin in rng.integers(count, size=2):
                seen[begin : begin + rng.integers(5 * STEP // interval)] = False
        features = np.column_stack([np.full(count, agent), rng.normal(size=count)])
        features[(rng.random(count) < 0.06) & (agent % 3 == 1), 1] = np.nan
        walk = rng.normal(0.3, 0.2, (count, 2)).cumsum(0)
        parts.append([each[seen] for each in (ticks, np.full(count, agent), walk, features)])
    tracks = Tracks("t", *map(np.concatenate, zip(*parts, strict=True)))
    kinds = np.array(["car", "", "bike"] * 4)
    return Timeline(tracks, STEP, np.full(AGENTS, interval), np.arange(AGENTS) // 6, kinds=kinds)


def windows_of(timeline, observe, stride=1, partial=True):
    return WindowSpec(observe, PREDICT, 1, stride, partial).windows(timeline)


def each_scene(windows):
    """Yield each scene with its moment, and the scene of the recording that it is from."""
    scenes, timeline = windows.scenes(("agent", "value")), windows.timeline
    own = timeline.scene[timeline.tracks.agent[windows.rows[offsets_of(windows.sizes)[:-1]]]]
    for index, (moment, origin) in enumerate(zip(windows.moment, own, strict=True)):
        yield scenes.select(np.array([index])), moment, origin


def agents_in(scene):
    return scene.features[:, -1, 0].round().astype(int).tolist()


def looped(timeline, agent, moment, observe):
    """Return an agent's mask, positions and past values at a moment, or None if it is absent."""
    tracks, interval = timeline.tracks.where(timeline.tracks.agent == agent), timeline.interval[0]
    last = np.searchsorted(tracks.frame, moment, "right") - 1
    if last < 0 or moment - tracks.frame[last] >= 0.95 * STEP or not tracks.complete()[last]:
        return None
    seen_at, tracks = tracks.frame[last], tracks.where(tracks.complete())
    gap = max(1.5 * interval, STEP + 0.95 * interval)
    breaks = [(a, b) for a, b in pairwise(tracks.frame) if b - a >= gap + (observe - 2) * STEP]
    first = max([tracks.frame[0], *(b for _, b in breaks if b <= seen_at)])
    end = min([tracks.frame[-1], *(a for a, _ in breaks if a >= seen_at)])
    tracks = tracks.where((tracks.frame >= first) & (tracks.frame <= end))
    frames, times = tracks.frame, moment + STEP * np.arange(1 - observe, PREDICT + 1)

    def at(time):
        return np.array([np.interp(time, frames, each) for each in tracks.positions.T])

    def velocity(begin, until):
        return (at(until) - at(begin)) / max(until - begin, 1e-9)

    mask, positions = [], []
    for time in times:
        latest = seen_at if time <= moment else end
        between = any(a < time < b < a + gap for a, b in pairwise(frames))
        mask.append(time == moment or time in frames or between)
        if time < first:
            positions.append(at(first) + (time - first) * velocity(first, seen_at))
        elif time > latest:
            speed = velocity(max(first, latest - STEP), latest)
            positions.append(at(latest) + (time - latest) * speed)
        else:
            positions.append(at(time))
    values = np.interp(times[:observe].clip(max=seen_at), frames, tracks.features[:, 1])
    return mask, positions, values


@cases
def test_scenes_hold_everyone_who_is_present_as_a_plain_loop_finds_them(clock, observe, stride):
    timeline, context = ragged(clock, observe), 0
    for scene, moment, origin in each_scene(windows_of(timeline, observe, stride)):
        members = np.flatnonzero(timeline.scene == origin)
        expected = {a: found for a in members if (found := looped(timeline, a, moment, observe))}
        assert agents_in(scene) == list(expected)
        assert scene.kind.tolist() == timeline.kinds[list(expected)].tolist()
        assert scene.scored.any()
        assert scene.mask[scene.scored].all()
        for row in np.flatnonzero(~scene.scored):
            mask, positions, values = expected[agents_in(scene)[row]]
            # Jitter may shorten a whole history by a little, which then still counts as seen.
            exact = slice(bool(CLOCKS[clock][1]), None)
            assert scene.mask[row, exact].tolist() == mask[exact]
            if scene.mask[row, 0] == mask[0]:
                np.testing.assert_allclose(scene.positions[row], positions, atol=1e-9)
                np.testing.assert_allclose(scene.features[row, :, 1], values, atol=1e-6)
            context += 1
    assert context > 5


@cases
@pytest.mark.parametrize("change", ["cut off", "moved"])
def test_no_past_depends_on_what_comes_after_its_moment(clock, observe, stride, change):
    timeline = ragged(clock, 10 + observe)
    tracks, compared = timeline.tracks, 0
    for scene, moment, origin in list(each_scene(windows_of(timeline, observe, stride)))[1::4]:
        later = (tracks.frame > moment) & (tracks.agent % 6 > 0)  # one agent keeps the scene
        if change == "cut off":
            changed = timeline.where(~later)
        else:
            positions = np.where(later[:, None], -tracks.positions, tracks.positions)
            features = np.where(later[:, None], np.nan, tracks.features)
            changed = replace(
                timeline, tracks=replace(tracks, positions=positions, features=features)
            )
        windows = windows_of(changed, observe, stride)
        for other, _, own in each_scene(windows.where(windows.moment == moment)):
            if own == origin:
                assert agents_in(other) == agents_in(scene)
                assert other.mask[:, :observe].tolist() == scene.mask[:, :observe].tolist()
                pasts = other.positions[:, :observe], scene.positions[:, :observe]
                np.testing.assert_allclose(*pasts, atol=1e-9)
                np.testing.assert_allclose(other.features, scene.features, atol=1e-6)
                compared += 1
    assert compared > 1


@cases
def test_the_scored_agents_are_exactly_those_without_context(clock, observe, stride):
    timeline = ragged(clock, 20 + observe)
    both, alone = (
        windows_of(timeline, observe, stride, partial).scenes(("agent", "value"))
        for partial in (True, False)
    )
    assert both.agents > alone.agents == both.scored_agents
    assert both.whole().digest() == alone.digest()
    assert both.start.tolist() == alone.start.tolist()
    for shift in (cue_shift, noise_shift):
        assert shift(both, 0.5).whole().digest() == shift(alone, 0.5).digest()


@pytest.mark.parametrize("last", [-1, 2 * STEP])
@pytest.mark.parametrize("clock", ["even", "jittered"])
def test_tracks_without_a_whole_window_give_no_scene(clock, last):
    timeline = ragged(clock, 0)
    scenes = windows_of(timeline.where(timeline.tracks.frame <= last), 4).scenes(("agent", "value"))
    assert scenes.mask.shape == scenes.positions.shape[:2] == (0, 4 + PREDICT)


def as_file(tracks, name):
    columns = {"time_ms": tracks.frame, "agent": tracks.agent}
    columns |= dict(
        zip(["x", "y", "who", "value"], [*tracks.positions.T, *tracks.features.T], strict=True)
    )
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("observe", [2, 5])
@pytest.mark.parametrize("clock", CLOCKS)
def test_predict_sees_the_histories_that_training_does(clock, observe):
    tracks = ragged(clock, 30).tracks
    files = Files(observe=observe, predict=PREDICT, step=STEP / 1000, features=("who", "value"))
    read = files.recordings({("train", "t"): DomainFiles(path=as_file(tracks, "t.csv"))})
    (recording,) = read["train", "t"]
    timeline = files.units_for(read).timeline(recording)
    for scene, moment, _ in each_scene(files.spec.windows(timeline)):
        so_far = timeline.where(timeline.tracks.frame <= moment)
        found = histories_of(recording, so_far, observe, PREDICT, partial=True)
        np.testing.assert_allclose(found.features, scene.features, atol=1e-5)
        assert found.mask.tolist() == scene.mask[:, :observe].tolist()
        np.testing.assert_allclose(found.positions, scene.positions[:, :observe], atol=1e-6)


@pytest.mark.parametrize("clock", CLOCKS)
def test_context_in_training_uses_no_sample_of_a_later_part(clock):
    """Each sample has its time as a feature."""
    pieces = [ragged(clock, seed).tracks for seed in range(4)]
    frame = np.concatenate([each.frame + 12 * STEP * n for n, each in enumerate(pieces)])
    agent = np.concatenate([each.agent + AGENTS * n for n, each in enumerate(pieces)])
    positions = np.concatenate([each.positions for each in pieces])
    tracks = Tracks("t", frame, agent, positions, np.column_stack([agent, frame]))

    def splits(tracks):
        data = {"observe": 5, "predict": PREDICT, "step": STEP / 1000, "gap": 1}
        return Files(train=as_file(tracks, "t.csv"), features=("value",), **data).splits()

    before = splits(tracks)
    parts = before.train["t"], before.validation["t"], before.test["t"]
    assert all(part.agents > part.scored_agents for part in parts)
    for index, later in enumerate(parts[1:]):
        begin = later.whole().features.min()
        assert later.features.min() > begin - STEP
        moved = positions + 0.5 * (frame >= begin)[:, None]
        after = splits(replace(tracks, positions=moved))
        assert (after.train, after.validation)[index]["t"].digest() == parts[index].digest()
