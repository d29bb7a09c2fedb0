"""What a model predicts for some agents."""

from dataclasses import dataclass, fields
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

    def arrays(self) -> dict[str, Tensor]:
        """Return the attributes that are given, by name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def only(self, agents: Tensor) -> Self:
        """Return the futures of the flagged agents [A]."""
        if agents.all():
            return self
        return type(self)(**{name: values[:, agents] for name, values in self.arrays().items()})
