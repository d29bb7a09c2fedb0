import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from support import CHECKOUT, frames_of, site_table

import shiftlab
from shiftlab.core.errors import DataError
from shiftlab.envs.simulators.traffic import record
from shiftlab.envs.sources.floorplans import FloorPlans


def paths(table):
    return [own.x.to_numpy() + 1j * own.y.to_numpy() for _, own in table.groupby("id")]


@pytest.mark.parametrize("site", range(4))
def test_people_walk_from_door_to_door_around_obstacles_and_each_other(site):
    traffic = record(site, minutes=4, noise=0)
    plan, table = traffic.plan, traffic.table()
    for low, high in plan.obstacles:
        assert not any(table.x.between(low.real, high.real) & table.y.between(low.imag, high.imag))
    assert all(table.x.between(0, plan.size.real) & table.y.between(0, plan.size.imag))

    cut_off = table.id[table.time_s.isin([0, 239.6])]
    for path in paths(table[~table.id.isin(cut_off)]):
        distances = abs(path[[0, -1], None] - plan.doors)
        assert distances.min(1).max() < 2
        assert len(set(distances.argmin(1))) == 2
        assert abs(np.diff(path)).max() < 0.4 * 2.5
    gaps = np.concatenate([pdist(positions) for _, _, positions in frames_of(table)])
    assert np.mean(gaps < 0.4) < 0.005


def test_people_arrive_at_the_given_rate():
    assert site_table(minutes=30, arrivals=10).id.nunique() == pytest.approx(300, rel=0.2)
    assert record(0, 1, minutes=0.1, arrivals=0.1).table().empty


def test_the_seeds_fix_the_walks_at_any_rate_and_length():
    short, long = site_table(minutes=1), site_table(minutes=2)
    pd.testing.assert_frame_equal(short, long[long.time_s < 60], check_exact=True)
    slow, fast = site_table(noise=0), site_table(rate=30, noise=0)
    pd.testing.assert_frame_equal(slow, fast[fast.time_s.isin(slow.time_s)].reset_index(drop=True))
    assert (long.x - slow.x).std() == pytest.approx(0.01, rel=0.1)
    assert not site_table(traffic=1).equals(long)


def test_only_a_sites_own_tracks_tell_where_people_turn():
    def windows(site, traffic, **options):
        walks = paths(site_table(site, traffic, minutes=5, **options))
        found = np.vstack([sliding_window_view(path, 20) for path in walks if len(path) >= 20])
        here, move = found[:, 7], found[:, 7] - found[:, 6]
        return np.c_[here, 6 * move].view(float), found[:, -1] - (here + 12 * move)

    keys, departures = windows(9, 0)

    def error(known_keys, known_departures):
        nearest = KDTree(known_keys).query(keys, 8)[1]
        return abs(known_departures[nearest].mean(1) - departures).mean()

    straight, own = abs(departures).mean(), error(*windows(9, 1))
    assert own < 0.5 * straight
    assert error(*windows(9, 1, habits=1)) > 1.2 * own
    assert error(*windows(1, 1)) > 0.9 * straight


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"traffic": -1}, "must not be negative"),
        ({"minutes": float("nan")}, "minutes must be from 0.1 to 1440"),
        ({"rate": 0}, "rate must be from"),
        ({"minutes": 1440, "rate": 100}, "must be at most"),
    ],
)
def test_a_recording_beyond_the_limits_is_refused(settings, message):
    with pytest.raises(DataError, match=message):
        record(0, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"test": 1}, "site 1 is given twice"), ({"minutes": 1000}, "over the limit")],
)
def test_bad_settings_of_the_source_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        FloorPlans(**settings)


def test_the_source_tests_on_whole_recordings_and_validates_on_later_tracks():
    splits = FloorPlans(train=[1, 2], test=9, minutes=3).splits()
    assert (list(splits.train), list(splits.test)) == (["site-1", "site-2"], ["site-9"])
    whole = sum(max(len(path) - 19, 0) for path in paths(site_table(9, minutes=3)))
    assert splits.test["site-9"].scored_agents == whole < splits.test["site-9"].agents
    for site, scenes in splits.train.items():
        assert scenes.start.max() + 20 <= splits.validation[site].start.min()


@pytest.mark.usefixtures("few_steps")
def test_a_run_is_scored_and_adapted_on_the_file_of_a_new_site(site_run, monkeypatch):
    for name, *options in (["hall.csv"], ["moved.csv", "--move-camera"]):
        monkeypatch.setattr(sys, "argv", ["", name, "--minutes", "1", "--rate", "10", *options])
        runpy.run_path(str(CHECKOUT / "examples/make_site.py"))
    hall, moved = pd.read_csv("hall.csv"), pd.read_csv("moved.csv")
    np.testing.assert_allclose(moved.x - hall.x, 2 * (hall.time_s >= 30), atol=1e-9)
    assert shiftlab.data("hall.csv").agents[0] == hall.id.nunique()

    scores = shiftlab.evaluate(site_run, data="hall.csv").query("metric == 'ade@1'")
    assert set(scores.model) == {"gcrl", "constant-velocity"}
    assert scores.value.between(0.2, 2).all()
    assert set(shiftlab.adapt("site-9", site_run, shots=[4], method="default").shots) == {0, 4}
