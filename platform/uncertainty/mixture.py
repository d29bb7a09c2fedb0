"""A forecast as a density over each agent's position at each future step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.uncertainty.kernels import densities

PEAK_WEIGHT = 0.1
"""At 0, all agents' regions end at one density, which gives the least mean area but neglects the
agents that are hard to forecast. At 1, they end at one share of each agent's own peak."""
LEAST_DEPTH = 0.01
"""Every region reaches at least this many nats below its peak."""
LEAST_SCALE = 1e-9
PEAK_KERNELS = 32
"""The peak is sought at the centres of the first so many kernels, to bound the time."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """K Student-t kernels with 4 degrees of freedom for each of A agents and T steps."""

    paths: Floats
    """[K, A, T, 2]: the kernels' centres."""
    probabilities: Floats
    """[K, A], which sum to 1 for each agent."""
    scales: Floats
    """[K, A, T, 2]: standard deviations along x and y."""

    @property
    def shape(self) -> tuple[int, int]:
        """A and T."""
        return self.paths.shape[1], self.paths.shape[2]

    def only(self, agents: Flags | Ints | slice = slice(None), steps: slice = slice(None)) -> Self:
        """Return the mixture of some agents at some steps."""
        paths, scales = (each[:, agents, steps] for each in (self.paths, self.scales))
        return type(self)(paths, self.probabilities[:, agents], scales)

    def log_density(self, points: ArrayLike) -> Floats:
        """Return [A, T] for points [A, T, 2].

        Raises:
            DataError: The points have another shape, or are not numbers.
        """
        try:
            points = np.ascontiguousarray(points, np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"The points should be an array of numbers: {error}") from None
        if points.shape != (expected := (*self.shape, 2)):
            raise DataError(
                f"The points should have the shape {expected}, which is agents × steps × 2, and "
                f"not {points.shape}"
            )
        return self._log(densities(self.components, points.reshape(-1, 2, 1)))

    def depth(self, points: ArrayLike) -> Floats:
        """Return how many nats [A, T] the density at points [A, T, 2] is below its peak."""
        return self.log_peak - self.log_density(points)

    def score(self, points: ArrayLike) -> Floats:
        """Return the conformal scores [A, T] of points [A, T, 2], in nats. NaN gives NaN.

        Away from the peak, a score is -log density + `PEAK_WEIGHT` × log peak. Near the peak it
        falls steeply, so that low thresholds still leave each agent a region.
        """
        depth = np.maximum(self.depth(points), LEAST_DEPTH)
        inverse_softplus: Floats = depth + np.log(-np.expm1(-depth))
        return inverse_softplus - (1 - PEAK_WEIGHT) * self.log_peak

    def depth_at(self, scores: Floats) -> Floats:
        """Return the `depth` [A, T] of the points with these scores [A, T]."""
        with np.errstate(invalid="ignore"):
            softplus = np.logaddexp(0, scores + (1 - PEAK_WEIGHT) * self.log_peak)
        depth: Floats = np.maximum(softplus, LEAST_DEPTH)
        return depth

    @cached_property
    def log_peak(self) -> Floats:
        """[A, T]: the highest log density at a kernel's centre."""
        centres = np.ascontiguousarray(self.components[:, :2, :PEAK_KERNELS])
        return self._log(densities(self.components, centres).max(1))

    @cached_property
    def components(self) -> Floats:
        """[A T, 5, K], as `kernels` takes them."""
        found = np.empty((*self.shape, 5, len(self.paths)))
        found[:, :, :2] = self.paths.transpose(1, 2, 3, 0)
        found[:, :, 2:4] = 1 / np.maximum(self.scales, LEAST_SCALE).transpose(1, 2, 3, 0)
        found[:, :, 4] = self.probabilities.T[:, None] / np.pi * found[:, :, 2] * found[:, :, 3]
        return found.reshape(-1, 5, len(self.paths))

    def _log(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            logs: Floats = np.log(values)
        return logs.reshape(self.shape)
