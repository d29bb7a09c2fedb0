"""One continuous recording of the people at a simulated site.

Every random draw is rounded, and the walk uses only exactly defined arithmetic, so that a
recording does not depend on the processor.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numba import njit

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Floats, Ints, members_of
from shiftlab.envs.simulators.avoidance import Points, choose_velocity, dot, length, obstacle_edge
from shiftlab.envs.simulators.floorplan import CELL, FloorPlan
from shiftlab.envs.tracks.timeline import Tracks

if TYPE_CHECKING:
    import pandas as pd

TICK = 0.1
"""Seconds between two updates of the simulation, whatever the frame rate."""
WARM_UP = 600
"""Ticks before the recording starts, so that its traffic is steady from the first frame."""
MAX_STAY = 1800
"""Ticks after which a person leaves, also if the way is blocked."""
RADIUS = 0.25
HORIZON = 2.0
"""Seconds that people look ahead to avoid each other. For walls they take a quarter as long."""
SIGHT = 4.0
INERTIA = 0.6
"""Seconds by which a velocity lags behind the preferred one."""
ARRIVED = 0.6
"""The distance at which a door or the counter is reached."""
PAIR_SHARE = 0.25
SWAY_TICKS = 30
"""A person's preferred velocity has a random part, which changes over about this many ticks."""
LIMITS = {"minutes": (0.1, 1440), "rate": (0.1, 100), "arrivals": (0.1, 100), "noise": (0, 10)}
MAX_ROWS = 50_000_000


class Traffic(NamedTuple):
    """The N samples of a recording, ordered by frame and then by agent."""

    plan: FloorPlan
    tracks: Tracks
    rate: float
    """Frames per second."""

    def table(self) -> pd.DataFrame:
        """Return the columns `time_s`, `id`, `x` and `y`, in seconds and metres."""
        import pandas as pd

        time, (x, y) = (self.tracks.frame / self.rate).round(6), self.tracks.positions.T
        return pd.DataFrame({"time_s": time, "id": self.tracks.agent, "x": x, "y": y})


class _People(NamedTuple):
    """P people, in the order of their arrival."""

    arrival: Ints
    origin: Ints
    destination: Ints
    pause: Ints
    """Ticks at the counter, or 0 for those who do not go there."""
    speed: Floats
    offset: Points
    """From the site's route to the person's own, which runs beside it."""
    phase: Ints
    """Where the person starts in the series of sways."""


def record(
    site: int,
    traffic: int = 0,
    minutes: float = 10,
    rate: float = 2.5,
    *,
    arrivals: float = 20,
    noise: float = 0.01,
    habits: int = 0,
) -> Traffic:
    """Simulate a site, and return what a tracker there records.

    Args:
        site: Seeds the floor plan, and how often each route is taken.
        traffic: Seeds the people. More `minutes` continue the same traffic.
        minutes: The length of the recording.
        rate: Frames per second. It does not change how people walk.
        arrivals: The mean number of people who enter in a minute.
        noise: The deviation of the tracker's error, in metres.
        habits: Another value makes other routes popular, in the same floor plan.

    Raises:
        DataError: A seed is negative, or a number is outside its `LIMITS`.
    """
    if min(site, traffic, habits) < 0:
        raise DataError("site, traffic and habits are seeds, and must not be negative")
    for (name, (low, high)), value in zip(
        LIMITS.items(), (minutes, rate, arrivals, noise), strict=True
    ):
        if not low <= value <= high:
            raise DataError(f"{name} must be from {low:g} to {high:g}, not {value:g}")
    if minutes * arrivals * rate * 30 > MAX_ROWS:  # a person stays about 30 s at most
        raise DataError(f"minutes × arrivals × rate must be at most {MAX_ROWS // 30:,}")

    plan = FloorPlan.random(np.random.default_rng(site))
    routes = np.random.default_rng([site, habits, 1])
    crowd, swaying, tracker = np.random.default_rng([site, traffic, habits, 2]).spawn(3)
    ticks = WARM_UP + int(minutes * 60 / TICK) + 2
    people = _people(len(plan.doors), routes, crowd, arrivals, ticks)
    walked = _walk(people, plan.targets, plan.headings(), plan.boxes, _sways(swaying), ticks)
    frame, agent, points = _sampled(*walked, rate, int(np.ceil(round(minutes * 60 * rate, 6))))
    positions = np.stack([points.real, points.imag], -1) + tracker.normal(0, noise, (len(frame), 2))
    return Traffic(plan, Tracks(f"site-{site}", frame, agent, positions.round(3) + 0.0), rate)


def _people(
    doors: int, habits: np.random.Generator, rng: np.random.Generator, arrivals: float, ticks: int
) -> _People:
    """Draw the site's habits, and then people who arrive alone or in pairs, at Poisson times."""
    origin, destination = np.nonzero(~np.eye(doors, dtype=bool))
    popularity = 0.65 ** habits.permutation(len(origin))
    stops = habits.random(len(origin)) < 0.25
    usual_speed, usual_pause = habits.uniform(1.1, 1.4), habits.uniform(2, 6) / TICK

    gap = 60 / TICK * (1 + PAIR_SHARE) / arrivals
    count = int(1.2 * ticks / gap) + 100  # more than arrive in time
    times, choices, traits = rng.spawn(3)
    arrival = times.exponential(gap, count).cumsum().astype(np.int64)
    choice, pairing, patience, phase = choices.random((count, 4)).T
    pace, x, y = traits.normal(size=(count, 3)).clip(-2.5, 2.5).T
    route = np.searchsorted(popularity.cumsum() / popularity.sum(), choice)
    pause = (stops[route] * usual_pause * (0.7 + 0.6 * patience)).astype(np.int64)

    paired = pairing < PAIR_SHARE
    group, rank = members_of(1 + paired)
    beside = (paired * (0.3 + 0.3j * np.sign(x * y)))[group] * (2 * rank - 1)
    offset = (np.where(paired, 0.08, 0.22) * (x + 1j * y))[group] + beside
    speed = usual_speed + 0.18 * pace - 0.1 * paired
    return _People(
        arrival[group],
        origin[route][group],
        destination[route][group],
        pause[group],
        speed[group].round(3),
        offset.round(3),
        (phase[group] * 2**30).astype(np.int64),
    )


