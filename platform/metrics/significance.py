"""The relative three-sample test of MMD² (Bounliphone et al., ICLR 2016)."""

import math
from collections.abc import Sequence


def relative_mmd_p_value(
    difference: float, ours: Sequence[float], theirs: Sequence[float]
) -> float:
    """Test whether one model lies further from the truth than another. Small means that it does.

    `difference` is its MMD² less the other's. Both were measured on the same cases, so the variance
    of the difference follows from the differences of the influences of the same blocks.
    """
    from scipy.special import stdtr

    freedom = len(ours) - 2  # the influences of each half sum to zero
    variance = sum((a - b) ** 2 for a, b in zip(ours, theirs, strict=True)) * len(ours) / freedom
    if variance == 0:
        return float(difference <= 0)
    return float(stdtr(freedom, -difference / math.sqrt(variance)))
