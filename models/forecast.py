"""What a model predicts for some agents."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Forecast:
    """K possible futures of A agents over T steps.

    Attributes:
        paths: [K, A, T, 2], in the coordinates of `past.positions`.
        probabilities: [K, A], if the model gives them.
        scales: [K, A, T, 2], the standard deviation around each point, if the model gives it.
    """

    paths: Tensor
    probabilities: Tensor | None = None
    scales: Tensor | None = None

    @classmethod
    def of(cls, result: Self | Tensor) -> Self:
        """Return the result of `sample` or `diverse` as a `Forecast`. A tensor is its paths."""
        return result if isinstance(result, Forecast) else cls(result)
