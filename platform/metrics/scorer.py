"""A metric together with the forecasts that it is computed on, as in `joint_ade@iid`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING

from shiftlab.core.errors import unknown
from shiftlab.metrics.registry import DEFAULT_METRIC, METRICS, Metric

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch import Tensor

    from shiftlab.models.batch import Past
    from shiftlab.models.forecast import Forecast
    from shiftlab.models.forecaster import Forecaster

type Sample = Callable[[Past, int], Forecast | Tensor]
"""A model's `sample` or `diverse`, or a function like them."""


class Sampler(Enum):
    """Which forecasts are scored. The value is the suffix of the metric's name in tables."""

    DIVERSE = ""
    INDEPENDENT = "@iid"
    SINGLE = "@1"

    def count(self, best_of: int) -> int:
        return 1 if self is Sampler.SINGLE else best_of


@dataclass(frozen=True)
class Scorer:
    """A metric and a sampler. The default is the joint ADE of the diverse set.

    >>> Scorer.parse("FDE@1").describe(20), Scorer().describe(20, "m")
    ('FDE of a single forecast', 'joint best-of-20 ADE in m')
    """

    metric: Metric = DEFAULT_METRIC
    sampler: Sampler = Sampler.DIVERSE

    @classmethod
    def every(cls) -> list[Scorer]:
        """Return each metric with each sampler."""
        return [cls(metric, sampler) for sampler in Sampler for metric in METRICS.values()]

    @classmethod
    def parse(cls, name: str) -> Scorer:
        """Return the scorer with this name, or raise `ValueError` if there is none."""
        known = {str(each): each for each in cls.every()}
        if (found := known.get(name.strip().lower())) is None:
            raise ValueError(unknown("metric", name, known))
        return found

    def __str__(self) -> str:
        return self.metric.name + self.sampler.value

    def __reduce__(self) -> tuple[Callable[[str], Scorer], tuple[str]]:
        return Scorer.parse, (str(self),)

    def method(self, model: Forecaster) -> Sample:
        """Return the model's method whose forecasts are scored."""
        if self.sampler is Sampler.INDEPENDENT:
            return model.sample
        return model.diverse_by_agent if self.by_agent else model.diverse

    @property
    def by_agent(self) -> bool:
        """Whether it scores the diverse set that is best for each agent alone."""
        return self.sampler is Sampler.DIVERSE and self.metric.best_of == "marginal"

    def using(self, sampler: Sampler) -> Scorer:
        return replace(self, sampler=sampler)

    def family(self) -> list[Scorer]:
        """Return the scorers that tables show together with this one, such as ADE and FDE."""
        kind = self.metric.best_of, self.metric.is_length
        alike = (each for each in METRICS.values() if (each.best_of, each.is_length) == kind)
        return [Scorer(each, self.sampler) for each in alike]

    def describe(self, best_of: int | None = None, unit: str = "") -> str:
        """Return a phrase for a heading. Without `best_of`, it is short enough for an axis."""
        kind, label = self.metric.best_of, self.metric.label
        if self.sampler is Sampler.SINGLE:
            words = [label, "of a single forecast"]
        elif self.sampler is Sampler.INDEPENDENT:
            count = f"{'the best of ' * bool(kind)}{best_of} " if best_of else ""
            words = [kind, label, f"of {count}independent draws"]
        else:
            words = [kind, f"best-of-{best_of}" * bool(kind and best_of), label]
        return " ".join(filter(None, [*words, f"in {unit}" * bool(unit and self.metric.is_length)]))
