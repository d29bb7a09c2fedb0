"""Whether a difference between two models is more than noise."""

import math
from collections.abc import Iterable, Sequence

import numpy as np


def welch_margin(samples: Iterable[Sequence[float]], level: float = 0.95) -> float:
    """Return half the width of Welch's interval for a sum or difference of independent means."""
    from scipy.special import stdtrit

    terms = [(float(np.var(each, ddof=1)) / len(each), len(each) - 1) for each in samples]
    if (total := sum(term for term, _ in terms)) < 1e-100:
        return 0.0
    dof = total**2 / sum(term**2 / count for term, count in terms)
    return float(stdtrit(dof, (1 + level) / 2)) * math.sqrt(total)


def relative_mmd_p_value(
    difference: float, influence: Sequence[float], reference: Sequence[float]
) -> float:
    """Return a p-value that is small if a model is further from the truth than a reference model.

    This is the relative three-sample test of MMD² (Bounliphone et al., ICLR 2016).
    `difference` is the model's MMD² minus the reference's. Both were measured on the same samples,
    so its variance follows from the differences between their influences, block by block.
    """
    from scipy.special import stdtr

    dof = len(influence) - 2  # the influences of each half sum to zero
    squares = sum((a - b) ** 2 for a, b in zip(influence, reference, strict=True))
    if (variance := squares * len(influence) / dof) == 0:
        return float(difference <= 0)
    return float(stdtr(dof, -difference / math.sqrt(variance)))
