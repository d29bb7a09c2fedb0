"""The change monitor, on streams of lanes with Poisson arrivals."""

import re
from dataclasses import astuple
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import load, save
from support import frames_of, site_table

import shiftlab
from shiftlab.forecasting.alarms import samples
from shiftlab.forecasting.alarms.monitor import ChangeMonitor
from shiftlab.forecasting.alarms.trails import Trails

STEP, CHANGE, END = 0.4, 70, 130
LANES = [(0, 20), (20 + 4j, 4j), (8 - 6j, 8 + 10j)]


class Rows(NamedTuple):
    time: np.ndarray
    track: np.ndarray
    point: np.ndarray

    def where(self, keep):
        return Rows(*(column[keep] for column in self))

    def joined(self, others):
        others = others._replace(track=others.track + 10**6)
        return Rows(*map(np.concatenate, zip(self, others, strict=True)))

    def changed(self, change, new_ids=False):
        """Apply a function to the points from `CHANGE` on."""
        late = self.time >= CHANGE
        point = np.where(late, change(self.point), self.point)
        return Rows(self.time, self.track + 10**7 * (late & new_ids), point)

    def restamped(self, factor=1, pause=0):
        late = CHANGE + pause + (self.time - CHANGE) * factor
        return self._replace(time=np.where(self.time >= CHANGE, late, self.time))


def jitter(points, size, seed=1):
    return points + np.random.default_rng(seed).normal(0, size, (len(points), 2)) @ [1, 1j]


def traffic(lanes=LANES, seed=0, start=-20, end=END, rate=1.0, speed=1.3):
    """Agents who follow these lanes, at five frames a second and with 1 cm of noise."""
    rng, parts = np.random.default_rng(seed), []
    for track, arrival in enumerate(rng.uniform(start, end, rng.poisson(rate * (end - start)))):
        origin, goal = lanes[rng.integers(len(lanes))]
        seconds = abs(goal - origin) / speed / rng.lognormal(0, 0.12)
        time = np.arange(np.ceil(max(arrival, 0) * 5), min(arrival + seconds, end) * 5) / 5
        side = 1j * np.sign(goal - origin) * rng.normal(0, 0.3)
        point = origin + side + (goal - origin) * (time - arrival) / seconds
        parts.append((time, np.full(len(time), track), point))
    time, track, point = map(np.concatenate, zip(*parts, strict=True))
    return Rows(time, track, jitter(point, 0.01, seed))


