"""The relative three-sample test of MMD² (Bounliphone et al., ICLR 2016)."""

import math
from collections.abc import Sequence


def relative_mmd_p_value(
    difference: float, influence: Sequence[float], reference: Sequence[float]
) -> float:
    """Return a p-value that is small if a model is further from the truth than a reference model.

    `difference` is the model's MMD² minus the reference's. Both were measured on the same samples,
    so its variance follows from the differences between their influences, block by block.
    """
    from scipy.special import stdtr

    dof = len(influence) - 2  # the influences of each half sum to zero
    squares = sum((a - b) ** 2 for a, b in zip(influence, reference, strict=True))
    if (variance := squares * len(influence) / dof) == 0:
        return float(difference <= 0)
    return float(stdtr(dof, -difference / math.sqrt(variance)))
