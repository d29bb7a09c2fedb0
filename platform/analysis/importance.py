"""Which settings of a search move the score by more than noise.

Forward selection: a setting joins a regression of the scores if an F-test, corrected for the
number of settings, shows that it explains what those before it do not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shiftlab.config.space import Dimension, is_ordered, position
from shiftlab.envs.scenes import Floats

SIGNIFICANCE = 0.05
MIN_EFFECT = 0.01
"""A setting that moves the score by a smaller share does not matter, however sure that is."""
MAX_RATIO = 2.0
"""Scores are capped at this multiple of the best, so that one outlier does not hide the rest."""


def effects(
    space: Mapping[str, Dimension], settings: Sequence[Mapping[str, Any]], scores: Sequence[float]
) -> dict[str, float]:
    """Return the settings that matter, each with the share of the score that it moves."""
    from scipy.special import fdtrc

    relative = np.minimum(np.array(scores) / (abs(min(scores)) or 1), MAX_RATIO)
    columns = {key: _columns(space[key], [each[key] for each in settings]) for key in space}

    def fit(keys: Sequence[str]) -> tuple[Floats, float, int]:
        """Return the coefficients, the squared error and its degrees of freedom."""
        design = np.column_stack([*(columns[key] for key in keys), np.ones(len(relative))])
        weights, _, rank, _ = np.linalg.lstsq(design, relative)
        return weights, float(np.sum((relative - design @ weights) ** 2)), len(relative) - int(rank)

    def p_value(key: str) -> float:
        (_, before, more), (_, after, dof) = fit(chosen), fit([*chosen, key])
        if dof < 1 or dof == more or before < 1e-20:
            return 1.0
        ratio = max(before - after, 0) / (more - dof) / max(after / dof, 1e-30)
        return float(fdtrc(more - dof, dof, ratio))

    chosen: list[str] = []
    while others := [(p_value(key), key) for key in space if key not in chosen]:
        p, key = min(others)
        if p * len(others) > SIGNIFICANCE:
            break
        chosen.append(key)
    parts = np.split(
        fit(chosen)[0], np.cumsum([columns[key].shape[1] for key in chosen], dtype=int)
    )
    sizes = {key: float(np.ptp(columns[key] @ w)) for key, w in zip(chosen, parts, strict=False)}
    return {
        key: sizes[key]
        for key in sorted(sizes, key=lambda k: -sizes[k])
        if sizes[key] >= MIN_EFFECT
    }


def _columns(dimension: Dimension, values: Sequence[Any]) -> Floats:
    """Return a parabola's terms for a number, and else one indicator for each choice."""
    positions = np.array([position(dimension, value) for value in values])[:, None]
    if is_ordered(dimension):
        return np.hstack([positions, positions**2])
    return np.where(positions == np.unique(positions)[1:], 1.0, 0.0)
