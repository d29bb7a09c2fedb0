"""The base class of data sources: the `data` section of a sweep file."""

from __future__ import annotations

from abc import abstractmethod
from itertools import cycle
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from shiftlab.envs.dataset import Dataset, Splits
from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import ALPHA, LARGEST_SHIFT, Domain

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Amounts = Annotated[
    tuple[Annotated[float, Field(ge=-LARGEST_SHIFT, le=LARGEST_SHIFT)], ...],
    OneOrMore,
    Field(min_length=1),
]


class Alpha(BaseModel):
    """The strength of the α channel in each domain."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    train: Amounts = (1, 2, 4, 8)
    """One for each training domain, in order. A shorter list repeats."""
    test: Amounts = (1, 2, 4, 8, 16, 32, 64)
    """The test scenes are scored once for each."""


class Source(BaseModel):
    """Settings of a source, and the adapter that turns them into scenes.

    A subclass adds its own fields and `splits`. It imports heavy libraries inside `splits`, so
    that a sweep file is checked at once.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    source: str
    observe: int = Field(8, ge=2, le=1000)
    """Steps that a model sees."""
    predict: int = Field(12, ge=1, le=1000)
    """Steps that it forecasts."""
    best_of: int = Field(20, ge=1, le=1000)
    """The K of best-of-K. It belongs to the protocol and is never searched."""
    alpha: Alpha | None = None
    """Adds the α channel to every scene."""

    @abstractmethod
    def splits(self) -> Splits:
        """Read or simulate the scenes."""

    def load(self) -> Dataset:
        """Return the scenes with their shifts."""
        splits = self.splits()
        for part in ("train", "validation", "test"):
            for place, scenes in getattr(splits, part).items():
                if not len(scenes):
                    raise DataError(
                        f"The {part} part of {place} has no scene with enough agents that are "
                        f"seen for {self.observe} + {self.predict} steps"
                    )
        if self.alpha is None:
            domains = tuple(map(splits.domain, splits.test))
            return Dataset(splits.train, splits.validation, domains, splits)

        amounts = self.alpha.train
        if len(amounts) > len(splits.train):
            raise DataError(
                f"data.alpha.train has {len(amounts)} values for {len(splits.train)} "
                f"training domains ({', '.join(splits.train)})"
            )

        def shifted(part: dict[str, Scenes]) -> dict[str, Scenes]:
            pairs = zip(part, cycle(amounts))
            domains = {key: splits.domain(key).with_shift(ALPHA, alpha) for key, alpha in pairs}
            return {str(domain): domain.apply(part[key]) for key, domain in domains.items()}

        tested = [splits.domain(key) for key in splits.test]
        if len(tested) == 1:
            tested = [Domain("", tested[0].shifts)]
        domains = tuple(
            domain.with_shift(ALPHA, alpha)
            for domain in tested
            for alpha in dict.fromkeys(self.alpha.test)
        )
        return Dataset(shifted(splits.train), shifted(splits.validation), domains, splits)
