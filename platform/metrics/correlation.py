"""Mean correlation coefficients (MCC) between two latents [N, D] of the same N cases, and R²."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from shiftlab.envs.scenes import Floats

Flags = NDArray[np.bool_]


def correlations(ours: Floats, theirs: Floats) -> Floats:
    """Return the correlation [D, D] of each pair of dimensions. A constant one has none."""

    def unit(columns: Floats) -> Floats:
        centred = (columns - columns.mean(0)) * (np.ptp(columns, axis=0) > 0)
        return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300))

    return unit(ours).T @ unit(theirs)


def signed_mcc(ours: Floats, theirs: Floats) -> float:
    """Pair dimensions by their index, and keep the signs: the strong MCC of GCRL's authors."""
    return float(np.diag(correlations(ours, theirs)).mean())


def fitted_mcc(ours: Floats, theirs: Floats) -> float:
    """Map theirs to ours linearly, and score on the same cases: the weak MCC of GCRL's authors."""
    return signed_mcc(ours, theirs @ np.linalg.lstsq(theirs, ours)[0])


def strong_mcc(ours: Floats, theirs: Floats) -> float:
    """Pair dimensions as well as can be, whatever their sign."""
    sizes = np.abs(correlations(ours, theirs))
    return float(sizes[linear_sum_assignment(sizes, maximize=True)].mean())


def weak_mcc(ours: Floats, theirs: Floats, fit: Flags) -> float:
    """Fit an affine map on the cases marked `fit`, and score on the others."""
    return signed_mcc(ours[~fit], _predicted(theirs, ours, fit))


def explained(latent: Floats, truth: Floats, fit: Flags) -> float:
    """Return the R² of an affine map to `truth` [N, W], fitted and scored in the same way."""
    rest = np.square(truth[~fit] - _predicted(latent, truth, fit)).sum()
    return float(1 - rest / np.square(truth[~fit] - truth[~fit].mean(0)).sum())


def _predicted(inputs: Floats, outputs: Floats, fit: Flags) -> Floats:
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    return np.asarray(inputs[~fit] @ np.linalg.lstsq(inputs[fit], outputs[fit])[0])
