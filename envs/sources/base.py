"""The base class of data sources: the `data` section of a sweep file."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, product
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from shiftlab.core.errors import DataError, unknown
from shiftlab.core.validators import OneOrMore
from shiftlab.envs.dataset import VALIDATION_AGENTS, Dataset, DataSplits
from shiftlab.envs.domain import MAX_SHIFT, Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import ALPHA, CUE
from shiftlab.envs.units import metres_in

COLLISION = 0.2
"""The default collision distance in metres: twice a person's radius in TrajNet++."""

Amount = Annotated[float, Field(ge=-MAX_SHIFT, le=MAX_SHIFT)]
Amounts = Annotated[tuple[Amount, ...], OneOrMore, Field(min_length=1)]
Correlation = Annotated[float, Field(ge=-1, le=1)]
Correlations = Annotated[tuple[Correlation, ...], OneOrMore, Field(min_length=1)]


class Alpha(BaseModel):
    """The strength of the α channel in each domain."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    train: Amounts = (1, 2, 4, 8)
    """One for each training domain, in order. A shorter list repeats."""
    test: Amounts = (1, 2, 4, 8, 16, 32, 64)
    """The test scenes are scored once for each."""


class Cue(Alpha):
    """The correlation of the cue channel with the coming turn, in each domain."""

    train: Correlations = (0.95, 0.85, 0.75, 0.65)
    test: Correlations = (0.9, 0, -0.9)


class Source(BaseModel):
    """The settings of a data source, and the code that turns them into scenes.

    A subclass adds its own fields and implements `splits`. It imports heavy libraries only there,
    so that a sweep file is validated quickly.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    source: str
    observe: int = Field(8, ge=2, le=1000)
    """Steps that a model sees."""
    predict: int = Field(12, ge=1, le=1000)
    """Steps that it forecasts."""
    best_of: int = Field(20, ge=1, le=1000)
    """The K of best-of-K. It belongs to the protocol and is never searched."""
    validate_on: int = Field(VALIDATION_AGENTS, ge=1)
    """Each domain's validation scenes are subsampled to about this many agents."""
    collision: float | None = Field(None, gt=0)
    """Agents that come this close collide. By default 0.2 m, if the unit is a length."""
    partial: bool = True
    """Whether scenes of recordings also hold the agents that lack a whole window, as context."""
    replay: bool = True
    """Whether recordings are also played in time order, for models to learn from earlier tracks."""
    alpha: Alpha | None = None
    """Adds the α channel to every scene."""
    cue: Cue | None = None
    """Adds a channel whose distribution is fixed, but whose link to the future varies by domain."""

    @abstractmethod
    def splits(self) -> DataSplits:
        """Read or simulate the scenes."""

    def load(self) -> Dataset:
        """Read or simulate the scenes, and apply `alpha` and `cue`."""
        if self.split_settings():
            key = "pairs" if self.pairings() else "holdout"
            raise DataError(f"data.{key} names several splits, and one is loaded at a time")
        return self.shifted(self.splits())

    def shifted(self, splits: DataSplits) -> Dataset:
        for part in ("train", "validation", "test"):
            for place, scenes in getattr(splits, part).items():
                if not len(scenes):
                    raise DataError(
                        f"The {part} part of {place} has no scene with enough agents that are "
                        f"seen for {self.observe} + {self.predict} steps"
                    )
        channels = {name: each for name, each in ((ALPHA, self.alpha), (CUE, self.cue)) if each}
        trained = list(map(splits.domain, splits.train))
        tested = list(map(splits.domain, splits.test))
        if channels and len(tested) == 1 and not splits.added:
            tested = [Domain("", tested[0].shifts)]
        for name, amounts in channels.items():
            if len(amounts.train) > len(trained) > 0 and amounts.train != type(amounts)().train:
                raise DataError(
                    f"data.{name}.train has {len(amounts.train)} values for {len(trained)} "
                    f"training domains ({', '.join(splits.train)})"
                )
            pairs = zip(trained, cycle(amounts.train))
            trained = [domain.with_shift(name, amount) for domain, amount in pairs]
            grid = product(tested, dict.fromkeys(amounts.test))
            tested = [domain.with_shift(name, amount) for domain, amount in grid]

        def shifted(part: dict[str, Scenes]) -> dict[str, Scenes]:
            own = (each if self.replay else replace(each, timeline=None) for each in part.values())
            pairs = zip(trained, own, strict=True)
            return {str(domain): domain.apply(scenes) for domain, scenes in pairs}

        train, validation = shifted(splits.train), shifted(splits.validation)
        collision = self.collision_in(next(iter(splits.test.values())).unit)
        return Dataset(
            train, validation, tuple(tested), splits, collision, self.validate_on, self.replay
        )

    def collision_in(self, unit: str) -> float | None:
        metres = metres_in(unit)
        return self.collision or (metres and COLLISION / metres)

    def in_memory_files(self) -> Mapping[str, bytes]:
        """Return the files that exist only in memory, by their paths within a run folder."""
        return {}

    def holdouts(self) -> tuple[str, ...]:
        """Return the held-out places, if the settings describe several splits."""
        return ()

    def pairings(self) -> dict[str, list[str]]:
        """Return the test places of each training place, if the settings describe pairs."""
        return {}

    def split_settings(self) -> dict[str, dict[str, Any]]:
        """Return the settings that make each of several splits, by the place it is named after."""
        pairs = {place: {"pairs": False, "train_on": place} for place in self.pairings()}
        return pairs or {place: {"holdout": place} for place in self.holdouts()}


class Pairable(Source):
    """A source whose places can each be trained on alone."""

    pairs: bool = False
    """Whether there is a split for each place, which trains on it and tests on each other."""
    train_on: str | None = None
    """The place of one such split."""

    @abstractmethod
    def places(self) -> tuple[list[str], list[str]]:
        """Return the places that can be trained on, and those that can be tested on."""

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        trained, tested = self.places()
        if self.pairs and self.train_on is not None:
            raise DataError("data.train_on names one split of data.pairs. Give one of the two")
        if self.train_on not in (None, *trained):
            raise DataError(f"data.train_on: {unknown('place', self.train_on, trained)}")
        if (self.pairs or self.train_on) and not (trained and len(tested) > 1):
            raise DataError("data.pairs and data.train_on take two domains, with one in data.train")
        return self

    def pairings(self) -> dict[str, list[str]]:
        trained, tested = self.places()
        return {own: [p for p in tested if p != own] for own in trained} if self.pairs else {}
