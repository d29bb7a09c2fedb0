"""How many samples lie near a point, and head the same way."""

import math

import numpy as np
from numba import njit

from shiftlab.envs.scenes import Floats, Ints
from shiftlab.forecasting.alarms.arrays import Points


@njit(
    "f8[:, :](c16[:, :], c16[:], i8[:], f8[:], f8[:], c16[:], c16[:], i8[:], f8)",
    cache=True,
    fastmath=True,
    # numba shares helpers such as `**` among all functions of one error model, with the flags of
    # the first. The simulated walkers have the default model, and must not inherit `fastmath`.
    error_model="numpy",
)
def density(
    points: Points,
    heading: Points,
    role: Ints,
    along: Floats,
    across: Floats,
    known_point: Points,
    known_heading: Points,
    known_role: Ints,
    degrees: float,
) -> Floats:
    """For M samples, each tried at C points [M, C], count the known samples nearby.

    Those count that have the sample's role, and its heading to within `degrees`. Each counts 1 at
    the point, and less up to the rim of an ellipse with the half axes `along` and `across`, [M].
    """
    counts, alike = np.zeros(points.shape), math.cos(math.radians(degrees))
    for row in range(len(points)):
        back, origin, count = heading[row].conjugate(), points[row, 0], counts[row]
        tried = (points[row] - origin) * back
        per_x, per_y = 1 / along[row], 1 / across[row]
        xs, ys = tried.real * per_x, tried.imag * per_y
        for other in range(len(known_point)):
            if (known_role[other] == role[row]) & ((known_heading[other] * back).real > alike):
                known = (known_point[other] - origin) * back
                x, y = known.real * per_x, known.imag * per_y
                for column in range(len(count)):
                    count[column] += (
                        max(0.0, 1 - (xs[column] - x) ** 2 - (ys[column] - y) ** 2) ** 2
                    )
    return counts