def _sways(rng: np.random.Generator) -> Points:
    """Return a long, smooth series of small velocities."""
    knots = rng.normal(0, 0.08, (2, 4096)).round(3)
    return _interpolated(knots[0] + 1j * knots[1], np.arange(4095 * SWAY_TICKS) / SWAY_TICKS).round(
        6
    )


def _interpolated(points: Points, index: Floats) -> Points:
    before = index.astype(np.int64)
    after = np.minimum(before + 1, len(points) - 1)
    return np.asarray(points[before] + (index - before) * (points[after] - points[before]))


def _sampled(
    tick: Ints, person: Ints, points: Points, rate: float, frames: int
) -> tuple[Ints, Ints, Points]:
    """Interpolate the ticks at the first `frames` frames. Return frames, agents and points."""
    order = np.argsort(person, kind="stable")
    agents, row, counts = np.unique(person[order], return_index=True, return_counts=True)
    entered, per_tick = tick[order][row] - WARM_UP, rate * TICK
    first = np.ceil((entered * per_tick).round(6)).astype(np.int64).clip(min=0)
    last = np.floor(((entered + counts - 1) * per_tick).round(6)).astype(np.int64)
    own, rank = members_of((last.clip(max=frames - 1) + 1 - first).clip(min=0))
    frame = first[own] + rank
    sampled = _interpolated(points[order], row[own] + (frame / per_tick - entered[own]).round(6))
    by_frame = np.argsort(frame, kind="stable")
    return frame[by_frame], agents[own][by_frame], sampled[by_frame]


@njit(cache=True)
def _walk(
    people: _People, targets: Points, headings: Points, boxes: Points, sways: Points, ticks: int
) -> tuple[Ints, Ints, Points]:
    """Return the tick, the person and the position of everyone who is present at each tick."""
    position, pause = targets[people.origin] + people.offset, people.pause.copy()
    velocity, chosen = np.zeros_like(position), np.zeros_like(position)
    normals = np.empty(len(position) + len(boxes), np.complex128)
    bounds, leaves = np.empty(len(normals)), np.zeros(len(position), np.bool_)
    present, count, entered = np.empty(len(position), np.int64), 0, 0
    at_tick, at_person, at_point = [], [], []
    for tick in range(ticks):
        while entered < len(position) and people.arrival[entered] <= tick:
            present[count], count, entered = entered, count + 1, entered + 1
        for i in present[:count]:
            target = len(targets) - 1 if pause[i] else people.destination[i]
            on_route, age = position[i] - people.offset[i], tick - people.arrival[i]
            x = min(max(int(on_route.real / CELL), 0), headings.shape[1] - 1)
            y = min(max(int(on_route.imag / CELL), 0), headings.shape[2] - 1)
            preferred = people.speed[i] * headings[target, x, y]
            preferred += sways[(people.phase[i] + age) % len(sways)]
            arrived = length(targets[target] - on_route) < ARRIVED
            leaves[i] = (arrived and not pause[i]) or age > MAX_STAY
            if arrived and pause[i]:
                preferred, pause[i] = 0j, pause[i] - 1
            if age:
                preferred = velocity[i] + TICK / INERTIA * (preferred - velocity[i])
            planes = _constrain(i, present[:count], position, velocity, boxes, normals, bounds)
            limit = 1.3 * people.speed[i]
            chosen[i] = choose_velocity(preferred, limit, normals[:planes], bounds[:planes])
        before, count = count, 0
        for i in present[:before]:
            at_tick.append(tick)
            at_person.append(i)
            at_point.append(position[i])
            velocity[i] = chosen[i]
            position[i] += TICK * chosen[i]
            if not leaves[i]:
                present[count], count = i, count + 1
    return np.array(at_tick), np.array(at_person), np.array(at_point)


@njit(cache=True)
def _constrain(
    i: int,
    present: Ints,
    position: Points,
    velocity: Points,
    boxes: Points,
    normals: Points,
    bounds: Floats,
) -> int:
    """Write the half-planes that keep person i from walls and people, and return their number."""
    planes, here = 0, position[i]
    for box in range(len(boxes)):
        low, high = boxes[box, 0], boxes[box, 1]
        x, y = min(max(here.real, low.real), high.real), min(max(here.imag, low.imag), high.imag)
        away = here - complex(x, y)
        distance = length(away)
        if 0 < distance < SIGHT:
            normals[planes], bounds[planes] = away / distance, (RADIUS - distance) / (HORIZON / 4)
            planes += 1
    for j in present:
        offset, closing = position[j] - here, velocity[i] - velocity[j]
        if j != i and length(offset) < SIGHT:
            normal, depth = obstacle_edge(offset, closing, 2 * RADIUS, HORIZON, 4 * TICK)
            normals[planes], bounds[planes] = normal, dot(normal, velocity[i]) + depth / 2
            planes += 1
    return planes
