"""The base class of sources whose domains are settings of a simulator."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from shiftlab.core.errors import DataError
from shiftlab.core.validators import OneOrMore
from shiftlab.envs.dataset import Maker, Splits
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import SHIFTS
from shiftlab.envs.sources.base import Source

MOST_POINTS = 100_000_000

Names = Annotated[tuple[str, ...], OneOrMore, Field(min_length=1, max_length=100)]


class Simulated(Source):
    """Every scene is a simulation of its own, and every part has a random stream of its own."""

    knobs: ClassVar[tuple[str, ...]]
    place: ClassVar[str]
    """The name of the domain in which no knob is turned."""
    most_pair_frames: ClassVar[int]

    train: Names
    """The training domains, such as `speed=2` or `density=2,speed=0.5`."""
    test: Names
    seed: int = Field(0, ge=0)

    @abstractmethod
    def size(self, part: str, knobs: Mapping[str, float]) -> tuple[int, int]:
        """Check the knobs, and return the numbers of scenes and of agents in each."""

    @abstractmethod
    def simulate(self, part: str, knobs: Mapping[str, float]) -> Scenes:
        """Return `train`, `check`, `test` or `spare` scenes."""

    @field_validator("train", "test")
    @classmethod
    def _spelled_alike(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        try:
            domains = [Domain.parse(name.lower(), [*cls.knobs, *SHIFTS]) for name in names]
        except DataError as error:
            raise ValueError(str(error)) from None
        for name, domain in zip(names, domains, strict=True):
            only_knobs = domain.knobs and domain == Domain("", tuple(domain.knobs.items()))
            if not (only_knobs or domain == Domain(cls.place)):
                knobs = ", ".join(cls.knobs)
                raise ValueError(f"{name!r} should be {cls.place}, or set only {knobs}")
        return tuple(dict.fromkeys(map(str, domains)))

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        parts = [(part, name) for part in ("train", "check") for name in self.train]
        parts += [("test", name) for name in self.test]
        try:
            self._check_sizes([self.size(part, self._knobs_of(name)) for part, name in parts])
        except DataError as error:
            raise ValueError(str(error)) from None
        return self

    def splits(self) -> Splits:
        def part(name: str, domains: tuple[str, ...]) -> dict[str, Scenes]:
            return {domain: self.make(name, self._knobs_of(domain)) for domain in domains}

        train, check = part("train", self.train), part("check", self.train)
        return Splits(train, check, part("test", self.test), Maker(self.knobs, self.make))

    def make(self, part: str, knobs: Mapping[str, float]) -> Scenes:
        self._check_sizes([self.size(part, knobs)])
        return self.simulate(part, knobs)

    def _knobs_of(self, name: str) -> dict[str, float]:
        return Domain.parse(name, self.knobs).knobs

    def _check_sizes(self, sizes: list[tuple[int, int]]) -> None:
        frames = self.observe + self.predict
        for power, most in ((1, MOST_POINTS), (2, self.most_pair_frames)):
            size = frames * sum(count * agents**power for count, agents in sizes)
            if size > most:
                raise DataError(
                    f"scenes × agents{'²' * (power - 1)} × frames is {size:,}, over the limit "
                    f"of {most:,}. Use fewer scenes or agents"
                )


def head_count(name: str, number: float, knobs: Mapping[str, float]) -> int:
    """Return a number of agents, times the density, rounded."""
    if number % 1 or not 1 <= number <= 1000:
        raise DataError(f"{name} must be a whole number from 1 to 1000, not {number:g}")
    count = int(number * knobs.get("density", 1) + 0.5)
    if not 1 <= count <= 1000:
        raise DataError(f"{name} × density must be from 1 to 1000, not {count}")
    return count
