"""Inject changes into recordings, and measure a stream's alarms: delays, names and false ones.

python benchmarks/alarms.py

The detectors were developed on other recordings and simulated sites than these.
"""

import statistics
from collections import Counter
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory
from time import thread_time
from typing import NamedTuple

import numpy as np

import shiftlab
from shiftlab.envs.simulators.traffic import record
from shiftlab.envs.sources.site_data import DATASETS, STEP_SECONDS
from shiftlab.forecasting.alarms.monitor import ChangeMonitor

HELD_OUT = {
    "eth-ucy": ("biwi_hotel", "students003", "crowds_zara02"),
    "hermes": ("uo-100-180-180", "uo-180-180-180", "bo-360-090-090", "bot-360-120-120"),
    "sdd": ("gates_5", "gates_7", "gates_8", "hyang_12"),
    "sind": ("Chongqing", "Xi'an"),
}
SIMULATED = (21, 22, 23, 24)
ONSETS = (0.5, 0.6)
"""Shares of a recording after which it changes."""
TARGET, WATCHED = 30, 45


class Rows(NamedTuple):
    """Samples with their seconds, agents, and positions in metres as complex numbers."""

    time: np.ndarray
    agent: np.ndarray
    point: np.ndarray

    @classmethod
    def of(cls, tracks, rate):
        """Keep about five frames a second."""
        frame, every = tracks.frame - tracks.frame.min(), tracks.frame_step()
        keep = frame % (every * max(1, round(rate / every / 5))) == 0
        return cls(frame / rate, tracks.agent, tracks.positions @ [1, 1j]).where(keep)

    def where(self, keep):
        return Rows(*(column[keep] for column in self))

    def joined(self, others):
        others = others._replace(agent=others.agent + 10**6)
        return Rows(*map(np.concatenate, zip(self, others, strict=True)))

    def frames(self):
        time, agent, point = self.where(self.time.argsort(kind="stable"))
        for rows in np.split(np.arange(len(time)), np.flatnonzero(np.diff(time)) + 1):
            yield time[rows[0]], agent[rows], np.c_[point[rows].real, point[rows].imag]


def mapped(function, rows, onset, rng, new_ids=False):
    late = rows.time >= onset
    point = np.where(late, function(rows.point, rng), rows.point)
    return Rows(rows.time, rows.agent + 10**6 * (late & new_ids), point)


def scaled(factor):
    return partial(mapped, lambda points, _: points * factor)


def noisy(size):
    return partial(mapped, lambda at, rng: at + rng.normal(0, size, (len(at), 2)) @ [1, 1j])


moved = partial(mapped, lambda at, rng: at + 2 * np.exp(2j * np.pi * rng.random()))
turned = partial(mapped, lambda at, _: at.mean() + (at - at.mean()) * np.exp(1j * np.radians(15)))


def restamped(factor, rows, onset, _):
    return rows._replace(time=rows.time + (factor - 1) * (rows.time - onset).clip(min=0))


def halved(rows, onset, _):
    frame = np.unique(rows.time, return_inverse=True)[1]
    return rows.where((rows.time < onset) | (frame % 2 == 0))


def with_flow(rows, onset, rng):
    """Add 30 walkers a minute, who cross the centre for 14 m in the least used direction."""
    order = np.lexsort((rows.time, rows.agent))
    moves = np.diff(rows.point[order])[np.diff(rows.agent[order]) == 0]
    ways = np.exp(1j * np.radians(np.arange(0, 360, 15)))
    way = ways[(abs(moves) @ np.exp(8 * (np.sign(moves)[:, None] / ways).real)).argmin()]
    times = np.unique(rows.time)
    arrivals = onset + rng.exponential(2, WATCHED).cumsum()
    walked = (times[:, None] - arrivals) * rng.normal(1.3, 0.15, len(arrivals))
    frame, agent = np.nonzero((walked >= 0) & (walked < 14))
    along = walked[frame, agent] - 7 + 1j * rng.normal(0, 0.3, len(arrivals))[agent]
    return rows.joined(Rows(times[frame], agent, rows.point.mean() + way * along))


