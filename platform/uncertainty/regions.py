"""The regions in which agents are expected: level sets of a mixture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from shiftlab.envs.scenes import Flags, Floats
from shiftlab.uncertainty.kernels import AREA_POINTS, areas, densities, squared_radii
from shiftlab.uncertainty.mixture import Mixture

type Polygon = list[Floats]
"""Closed rings [N, 2]: the outline, anticlockwise, and then any holes, clockwise."""
GRID_LINES = 24
"""A polygon is traced on a grid with up to so many lines across each kernel's part of it."""


@dataclass(frozen=True, eq=False)
class Regions:
    """For each of A agents and T steps, the points whose score is at most a threshold."""

    mixture: Mixture
    thresholds: Floats
    """[A, T]"""

    def contains(self, points: ArrayLike) -> Flags:
        """Tell [A, T] whether points [A, T, 2] lie in their regions. NaN lies in none.

        Raises:
            DataError: The points have another shape, or are not numbers.
        """
        return self.mixture.depth(points) <= self._depths

    @cached_property
    def area(self) -> Floats:
        """[A, T], in the square of the paths' unit, to within a few percent."""
        return self.area_from(AREA_POINTS)

    def area_from(self, points: int) -> Floats:
        """Return `area` as measured with fewer points, which is faster and less precise."""
        found = areas(self.mixture.components, self._levels.ravel(), min(points, AREA_POINTS))
        return found.reshape(self.mixture.shape)

    def polygons(self, agent: int, step: int) -> list[Polygon]:
        """Return the parts of one region. `agent` and `step` are indices."""
        from contourpy import contour_generator

        level = self._levels[agent, step]
        own = self.mixture.components.reshape(*self.mixture.shape, 5, -1)[agent, step].copy()
        origin = own[:2, 0].copy()  # map coordinates would leave a fine grid too few digits
        own[:2] -= origin[:, None]
        radii = np.sqrt(squared_radii(own, level))
        centres, reach = own[:2, radii > 0], (radii / own[2:4])[:, radii > 0]
        if not centres.size:
            return []
        x, y = map(_grid_lines, centres, reach, strict=True)
        points = np.stack(np.meshgrid(x, y)).reshape(1, 2, -1)
        # This root of the density is nearly linear in the distance, so it interpolates well.
        distance = (level / densities(own[None], points)).reshape(len(y), len(x)) ** (1 / 6)
        parts = contour_generator(x, y, distance, fill_type="OuterOffset").filled(-1, 1)
        return [np.split(rings + origin, ends[1:-1]) for rings, ends in zip(*parts, strict=True)]

    @cached_property
    def _depths(self) -> Floats:
        return self.mixture.depth_at(self.thresholds)

    @cached_property
    def _levels(self) -> Floats:
        """[A, T]: the density at each region's edge."""
        return np.exp(self.mixture.log_peak - self._depths)


def _grid_lines(centres: Floats, reach: Floats) -> Floats:
    """Return lines that divide each of some intervals finely, and cross its centre.

    Spacings are powers of two, so that intervals which overlap share their lines.
    """
    spacing = 2 ** np.ceil(np.log2(2 * reach / GRID_LINES))
    steps = np.arange(-GRID_LINES // 2 - 1, GRID_LINES // 2 + 2)[:, None]
    lines = (np.round(centres / spacing) + steps) * spacing
    return np.union1d(lines[np.abs(lines - centres) <= reach + spacing], centres)