def calls(rows):
    """The arguments of `observe`, about once a step."""
    rows = rows.where(rows.time.argsort(kind="stable"))
    times, firsts = np.unique(rows.time, return_index=True)
    points, gaps, last = np.c_[rows.point.real, rows.point.imag], np.diff(times, prepend=-0.2), -1
    for frame, each in enumerate(np.split(np.arange(len(points)), firsts[1:])):
        if times[frame] > last + 0.8 * STEP:
            last, recent = float(times[frame]), np.sort(gaps[max(0, frame - 14) : frame + 1])
            histories, mask = points[each, None].repeat(2, 1), np.ones((len(each), 2), bool)
            yield last, rows.track[each], histories, mask, float(recent[len(recent) // 2])


def alarms(rows, pace=0.5):
    monitor = ChangeMonitor(STEP, pace, "m")
    return [alarm for call in calls(rows) for alarm in monitor.observe(*call)]


def only_alarm(rows, kind, stale, onset=CHANGE, **options):
    """Check that there is one alarm, within 30 s, and return the numbers in its message."""
    (alarm,) = alarms(rows, **options)
    assert (alarm.kind, alarm.stale) == (kind, stale)
    assert onset <= alarm.time <= onset + 30
    return [float(each) for each in re.findall(r"-?\d+\.?\d*", alarm.message)]


@pytest.fixture(scope="module")
def steady():
    return traffic()


@pytest.mark.parametrize("new_ids", [False, True])
@pytest.mark.parametrize("factor", [100, 3.28, 0.01])
def test_another_unit(steady, factor, new_ids):
    found = only_alarm(steady.changed(lambda points: points * factor, new_ids), "unit", True)
    assert found == pytest.approx([factor], rel=0.1)


@pytest.mark.parametrize("factor", [100, 0.01])
def test_another_unit_from_the_start(steady, factor):
    rows = steady._replace(point=steady.point * factor).where(steady.time < 40)
    move, pace = only_alarm(rows, "unit", False, onset=0)
    assert (move, pace) == pytest.approx((1.3 * STEP * factor, 0.5), rel=0.1)
    assert alarms(rows, pace=None) == []


@pytest.mark.parametrize("new_ids", [False, True])
@pytest.mark.parametrize("shift", [2, 2j, -1.4 - 1.4j])
def test_a_moved_camera(steady, shift, new_ids):
    x, y = only_alarm(steady.changed(lambda points: points + shift, new_ids), "camera", True)
    assert abs(complex(x, y) - shift) < 0.5


def test_a_camera_that_moved_along_the_only_lane_in_a_pause():
    rows = traffic(LANES[:1]).changed(lambda points: points + 2, True).restamped(pause=7200)
    assert only_alarm(rows, "camera", True, CHANGE + 7200) == pytest.approx([2, 0], abs=0.5)


@pytest.mark.parametrize("new_ids", [False, True])
def test_a_turned_camera(steady, new_ids):
    rows = steady.changed(lambda points: 10 + (points - 10) * np.exp(np.radians(20) * 1j), new_ids)
    assert only_alarm(rows, "camera", True)[-1] == pytest.approx(20, abs=3)


@pytest.mark.parametrize(("scale", "origin"), [(1, 5e5 + 5e6j), (1000, 0), (0.001, 0)])
def test_the_unit_and_the_origin_do_not_matter(steady, scale, origin):
    rows = steady.changed(lambda points: points + 2j, True)
    (expected,) = alarms(rows)
    (found,) = alarms(rows._replace(point=rows.point * scale + origin), pace=0.5 * scale)
    assert (found.kind, found.time) == (expected.kind, expected.time)


@pytest.mark.parametrize("size", [0.05, 0.4])
def test_a_noisier_tracker(steady, size):
    found = only_alarm(steady.changed(lambda points: jitter(points, size)), "noise", False)
    assert found == pytest.approx([size, 0.01], rel=0.25)


def test_fewer_frames(steady):
    rows = steady.where((steady.time < CHANGE) | (np.round(steady.time * 5) % 2 == 0))
    assert only_alarm(rows, "rate", False) == [0.4, 0.2]


@pytest.mark.parametrize("factor", [2, 0.5])
def test_wrong_time_stamps(steady, factor):
    found = only_alarm(steady.restamped(factor), "rate", True)
    assert found == pytest.approx([1 / factor], rel=0.1)


def test_twice_the_speed_at_the_same_frame_rate(steady):
    rows = steady.where((steady.time < CHANGE) | (np.round(steady.time * 5) % 2 == 0))
    assert only_alarm(rows.restamped(0.5), "rate", True) == pytest.approx([2], rel=0.1)


@pytest.mark.parametrize(
    ("lane", "degrees"), [((20j, 20 + 20j), 0), ((8 + 10j, 8 - 6j), -90), ((-3j, 20 - 3j), 0)]
)
def test_a_new_flow_is_reported_once(lane, degrees):
    rows = traffic(end=240).joined(traffic([lane], 1, CHANGE, 240, rate=0.5))
    _, x, y, heading = only_alarm(rows, "flow", False)
    assert abs(((complex(x, y) - lane[0]) / np.sign(lane[1] - lane[0])).imag) < 1
    assert heading == pytest.approx(degrees, abs=3)


def test_one_group_on_a_new_way_is_no_flow(steady):
    group = traffic([(20j, 20 + 20j)], 1, CHANGE, rate=4)
    early = group.track[group.time < CHANGE + 3]
    assert len(set(early)) > 5
    assert alarms(steady.joined(group.where(np.isin(group.track, early)))) == []


def test_dropped_frames_jitter_id_switches_and_a_pause_are_no_change():
    rows, rng = traffic(end=300), np.random.default_rng(2)
    frame = np.round(rows.time * 5).astype(int)
    time = rows.time + rng.uniform(-0.04, 0.04, frame.max() + 1)[frame]
    track = rows.track * 100 + (rows.time + rows.track * 7.3).astype(int) // 25
    kept = (rng.random(frame.max() + 1) > 0.2)[frame] & (rng.random(len(frame)) > 0.05)
    assert alarms(Rows(time, track, rows.point).where(kept).restamped(pause=7200)) == []


def test_a_sparse_site_and_one_with_cars_among_people_are_quiet():
    assert alarms(traffic(end=900, rate=0.04)) == []
    assert alarms(traffic().joined(traffic([(-30 - 4j, 50 - 4j)], 1, rate=0.3, speed=10))) == []


def test_all_may_stop_and_start_at_once(steady):
    frozen = steady.where(steady.time == CHANGE)
    rows = steady.restamped(pause=20)
    for wait in np.arange(100) / 5:
        waiting = frozen._replace(time=frozen.time + wait)
        rows = Rows(*map(np.concatenate, zip(rows, waiting, strict=True)))
    assert alarms(rows) == []


def test_movers_may_return_after_all_have_stood_for_long(steady, monkeypatch):
    monkeypatch.setattr(samples, "MEMORY_SECONDS", 1)  # so that the first movers are forgotten
    step, track = np.indices((500, 60)).reshape(2, -1)
    standing = Rows(CHANGE + step / 5, track, jitter(track + 30j, 0.01))
    assert alarms(steady.restamped(pause=100).joined(standing)) == []


def test_one_wrong_frame_is_no_change(steady):
    assert alarms(steady._replace(point=steady.point + 2j * (steady.time == CHANGE))) == []


def test_a_stream_reports_a_moved_camera(site_run):
    live = shiftlab.load(site_run, "constant-velocity").stream()
    for time, agents, positions in frames_of(site_table(minutes=1, arrivals=40)):
        live.update(time, agents, positions + np.array([0, 2 * (time > 40)]))
    ((time, kind, message, _),) = map(astuple, live.alarms)
    assert (40 < time < 45, kind) == (True, "camera")
    assert message.endswith("shifted by (0.0, 2.0) m")


def test_a_restored_monitor_goes_on_exactly(steady):
    first, second, found = ChangeMonitor(STEP, 0.5, "m"), ChangeMonitor(STEP, 0.5, "m"), []
    for index, call in enumerate(calls(steady.changed(lambda points: points + 2, True))):
        if index % 7 == 0:
            stored, second = save(second.state()), ChangeMonitor(STEP, 0.5, "m")
            second.restore(load(stored))
        found += (expected := first.observe(*call))
        assert second.observe(*call) == expected
    assert len(found) == 1
    assert save(first.state()) == save(second.state())


def test_the_state_stops_growing():
    monitor, sizes = ChangeMonitor(STEP, 0.5, "m"), []
    for index, call in enumerate(calls(traffic(end=600, rate=3))):
        assert monitor.observe(*call) == []
        if index % 250 == 0:
            sizes.append(len(save(monitor.state())))
    assert sizes[-1] < 1.1 * sizes[2] < 500_000


def test_noise_is_measured_at_uneven_times_and_in_a_curve():
    rng, trails = np.random.default_rng(0), Trails()
    for time in np.cumsum(rng.uniform(0.3, 0.6, 5)):
        trails.add(time, np.arange(60), jitter(np.full(60, 5 * time + 2j * time**2), 0.1, rng))
    found = samples.Samples.of(trails.pieces(), 0, rng)
    assert np.sqrt(np.mean(found.noise**2)) == pytest.approx(0.1, rel=0.15)
