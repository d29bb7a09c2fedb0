"""The share of outcomes that regions should hold. Commands check it before they import numba."""

from numbers import Real

from shiftlab.core.errors import ShiftlabError, brief

COVERAGE = 0.9
"""The default, and the one that the metrics are given for."""


def check_coverage(coverage: object) -> float:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ShiftlabError(
            f"coverage must be a number between 0 and 1, such as 0.9, not {brief(coverage)}"
        )
    return float(coverage)
