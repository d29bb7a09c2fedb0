"""The site memory, against a plain search through all earlier windows."""

from dataclasses import replace

import numpy as np
import pytest

from shiftlab.envs.simulators.traffic import record
from shiftlab.envs.tracks import memory as sizes
from shiftlab.envs.tracks.memory import Samples, SiteMemory
from shiftlab.envs.tracks.replay import confined, remember, replayed
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.windows import WindowSpec

PACE = 0.5


def scenes_of(tracks, step=1):
    return WindowSpec(8, 12, partial=True).windows(Timeline.of(tracks, step)).scenes()


def plain_precedents(tracks, agent, now, point, move):
    """Return the offset, the final mean move and the known share of each, the nearest first."""
    found = []
    for other in set(tracks.agent.tolist()) - {agent}:
        own = (tracks.agent == other) & (tracks.frame <= now)
        path, best, filed = tracks.positions[own] @ [1, 1j] / PACE, None, None
        for t in range(1, len(path)):
            if filed and abs(path[t] - path[filed]) <= 1.5 and t - filed <= 12:
                continue
            filed, ahead = t, min(12, len(path) - 1 - t)
            theirs = (path[t] - path[max(t - 2, 0)]) / min(t, 2)
            distance = abs(path[t] - point) ** 2 + 36 * abs(theirs - move) ** 2 + 300 * (ahead < 12)
            if ahead >= 3 and abs(path[t] - point) <= 17 and not (best and best[0] <= distance):
                best = distance, path[t] - point, (path[t + ahead] - path[t]) / ahead, ahead / 12
        found += [best] * bool(best)
    return np.array([each[1:] for each in sorted(found, key=lambda each: each[0])[:16]])


def test_precedents_are_the_nearest_earlier_windows_of_other_tracks():
    tracks = Timeline.of(record(3, 0, 1.2, 2.5, arrivals=30).tracks).tracks
    scenes = replayed(scenes_of(tracks), SiteMemory(PACE, 12))
    moments, counts = scenes.moment.repeat(scenes.sizes), []
    for row in range(0, scenes.agents, 97):
        history = scenes.positions[row, :8] @ [1, 1j] / PACE
        given = scenes.track[row], moments[row], history[-1], (history[-1] - history[-3]) / 2
        expected = plain_precedents(tracks, *given).reshape(-1, 3)
        found, count = scenes.precedents[row].astype(float), len(expected)
        vectors = found[:count, :14].copy().view(complex)
        assert np.c_[vectors[:, [0, -1]], found[:count, -1]] == pytest.approx(expected, abs=0.01)
        assert not found[count:].any()
        counts.append(count)
    assert min(counts) < max(counts) == 16


@pytest.mark.parametrize("rate", [1, 2.5, 23.98])
def test_no_later_position_reaches_a_precedent(rate):
    tracks, cut = record(3, 0, 1.5, rate).tracks, int(50 * rate)
    noise = np.random.default_rng(0).normal(size=tracks.positions.shape)
    moved = replace(tracks, positions=tracks.positions + noise * (tracks.frame > cut)[:, None])
    one, other = (replayed(scenes_of(t, 0.4 * rate), SiteMemory(PACE, 12)) for t in (tracks, moved))
    early = (one.moment <= cut).repeat(one.sizes)
    assert one.precedents[early].any()
    assert np.array_equal(one.precedents[early], other.precedents[early])
    assert not np.array_equal(one.precedents[~early], other.precedents[~early])


def test_recordings_of_one_domain_share_no_memory():
    parts = [Timeline.of(record(3, traffic, 1, 2.5).tracks) for traffic in (0, 1)]
    joined = WindowSpec(8, 12, partial=True).windows(Timeline.concatenate("both", parts)).scenes()
    alone = replayed(scenes_of(parts[1].tracks), SiteMemory(PACE, 12)).precedents
    assert np.array_equal(replayed(joined, SiteMemory(PACE, 12)).precedents[-len(alone) :], alone)


def test_a_full_cell_keeps_its_latest_windows_and_a_quiet_one_its_old_ones():
    memory, steps = SiteMemory(1, 12), np.arange(20.0)
    none = np.zeros(20, np.int64)
    memory.play(Samples(steps, none, np.c_[1005 + steps, 0 * steps + 5], none))
    for walker in range(1, 200):
        points = np.c_[0.6 * steps, 0 * steps + walker / 100]
        memory.play(Samples(100 * walker + steps, none, points, none))
    positions, moves = memory.flows()
    busy = positions[:, 0] < sizes.CELL
    assert (busy.sum(), (positions[:, 0] > 1000).sum()) == (sizes.CELL_WINDOWS, 10)
    assert positions[busy, 1].min() == pytest.approx((199 - sizes.CELL_WINDOWS // 5) / 100)
    assert moves[busy] == pytest.approx(np.tile([0.6, 0], (sizes.CELL_WINDOWS, 1)))
    far = np.array([[[1008, 5], [1009, 5], [1010, 5]]], float)
    assert memory.recall(far, None)[0, :, -1].tolist() == [1] + [0] * 15
    assert not memory.recall(far + np.array([sizes.CELL * sizes.SIDE, 0]), None).any()


def test_a_few_scenes_are_remembered_with_no_sample_outside_them():
    tracks = record(3, 0, 2, 2.5).tracks
    few, memory = scenes_of(tracks).select(np.array([40, 200])), SiteMemory(PACE, 12)
    remember(memory, confined(few))
    spanned = np.isin(tracks.frame, few.moment[:, None] + np.arange(-7, 13))
    allowed = set(map(tuple, tracks.positions[spanned].round(6)))
    remembered = set(map(tuple, memory.flows()[0].round(6)))
    assert remembered <= allowed
    assert len(remembered) > 0.3 * len(allowed)
