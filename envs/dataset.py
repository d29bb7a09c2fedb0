"""The domains of one experiment."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from shiftlab.envs.domain import Domain
from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import CHANNELS, SHIFTS

LATE = "-late"
"""After the name of a recorded place, this stands for its later half."""


@dataclass(frozen=True)
class Maker:
    """How a source makes scenes that its sweep file did not ask for."""

    knobs: tuple[str, ...]
    make: Callable[[str, Mapping[str, float]], Scenes]
    """Returns a part, with some knobs turned: `test`, or `spare` to adapt on."""
    halves: bool = False
    """Whether the test place is a recording, whose `early` and `late` halves are parts too.

    No `spare` scene shares a moment with a `test` one, nor an `early` with a `late` one.
    """


@dataclass(frozen=True)
class Splits:
    """What a source yields: scenes by place, before any shift."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    """The same places as `train`."""
    test: dict[str, Scenes]
    maker: Maker
    left_out: dict[str, int] = field(default_factory=dict)
    """Windows of single agents that were not used, by reason."""

    def domain(self, name: str) -> Domain:
        return Domain.parse(name, [*SHIFTS, *self.maker.knobs])


@dataclass(frozen=True)
class Dataset:
    """A source's splits with the shifts of an experiment. Test domains are made on request."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    test_domains: tuple[Domain, ...]
    splits: Splits

    def domain(self, name: str) -> Domain:
        """Return the test domain of this name, which need not be one of `test_domains`.

        A feature channel that the name leaves out is as in the first of those. So is all else, if
        the name has neither a place nor a knob.
        """
        maker, example, tested = self.splits.maker, self.test_domains[0], list(self.splits.test)
        channels = {key: amount for key, amount in example.shifts if key in CHANNELS}
        valid = [*channels, *(key for key in SHIFTS if key not in CHANNELS), *maker.knobs]
        asked = Domain.parse(name, valid)
        places = [key for key in tested if not self.splits.domain(key).knobs]
        places += [place + LATE for place in places if maker.halves]
        place = {key.lower(): key for key in places}.get(asked.place.lower(), "")
        if (asked.place and not place) or not name.strip():
            raise DataError(
                f"Unknown domain {name!r}. The test scenes are {', '.join(tested)}; "
                f"a valid name is {example}. Valid shifts: {', '.join(sorted(valid))}"
            )
        if not (place or asked.knobs) and len(tested) > 1:
            raise DataError(f"Say which of {', '.join(tested)} is meant, as in {tested[0]},{asked}")
        implied = channels if place or asked.knobs else dict(example.shifts)
        shifts = tuple(sorted((implied | dict(asked.shifts)).items()))
        needed = place not in tested or not shifts or (len(tested) > 1 and not asked.knobs)
        return Domain(place if needed else "", shifts)

    def target(self, name: str) -> Domain:
        """Return the domain to adapt to. A recorded place stays in a name that has it."""
        domain = self.domain(name)
        if self.splits.maker.halves and self.splits.domain(name).place:
            return replace(domain, place=next(iter(self.splits.test)))
        return domain

    def unseen(self, domain: Domain, target: Domain) -> Domain:
        """Return the part of a domain that can test a model that was adapted to `target`."""
        return replace(domain, place=target.place + LATE) if self._halved(target) else domain

    def test(self, domain: Domain) -> Scenes:
        if self.splits.maker.halves and domain.place.endswith(LATE):
            return self._made("late", domain)
        key = str(Domain(domain.place, tuple(domain.knobs.items()))) or next(iter(self.splits.test))
        stored = self.splits.test.get(key)
        return self._made("test", domain) if stored is None else domain.apply(stored)

    def spare(self, target: Domain) -> Scenes:
        """Return the scenes to adapt on."""
        return self._made("early" if self._halved(target) else "spare", target)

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

    def _halved(self, target: Domain) -> bool:
        return self.splits.maker.halves and bool(target.place)

    def _made(self, part: str, domain: Domain) -> Scenes:
        scenes = self.splits.maker.make(part, domain.knobs)
        if not len(scenes):
            raise DataError(f"In {domain}, no {part} scene has enough agents for long enough")
        return domain.apply(scenes)
