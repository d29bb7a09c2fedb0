"""Distributions of scores as histograms, which can be pooled, shrunk and decayed by arithmetic."""

import numpy as np
from numba import njit

from shiftlab.envs.scenes import Floats, Ints

BINS = 200
EDGES = 4 * np.sinh(np.linspace(-3.2, 4.4, BINS + 1))
"""From -49 to 163 nats, and 0.15 apart near zero. Scores beyond them count in the outer bins."""


@njit(cache=True)
def bin_of(score: float) -> int:
    return min(max(int(np.searchsorted(EDGES, score)) - 1, 0), BINS - 1)


@njit(cache=True)
def count(groups: Ints, scores: Floats, group_count: int) -> Floats:
    """Return histograms [G, T, BINS] of the scores [A, T] in each group. NaN is left out."""
    counts = np.zeros((group_count, scores.shape[1], BINS))
    for agent in range(len(scores)):
        for step, score in enumerate(scores[agent]):
            if not np.isnan(score):
                counts[groups[agent], step, bin_of(score)] += 1
    return counts


@njit(cache=True)
def quantile(counts: Floats, level: float) -> float:
    """Return a quantile of one histogram [BINS], whose scores are even within each bin."""
    above = (1 - level) * counts.sum()
    for index in range(BINS - 1, -1, -1):
        if counts[index] >= above and counts[index] > 0:
            width = EDGES[index + 1] - EDGES[index]
            return float(EDGES[index + 1] - width * above / counts[index])
        above -= counts[index]
    return float(EDGES[0])


def shrink(counts: Floats, prior: Floats, weight: float) -> Floats:
    """Return the shares [..., BINS] of `counts` with `weight` more scores that follow `prior`."""
    total = counts + weight * prior
    shares: Floats = total / total.sum(-1, keepdims=True)
    return shares
