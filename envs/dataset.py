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
        tested = list(self.splits.test)
        places = [key for key in tested if not self.splits.domain(key).knobs]
        place = domain.place or ("" if domain.knobs else tested[0])
        if place and place not in places:
            raise DataError(
                f"Unknown domain {name!r}. The test scenes are {', '.join(tested)}; "
                f"a valid name is {example}"
            )
        if dict(domain.shifts).keys() & SHIFTS != dict(example.shifts).keys() & SHIFTS:
            raise DataError(
                f"The domain {name!r} does not have the feature channels that the models "
                f"were trained with. A valid name is {example}"
            )
        if not (domain.place or domain.knobs) and len(tested) > 1:
            raise DataError(f"Say which of {', '.join(tested)} is meant, as in {example}")
        named = not domain.knobs and (len(tested) > 1 or example.place)
        return Domain(place if named else "", domain.shifts)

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