CHANGES = {
    "Centimetres": ("unit", scaled(100)),
    "Feet, new ids": ("unit", partial(scaled(3.28), new_ids=True)),
    "Every second frame": ("rate", halved),
    "Time stamps × 2": ("rate", partial(restamped, 2)),
    "Time stamps × 0.5": ("rate", partial(restamped, 0.5)),
    "Noise of 5 cm": ("noise", noisy(0.05)),
    "Noise of 10 cm": ("noise", noisy(0.1)),
    "Moved by 2 m": ("camera", moved),
    "Moved by 2 m, new ids": ("camera", partial(moved, new_ids=True)),
    "Turned by 15°": ("camera", turned),
    "Turned by 15°, new ids": ("camera", partial(turned, new_ids=True)),
    "New flow": ("flow", with_flow),
}


def alarms(model, rows):
    live = model.stream(learn=False)
    for frame in rows.frames():
        live.observe(*frame)
    return live.alarms


def detections(model, recordings, kind, change):
    """Say how many changes were named in time, their median delay, and the other alarms."""
    delays, others, rng = [], 0, np.random.default_rng(0)
    for rows in recordings:
        for onset in rows.time.max() * np.array(ONSETS):
            changed = change(rows, onset, rng)
            found = alarms(model, changed.where(changed.time < onset + WATCHED))
            found = [alarm for alarm in found if alarm.time >= onset]
            right = [alarm.time - onset for alarm in found if alarm.kind == kind][:1]
            delays += [delay for delay in right if delay <= TARGET]
            others += len(found) - len(right)
    median = f", {statistics.median(delays):.0f} s" if delays else ""
    return f"{len(delays)} of {len(ONSETS) * len(recordings)}{median}" + f" (+{others})" * bool(
        others
    )


def real(name):
    timelines = (each.timeline for each in DATASETS[name].recordings())
    return [
        Rows.of(each.tracks, each.step / STEP_SECONDS)
        for each in timelines
        if each.tracks.name in HELD_OUT[name]
    ]


def simulated(minutes, arrivals):
    return [Rows.of(record(site, 0, minutes, arrivals=arrivals).tracks, 2.5) for site in SIMULATED]


def cost():
    """Time the monitor alone, on an hour of two recordings of one site laid over each other."""
    first, second = (Rows.of(record(21, seed, 60, arrivals=75).tracks, 2.5) for seed in (0, 1))
    rows = first.joined(second)
    monitor, seconds = ChangeMonitor(STEP_SECONDS, None, "m"), []
    for time, agents, points in rows.frames():
        seen, started = np.ones((len(agents), 1), bool), thread_time()
        monitor.observe(time, agents, points[:, None], seen, STEP_SECONDS)
        seconds.append(thread_time() - started)
    mean, high, most = 1000 * np.array([np.mean(seconds), *np.quantile(seconds, [0.99, 1])])
    size = sum(each.nbytes for each in monitor.state().values()) / 1000
    return (
        f"{len(rows.time) / len(seconds):.0f} agents: {mean:.2f} ms a step, {high:.1f} ms at the "
        f"99th percentile, {most:.1f} ms at most. The state has {size:.0f} kB"
    )


def main(model):
    print(cost(), end="\n\n")
    steady = {name: real(name) for name in HELD_OUT}
    busy = {name: each for name, each in steady.items() if name != "sind"}
    busy["simulated"] = simulated(4, 40)
    print("| Change |", " | ".join(busy), "|")
    for name, (kind, change) in CHANGES.items():
        cells = (detections(model, each, kind, change) for each in busy.values())
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    steady |= {f"simulated, {each} a minute": simulated(60, each) for each in (4, 40)}
    print("\n| Unchanged | Minutes | Alarms |")
    for name, recordings in steady.items():
        kinds = Counter(alarm.kind for rows in recordings for alarm in alarms(model, rows))
        minutes = sum(rows.time.max() for rows in recordings) / 60
        print(f"| {name} | {minutes:.0f} | {dict(kinds) or 0} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        data = {"source": "floorplans", "train": [1], "test": 2, "minutes": 3}
        sweep = {
            "name": "alarms",
            "data": data,
            "models": {"erm": {"steps": 10}},
            "baselines": ["constant-velocity"],
        }
        shiftlab.train(sweep, "seeds=1", "parallel=1")
        main(shiftlab.load("runs/alarms", "constant-velocity"))
