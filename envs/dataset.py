"""The domains of one experiment."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import SHIFTS, Domain


@dataclass(frozen=True)
class Simulator:
    """How a source makes domains that its sweep file did not ask for."""

    knobs: tuple[str, ...]
    simulate: Callable[[str, Mapping[str, float]], Scenes]
    """Returns the `test` or the `spare` part, with some knobs turned."""


@dataclass(frozen=True)
class Splits:
    """What a source yields: scenes by place, before any shift."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    """The same places as `train`."""
    test: dict[str, Scenes]
    spare: dict[str, Scenes]
    """For each test place, scenes to adapt on. They share no moment with a test scene."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Windows of single agents that were not used, by reason."""
    simulator: Simulator | None = None

    def domain(self, name: str) -> Domain:
        return Domain.parse(name, self.simulator.knobs if self.simulator else ())


@dataclass(frozen=True)
class Dataset:
    """A source's splits with the shifts of an experiment. Test domains are made on request."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    test_domains: tuple[Domain, ...]
    splits: Splits

    def domain(self, name: str) -> Domain:
        """Return the test domain of this name, which need not be one of `test_domains`."""
        domain, example = self.splits.domain(name), self.test_domains[0]
        places = [key for key in self.splits.test if not self.splits.domain(key).knobs]
        if domain.place and domain.place not in places:
            raise DataError(
                f"Unknown domain {name!r}. The test scenes are {', '.join(self.splits.test)}; "
                f"a valid name is {example}"
            )
        if any((shift in dict(domain.shifts)) != (shift in dict(example.shifts)) for shift in SHIFTS):
            raise DataError(
                f"The domain {name!r} does not have the feature channels that the models "
                f"were trained with. A valid name is {example}"
            )
        if domain.knobs:
            return Domain("", domain.shifts)
        if not domain.place and len(self.splits.test) > 1:
            choices = ", ".join(self.splits.test)
            raise DataError(f"Say which of {choices} is meant, as in {example}")
        return Domain(domain.place if len(self.splits.test) > 1 or example.place else "", domain.shifts)

    def test(self, domain: Domain) -> Scenes:
        return self._scenes("test", self.splits.test, domain)

    def spare(self, domain: Domain) -> Scenes:
        return self._scenes("spare", self.splits.spare, domain)

    def parts(self) -> dict[str, dict[str, Scenes]]:
        """Return the training, validation and unshifted test scenes, each by name."""
        return {"train": self.train, "validation": self.validation, "test": self.splits.test}

    def digests(self) -> dict[str, str]:
        """Return a hash for each part of the data."""
        return {
            f"{part}/{name}": scenes.digest()
            for part, domains in self.parts().items()
            for name, scenes in domains.items()
        }

    def _scenes(self, part: str, stored: dict[str, Scenes], domain: Domain) -> Scenes:
        key = str(Domain(domain.place, tuple(domain.knobs.items()))) or next(iter(self.splits.test))
        if key not in stored and self.splits.simulator:
            return domain.apply(self.splits.simulator.simulate(part, domain.knobs))
        return domain.apply(stored[key])
