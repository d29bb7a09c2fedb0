"""Charged particles in a box (Kipf et al., ICML 2018), integrated by leapfrog in numba.

The system is chaotic. Only operations that IEEE 754 defines exactly are used, in a fixed order, so
that every processor simulates the same scenes.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from shiftlab.envs.scenes import Floats, Ints

DT = 0.001
STEPS_PER_FRAME = 200
WALL = 5.0
MAX_FORCE = 100.0
"""The limit on each axis of the summed force."""
LANES = 64
"""Scenes that are integrated together. They are the innermost axis, so the loops vectorise."""


def integrate(start: Floats, charges: Ints, strength: float, frames: int) -> Floats:
    """Advance S scenes of N particles from `start` [2, S, N, 2]: their positions and velocities.

    Return both at each frame, [2, S, N, frames, 2]. Velocities are per frame, not per second.
    """
    _, scenes, particles, _ = start.shape
    record = np.empty((2, scenes, particles, frames, 2), np.float32)

    def run(first: int) -> None:
        lanes = slice(first, first + LANES)
        position, velocity = start[:, lanes].transpose(0, 2, 3, 1).astype(np.float64, order="C")
        charge = charges[lanes].T.astype(np.float64, order="C")
        for frame in range(frames):
            _advance(position, velocity, charge, float(strength))
            record[0, lanes, :, frame] = position.transpose(2, 0, 1)
            record[1, lanes, :, frame] = velocity.transpose(2, 0, 1) * (DT * STEPS_PER_FRAME)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, range(0, scenes, LANES)))
    return record


@njit(cache=True, nogil=True, error_model="numpy")
def _advance(position: Floats, velocity: Floats, charge: Floats, strength: float) -> None:
    """Advance positions and velocities [N, 2, S] by one frame, in place."""
    particles, _, lanes = position.shape
    force, push = np.zeros_like(position), np.empty((2, lanes))
    x, v, f = position.reshape(-1), velocity.reshape(-1), force.reshape(-1)
    for _ in range(STEPS_PER_FRAME):
        for i in range(particles):
            for j in range(i):
                for s in range(lanes):
                    dx = position[i, 0, s] - position[j, 0, s]
                    dy = position[i, 1, s] - position[j, 1, s]
                    squared = dx * dx + dy * dy + 1e-30
                    size = strength * charge[i, s] * charge[j, s] / (squared * math.sqrt(squared))
                    push[0, s], push[1, s] = size * dx, size * dy
                for axis in range(2):
                    for s in range(lanes):
                        force[i, axis, s] += push[axis, s]
                    for s in range(lanes):
                        force[j, axis, s] -= push[axis, s]
        for n in range(len(x)):
            speed = v[n] + DT * min(max(f[n], -MAX_FORCE), MAX_FORCE)
            moved = x[n] + DT * speed
            inside = min(max(moved, -WALL), WALL)
            x[n] = 2 * inside - moved
            v[n] = speed if moved == inside else math.copysign(speed, -moved)
            f[n] = 0.0
