"""Calibration that follows a site's outcomes as they arrive.

Each group and step has a histogram of its recent scores, which starts as the offline calibration.
The threshold is its quantile, at a level that is corrected by the misses so far, as in adaptive
conformal inference (Gibbs and Candès, 2021).
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.uncertainty.calibration import Arrays, Calibration, Kinds
from shiftlab.uncertainty.coverage import COVERAGE, check_coverage
from shiftlab.uncertainty.histograms import bin_of, quantile

START_WEIGHT = 10.0
"""The offline calibration counts as this many outcomes."""
MEMORY_OUTCOMES, MEMORY_STEPS = 2000, 100
"""A score's weight falls to 1 / e once both so many outcomes and so many steps have followed."""
GAIN = 2.0
"""How fast misses correct the level, in relation to how fast scores are forgotten."""
FEW_OUTCOMES = 20.0
"""After n outcomes, the level's odds are raised by a factor of 1 + this / n. The first ones come
from a few tracks, whose quantile is too low for the tracks that follow."""
MAX_CORRECTION = 1.0
"""The most that the level's log odds are corrected by, so that a run of misses is soon undone."""
HASTE = 10
"""While the correction is at that bound, scores are forgotten so many times faster."""


class OnlineCalibration:
    """Thresholds for one coverage. Each group and step depends only on its own outcomes."""

    def __init__(self, calibration: Calibration, coverage: float = COVERAGE) -> None:
        self.coverage, self._start = check_coverage(coverage), calibration
        self._counts, self._corrections, self._thresholds = self._fresh(0)

    def groups(self, kinds: Kinds, whole_history: Flags) -> Ints:
        """As in `Calibration`, but a new kind gets groups of its own."""
        if (wider := self._start.with_kinds(kinds)) is not self._start:
            self._start, old = wider, (self._counts, self._corrections, self._thresholds)
            joined = map(np.concatenate, zip(old, self._fresh(len(self._counts)), strict=True))
            self._counts, self._corrections, self._thresholds = joined
        return self._start.groups(kinds, whole_history)

    def thresholds(self, groups: Ints) -> Floats:
        """Return [A, T] for forecasts that are made now."""
        return self._thresholds[groups]

    def update(self, groups: Ints, scores: Floats, thresholds_used: Floats) -> None:
        """Learn from the forecasts of one moment, once their last step has passed.

        Args:
            groups: [A]
            scores: [A, T], with NaN where an agent was not seen.
            thresholds_used: [A, T]: what `thresholds` gave at that moment.
        """
        if not scores.shape == thresholds_used.shape == self._thresholds[groups].shape:
            raise ValueError("Each agent needs a score and a threshold at each step")
        state = self._counts, self._corrections, self._thresholds
        _update(*state, self.coverage, groups, scores, thresholds_used)

    def state(self) -> Arrays:
        """Return copies of all that `restore` needs to go on exactly."""
        own = {"counts": self._counts, "corrections": self._corrections}
        return self._start.state() | {name: each.copy() for name, each in own.items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Undo `state`. Raise `ValueError` or `KeyError` for arrays that did not come from it."""
        start = Calibration.from_state(state)
        counts, corrections = (np.array(state[name], float) for name in ("counts", "corrections"))
        if counts.shape != start.shares.shape or corrections.shape != counts.shape[:2]:
            raise ValueError(f"its online calibration has the shape {counts.shape}")
        self._start, self._counts, self._corrections = start, counts, corrections
        self._thresholds = _thresholds(counts, corrections, self.coverage)

    def _fresh(self, first: int) -> tuple[Floats, Floats, Floats]:
        """Return the counts, corrections and thresholds of the groups from `first` on."""
        counts = START_WEIGHT * self._start.shares[first:]
        corrections = np.zeros(counts.shape[:2])
        return counts, corrections, _thresholds(counts, corrections, self.coverage)


@njit(cache=True)
def _threshold(counts: Floats, correction: float, coverage: float) -> float:
    odds = coverage / (1 - coverage) * math.exp(correction)
    if correction:  # it is zero until the first outcome
        odds *= 1 + FEW_OUTCOMES / float(counts.sum())
    return quantile(counts, odds / (1 + odds))


@njit(cache=True)
def _thresholds(counts: Floats, corrections: Floats, coverage: float) -> Floats:
    found = np.empty_like(corrections)
    for group in range(len(counts)):
        for step, own in enumerate(counts[group]):
            found[group, step] = _threshold(own, corrections[group, step], coverage)
    return found


@njit(cache=True)
def _update(
    counts: Floats,
    corrections: Floats,
    thresholds: Floats,
    coverage: float,
    groups: Ints,
    scores: Floats,
    used: Floats,
) -> None:
    for step in range(scores.shape[1]):
        outcomes, hits = np.zeros(len(counts)), np.zeros(len(counts))
        for agent, group in enumerate(groups):
            score = scores[agent, step]
            if not np.isnan(score):
                counts[group, step, bin_of(score)] += 1
                outcomes[group] += 1
                hits[group] += score <= used[agent, step]
        for group, count in enumerate(outcomes):
            if count:
                rate = min(count / MEMORY_OUTCOMES, 1 / MEMORY_STEPS)
                outdated = abs(corrections[group, step]) == MAX_CORRECTION
                counts[group, step, :] *= 1 - rate * (HASTE if outdated else 1)
                shortfall = (coverage - hits[group] / count) / (coverage * (1 - coverage))
                correction = corrections[group, step] + GAIN * rate * shortfall
                correction = min(max(correction, -MAX_CORRECTION), MAX_CORRECTION)
                corrections[group, step] = correction
                thresholds[group, step] = _threshold(counts[group, step], correction, coverage)
