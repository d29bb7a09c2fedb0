"""Mean correlation coefficients (MCC) between two latents [N, D] of the same N samples, and R²."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from shiftlab.envs.scenes import Flags, Floats


def correlations(a: Floats, b: Floats) -> Floats:
    """Return the correlation [D, D] of each pair of dimensions. It is 0 for a constant one."""

    def normalized(columns: Floats) -> Floats:
        centred = (columns - columns.mean(0)) * (np.ptp(columns, axis=0) > 0)
        return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300))

    return normalized(a).T @ normalized(b)


def signed_mcc(a: Floats, b: Floats) -> float:
    """Return the strong MCC of GCRL's authors: pair dimensions by index, and keep the signs."""
    return float(np.diag(correlations(a, b)).mean())


def fitted_mcc(a: Floats, b: Floats) -> float:
    """Return the weak MCC of GCRL's authors: map b to a linearly, and score on the same samples."""
    return signed_mcc(a, b @ np.linalg.lstsq(b, a)[0])


def strong_mcc(a: Floats, b: Floats) -> float:
    """Return the mean absolute correlation under the best matching of dimensions."""
    absolute = np.abs(correlations(a, b))
    return float(absolute[linear_sum_assignment(absolute, maximize=True)].mean())


def weak_mcc(a: Floats, b: Floats, fit: Flags) -> float:
    """Return the MCC of an affine map, fitted on the samples in `fit` and scored on the rest."""
    return signed_mcc(a[~fit], _predicted(b, a, fit))


def held_out_r2(latent: Floats, truth: Floats, fit: Flags) -> float:
    """Return the R² of an affine map to `truth` [N, W], fitted and scored as in `weak_mcc`."""
    residual = np.square(truth[~fit] - _predicted(latent, truth, fit)).sum()
    return float(1 - residual / np.square(truth[~fit] - truth[~fit].mean(0)).sum())


def _predicted(inputs: Floats, outputs: Floats, fit: Flags) -> Floats:
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    return np.asarray(inputs[~fit] @ np.linalg.lstsq(inputs[fit], outputs[fit])[0])
