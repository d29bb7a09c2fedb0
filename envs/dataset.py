"""The domains of one experiment."""

from __future__ import annotations

from dataclasses import dataclass, field

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import Domain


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


@dataclass(frozen=True)
class Dataset:
    """A source's splits with the shifts of an experiment. Test domains are made on request."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    test_domains: tuple[Domain, ...]
    splits: Splits

    def domain(self, name: str) -> Domain:
        """Return the test domain of this name, which need not be one of `test_domains`."""
        domain, example = Domain.parse(name), self.test_domains[0]
        places = list(self.splits.test)
        if (domain.place or example.place or places[0]) not in places:
            raise DataError(
                f"Unknown domain {name!r}. The test scenes are {', '.join(places)}; "
                f"a valid name is {example}"
            )
        if dict(domain.shifts).keys() != dict(example.shifts).keys():
            raise DataError(
                f"The domain {name!r} does not have the feature channels that the models "
                f"were trained with. A valid name is {example}"
            )
        if not domain.place and len(places) > 1:
            raise DataError(f"Say which of {', '.join(places)} is meant, as in {example}")
        return Domain(domain.place if example.place else "", domain.shifts)

    def test(self, domain: Domain) -> Scenes:
        return domain.apply(self.splits.test[self._place(domain)])

    def spare(self, domain: Domain) -> Scenes:
        return domain.apply(self.splits.spare[self._place(domain)])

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

    def _place(self, domain: Domain) -> str:
        return domain.place or next(iter(self.splits.test))
