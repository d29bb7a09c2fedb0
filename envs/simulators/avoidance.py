"""Optimal reciprocal collision avoidance (ORCA; van den Berg et al., 2011), compiled by numba.

Points and velocities in the plane are complex numbers. Each neighbour restricts an agent's next
velocity v to a half-plane dot(normal, v) >= bound, and the agent takes the allowed velocity that
is nearest to its preferred one.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from shiftlab.envs.scenes import Floats, Ints

Points = NDArray[np.complex128]
_TINY = 1e-9


@njit(cache=True)
def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@njit(cache=True)
def length(a: complex) -> float:
    return math.sqrt(dot(a, a))


@njit(cache=True)
def obstacle_edge(
    offset: complex, closing: complex, reach: float, horizon: float, dt: float
) -> tuple[complex, float]:
    """Return the outward normal at the nearest edge of the velocity obstacle, and the depth in it.

    The neighbour is at `offset`, and `closing` is the agent's velocity relative to it. The obstacle
    holds the relative velocities that bring the two within `reach` before `horizon` seconds. It is
    a cone whose tip is cut off by a circle. The depth is negative outside it.
    """
    distance = length(offset)
    touching = distance <= reach
    time = dt if touching else horizon  # agents that touch must separate within one step
    from_centre = closing - offset / time
    away = length(from_centre)
    if touching or -dot(from_centre, offset) > reach * away:
        normal = from_centre / away if away > _TINY else 1 + 0j
        return normal, reach / time - away
    side = 1.0 if dot(1j * offset, closing) > 0 else -1.0
    cosine = math.sqrt(distance**2 - reach**2) / distance
    normal = offset / distance * complex(cosine, side * reach / distance) * (1j * side)
    return normal, -dot(closing, normal)


@njit(cache=True)
def _nearest_allowed(
    preferred: complex, limit: float, normals: Points, bounds: Floats, slack: float
) -> tuple[complex, bool]:
    """Solve the linear program incrementally: a violated half-plane has the optimum on its edge."""
    best = preferred * min(1.0, limit / max(length(preferred), _TINY))
    for i in range(len(bounds)):
        bound = bounds[i] - slack
        if dot(normals[i], best) >= bound:
            continue
        if bound > limit:
            return best, False
        foot, along = normals[i] * bound, normals[i] * 1j
        high = math.sqrt(max(limit**2 - bound**2, 0.0))
        low = -high
        for j in range(i):
            rate, need = dot(normals[j], along), bounds[j] - slack - dot(normals[j], foot)
            if rate > _TINY:
                low = max(low, need / rate)
            elif rate < -_TINY:
                high = min(high, need / rate)
            elif need > _TINY:
                return best, False
        if low > high:
            return best, False
        best = foot + along * min(max(dot(preferred, along), low), high)
    return best, True


@njit(cache=True)
def choose_velocity(preferred: complex, limit: float, normals: Points, bounds: Floats) -> complex:
    """Return the velocity nearest to `preferred` that lies in all half-planes and under `limit`.

    If there is none, all half-planes are relaxed by the smallest equal amount that allows one.
    """
    best, found = _nearest_allowed(preferred, limit, normals, bounds, 0.0)
    if found:
        return best
    best, low, high = 0j, 0.0, float(bounds.max())  # with that slack, standing still is allowed
    for _ in range(16):
        slack = (low + high) / 2
        velocity, found = _nearest_allowed(preferred, limit, normals, bounds, slack)
        if found:
            best, high = velocity, slack
        else:
            low = slack
    return best


@njit(cache=True)
def walk(
    starts: Points,
    goals: Points,
    speeds: Floats,
    offsets: Ints,
    radius: float,
    horizon: float,
    step: float,
    substeps: int,
    inertia: float,
    sidestep: float,
) -> Points:
    """Walk agents towards their goals and return their positions [A, T].

    `starts` is [A]. `goals` and the preferred `speeds` are [A, T]. Scene s holds the agents
    offsets[s] to offsets[s + 1]. Frames are `step` seconds apart, and a velocity follows the
    preferred one with a lag of `inertia` seconds. To avoid others, an agent may go as fast as
    `sidestep` even if its preferred speed is lower.
    """
    path = np.empty(goals.shape, np.complex128)
    dt = step / substeps
    follow = dt / max(inertia, dt)
    for scene in range(len(offsets) - 1):
        first, count = offsets[scene], offsets[scene + 1] - offsets[scene]
        position = starts[first : first + count].copy()
        velocity, chosen = np.zeros_like(position), np.zeros_like(position)
        normals, bounds = np.empty_like(position), np.empty(count)
        for tick in range(goals.shape[1] * substeps):
            frame = tick // substeps
            for i in range(count):
                if tick % substeps == 0:
                    path[first + i, frame] = position[i]
                way, speed = goals[first + i, frame] - position[i], speeds[first + i, frame]
                preferred = way * min(1.0, speed / max(length(way), _TINY))
                preferred = velocity[i] + follow * (preferred - velocity[i])
                planes = 0
                for j in range(count):
                    if j != i:
                        offset, closing = position[j] - position[i], velocity[i] - velocity[j]
                        normal, depth = obstacle_edge(offset, closing, 2 * radius, horizon, dt)
                        normals[planes] = normal
                        bounds[planes] = dot(normal, velocity[i]) + depth / 2  # half each
                        planes += 1
                limit = max(speed, length(velocity[i]), sidestep)
                chosen[i] = choose_velocity(preferred, limit, normals[:planes], bounds[:planes])
            for i in range(count):
                velocity[i] = chosen[i]
                position[i] += chosen[i] * dt
    return path
