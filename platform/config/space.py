"""The dimensions of a search space: each is a setting's range or its choices."""

import math
from typing import Any

from shiftlab.models.settings import Range

Dimension = Range | list[Any]


def is_whole(span: Range) -> bool:
    return isinstance(span.low, int) and isinstance(span.high, int)


def count_of(dimension: Dimension) -> float:
    """Return how many values a dimension has."""
    if isinstance(dimension, list):
        return len(dimension)
    return dimension.high - dimension.low + 1 if is_whole(dimension) else math.inf


def allows(dimension: Dimension, value: Any) -> bool:
    if isinstance(dimension, list):
        return value in dimension
    number = isinstance(value, int if is_whole(dimension) else int | float)
    return number and dimension.low <= value <= dimension.high


def nearest_allowed(dimension: Dimension, wanted: Any) -> Any:
    """Return the allowed value that is closest to `wanted`, or the first choice."""
    if isinstance(dimension, Range):
        low, high = dimension.low, dimension.high
        return low if wanted is None else min(max(wanted, low), high)
    return wanted if wanted in dimension else dimension[0]


def position(dimension: Dimension, value: Any) -> float:
    """Return where a value lies between the dimension's ends, from 0 to 1.

    >>> position(Range(1, 100, log=True), 10), position([30, 10, 20], 30), position(["b", "a"], "b")
    (0.5, 1.0, 0.0)
    """
    if isinstance(dimension, list):
        order = sorted(dimension) if is_ordered(dimension) else dimension
        return order.index(value) / max(len(order) - 1, 1)
    scale = math.log if dimension.log else float
    return (scale(value) - scale(dimension.low)) / (scale(dimension.high) - scale(dimension.low))


def is_ordered(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) or all(isinstance(each, int | float) for each in dimension)
