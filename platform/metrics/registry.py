"""The metrics. Each is one function that gives a value for every agent, and lower is better.

A registered metric is scored in every domain with every sampler, appears in the tables, and can
be named in `search.metric`. Definitions use only tensor methods, so that a sweep file is checked
without importing torch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor

    from shiftlab.models.batch import Batch
    from shiftlab.models.forecast import Forecast

BestOf = Literal["joint", "marginal", ""]


@dataclass(frozen=True)
class Outcome:
    """The input of a metric: a forecast, its scenes, and values that several metrics need."""

    forecast: Forecast
    batch: Batch

    def only(self, agents: Tensor) -> Outcome:
        """Return the outcome of the flagged agents [A], such as `batch.scored`."""
        return Outcome(self.forecast.only(agents), self.batch.only(agents))

    @cached_property
    def distances(self) -> Tensor:
        """[K, A, T]: from each forecast point to the true one."""
        x, y = (self.forecast.paths - self.batch.future).unbind(-1)
        return (x * x + y * y).sqrt()

    def joint_best(self, errors: Tensor) -> Tensor:
        """Reduce errors [K, A] to [A]: each agent's error in the best future of its scene."""
        past = self.batch.past
        best = past.scene_mean(errors.T.double()).argmin(1)[past.scene]
        return errors.gather(0, best[None])[0]


@dataclass(frozen=True)
class Metric:
    name: str
    """Its name in `results.csv`."""
    by_agent: Callable[[Outcome], Tensor]
    """Returns [A]."""
    label: str
    """Its name in headings."""
    best_of: BestOf = ""
    """Whether it takes the best of K for a whole scene, for each agent, or not at all."""
    is_length: bool = True
    """Whether it is in the data's unit."""


METRICS: dict[str, Metric] = {}


def metric(
    label: str, best_of: BestOf = "", is_length: bool = True
) -> Callable[[Callable[[Outcome], Tensor]], Metric]:
    """Register a function as a metric, under the function's name. See `Metric` for arguments."""

    def register(function: Callable[[Outcome], Tensor]) -> Metric:
        name = function.__name__
        METRICS[name] = Metric(name, function, label, best_of, is_length)
        return METRICS[name]

    return register


@metric("ADE", "joint")
def joint_ade(outcome: Outcome) -> Tensor:
    return outcome.joint_best(outcome.distances.mean(-1))


@metric("FDE", "joint")
def joint_fde(outcome: Outcome) -> Tensor:
    return outcome.joint_best(outcome.distances[..., -1])


@metric("ADE", "marginal")
def ade(outcome: Outcome) -> Tensor:
    return outcome.distances.mean(-1).amin(0)


@metric("FDE", "marginal")
def fde(outcome: Outcome) -> Tensor:
    return outcome.distances[..., -1].amin(0)


DEFAULT_METRIC = joint_ade
