"""Split conformal calibration: which scores a model's forecasts had on held-out scenes."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shiftlab.envs.scenes import Flags, Floats, Ints, Names
from shiftlab.uncertainty.coverage import COVERAGE, check_coverage
from shiftlab.uncertainty.histograms import BINS, count, quantile, shrink
from shiftlab.uncertainty.mixture import Mixture

MAX_KINDS = 32
"""So many kinds are calibrated apart. Any others share a calibration."""
POOLED_WEIGHT = 50
"""A group's own outcomes are joined by this many from all groups."""
EARLIER_WEIGHT = 100
"""A new site's outcomes are joined by this many from the earlier calibration."""

type Arrays = dict[str, NDArray[Any]]
type Kinds = Sequence[str] | Names | None
"""[A], with "" for an unknown kind, or None if all are unknown."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """The distribution of scores at each of T steps, for each of G groups of agents.

    A group is a kind with either a whole or a short history. The first two hold all kinds.
    """

    widths: Floats
    """[T]: the standard deviation around paths that come without scales."""
    kinds: tuple[str, ...]
    shares: Floats
    """[G, T, BINS]: histograms that sum to 1. G is 2 (1 + len(kinds))."""

    @classmethod
    def fit(cls, widths: Floats, scores: Floats, kinds: Kinds, whole_history: Flags) -> Self:
        """Calibrate on the scores [A, T] of held-out outcomes, with NaN for unseen steps."""
        named = _commonest((), kinds)
        counts = _count(named, scores, kinds, whole_history)
        everyone = shrink(counts[:2].sum(0), np.full(BINS, 1 / BINS), 1e-9)
        pooled = shrink(counts[:2], everyone, POOLED_WEIGHT)
        by_kind = shrink(counts[2:], np.tile(pooled, (len(named), 1, 1)), POOLED_WEIGHT)
        return cls(widths, named, np.concatenate([pooled, by_kind]))

    def refit(self, scores: Floats, kinds: Kinds, whole_history: Flags) -> Self:
        """Move towards the scores of a new site: the further, the more there are of a group."""
        wider = self.with_kinds(kinds)
        counts = _count(wider.kinds, scores, kinds, whole_history)
        return replace(wider, shares=shrink(counts, wider.shares, EARLIER_WEIGHT))

    def with_kinds(self, kinds: Kinds) -> Self:
        """Give new kinds groups of their own, which start as those of all kinds."""
        if not (new := _commonest(self.kinds, kinds)):
            return self
        shares = np.concatenate([self.shares, *[self.shares[:2]] * len(new)])
        return replace(self, kinds=self.kinds + new, shares=shares)

    def mixture(
        self,
        paths: ArrayLike,
        probabilities: ArrayLike | None = None,
        scales: ArrayLike | None = None,
    ) -> Mixture:
        """Return the mixture of a `Forecast`'s arrays. See `mixture_of`."""
        return mixture_of(self.widths, paths, probabilities, scales)

    def groups(self, kinds: Kinds, whole_history: Flags) -> Ints:
        """Return the groups [A] of agents, given whether each was seen at all observed steps."""
        return _groups(self.kinds, kinds, whole_history)

    def thresholds(self, groups: Ints, coverage: float = COVERAGE) -> Floats:
        """Return the scores [A, T] that this share of each agent's group stays under."""
        coverage = check_coverage(coverage)
        return np.array([[quantile(each, coverage) for each in own] for own in self.shares])[groups]

    def state(self) -> Arrays:
        """Return arrays of numbers, from which `from_state` makes the same calibration."""
        kinds = np.frombuffer(json.dumps(self.kinds).encode(), np.uint8).copy()
        return {"widths": self.widths, "kinds": kinds, "shares": self.shares}

    @classmethod
    def from_state(cls, state: Mapping[str, NDArray[Any]]) -> Self:
        """Undo `state`. Raise `ValueError` or `KeyError` for arrays that did not come from it."""
        kinds = tuple(map(str, json.loads(state["kinds"].tobytes())))
        widths, shares = (np.array(state[name], np.float64) for name in ("widths", "shares"))
        if shares.shape != (2 + 2 * len(kinds), len(widths), BINS):
            raise ValueError(f"its calibration has the shape {shares.shape}")
        return cls(widths, kinds, shares)


def mixture_of(
    widths: Floats,
    paths: ArrayLike,
    probabilities: ArrayLike | None = None,
    scales: ArrayLike | None = None,
) -> Mixture:
    """Return a mixture. By default, paths are equally likely and have the scales `widths` [T]."""
    paths = np.asarray(paths, np.float64)
    weights = np.asarray(
        np.ones(paths.shape[:2]) if probabilities is None else probabilities, float
    )
    scales = np.asarray(widths[:, None] if scales is None else scales, np.float64)
    return Mixture(paths, weights / weights.sum(0), np.broadcast_to(scales, paths.shape))


def likeliest_widths(paths: Floats, probabilities: Floats | None, future: Floats) -> Floats:
    """Return the `widths` [T] under which a future [A, T, 2], NaN where unseen, is likeliest."""
    nearest = np.square(paths - future).sum(-1).min(0)
    seen = np.isfinite(nearest)
    typical = np.sqrt(nearest.sum(0, where=seen) / np.maximum(seen.sum(0), 1))
    candidates = np.maximum(typical, 1e-6) * 2 ** np.arange(-3, 2.1, 0.25)[:, None]
    likelihoods = [
        mixture_of(widths, paths, probabilities).log_density(future).sum(0, where=seen)
        for widths in candidates
    ]
    widths: Floats = candidates[np.argmax(likelihoods, 0), np.arange(len(typical))]
    return widths


def _commonest(known: tuple[str, ...], kinds: Kinds) -> tuple[str, ...]:
    """Return the kinds that are not yet known, as many as there is room for."""
    new = Counter(kind for kind in _names(kinds) if kind and kind not in known)
    return tuple(kind for kind, _ in new.most_common(MAX_KINDS - len(known)))


def _groups(known: tuple[str, ...], kinds: Kinds, whole_history: Flags) -> Ints:
    short = np.logical_not(whole_history).astype(np.int64)
    if kinds is None:
        return short
    first = {kind: 2 + 2 * index for index, kind in enumerate(known)}
    return short + np.array([first.get(kind, 0) for kind in _names(kinds)], np.int64)


def _count(known: tuple[str, ...], scores: Floats, kinds: Kinds, whole_history: Flags) -> Floats:
    """Return the histograms [G, T, BINS] of all groups."""
    counts = count(_groups(known, kinds, whole_history), scores, 2 + 2 * len(known))
    counts[:2] = counts.reshape(-1, *counts[:2].shape).sum(0)
    return counts


def _names(kinds: Kinds) -> Sequence[str]:
    return kinds.tolist() if isinstance(kinds, np.ndarray) else kinds or ()
