"""The density of a mixture of Student-t kernels and the area of its level sets, compiled by numba.

The kernels have 4 degrees of freedom. One with the standard deviations sx and sy has the density
(1 + q / 2)^-3 / (π sx sy), where q is the squared distance from its centre in those deviations.

`components` [5, K] describe one agent at one step: the centres' x and y, 1 / sx, 1 / sy, and each
kernel's density at its centre times its probability.
"""

import math

import numpy as np
from numba import njit

from shiftlab.envs.scenes import Floats

AREA_POINTS = 512
_ANGLES = np.arange(AREA_POINTS) * math.pi * (3 - math.sqrt(5))  # the golden angle
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def _falloff(components: Floats, k: int, x: float, y: float) -> float:
    """Return 1 + q / 2 for the kernel k."""
    dx, dy = (x - components[0, k]) * components[2, k], (y - components[1, k]) * components[3, k]
    falloff: float = 1 + (dx * dx + dy * dy) / 2
    return falloff


@_compiled
def densities(components: Floats, points: Floats) -> Floats:
    """Return the densities [N, M] of N mixtures [N, 5, K], each at its own points [N, 2, M]."""
    found = np.zeros((len(points), points.shape[2]))
    for n in range(len(points)):
        own = components[n]
        for m in range(points.shape[2]):
            x, y, total = points[n, 0, m], points[n, 1, m], 0.0
            for k in range(own.shape[1]):
                total += own[4, k] / _falloff(own, k, x, y) ** 3
            found[n, m] = total
    return found


@_compiled
def squared_radii(components: Floats, level: float) -> Floats:
    """Return q [K] for ellipses around the kernels that together hold all densities over `level`.

    The level is split into one share for each kernel. Wherever their sum reaches the level, some
    kernel reaches its share.
    """
    probabilities = math.pi * components[4] / (components[2] * components[3])
    shares = level * (probabilities + 1 / len(probabilities)) / 2
    radii: Floats = np.maximum(2 * (np.cbrt(components[4] / shares) - 1), 0.0)
    return radii


@_compiled
def areas(components: Floats, levels: Floats, points: int) -> Floats:
    """Return the areas [N] in which N mixtures [N, 5, K] reach their levels [N].

    Up to `AREA_POINTS` points are spread evenly over the ellipses of `squared_radii`, and one that
    lies in several counts for a share in each. That is exact for one kernel.
    """
    found = np.full(len(levels), np.nan)
    for n in range(len(levels)):
        own = components[n]
        radii = squared_radii(own, levels[n])
        sizes = math.pi * radii / (own[2] * own[3])
        ends, source, inside = np.cumsum(sizes), 0, 0.0
        if not 0 < ends[-1] < math.inf:
            found[n] = ends[-1]
            continue
        for m in range(points):
            position = (m + 0.5) / points * ends[-1]
            while ends[source] <= position:
                source += 1
            radius = math.sqrt(radii[source] * (ends[source] - position) / sizes[source])
            x = own[0, source] + radius * _DIRECTIONS[0, m] / own[2, source]
            y = own[1, source] + radius * _DIRECTIONS[1, m] / own[3, source]
            density, ellipses = 0.0, 0
            for k in range(len(radii)):
                falloff = _falloff(own, k, x, y)
                density += own[4, k] / falloff**3
                ellipses += falloff <= 1 + radii[k] / 2
            inside += (density >= levels[n]) / max(ellipses, 1)
        found[n] = ends[-1] * inside / points
    return found
