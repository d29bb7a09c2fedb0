"""The domains of one experiment."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from shiftlab.core.errors import DataError
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import CHANNELS, SHIFTS
from shiftlab.envs.tracks.known import Known
from shiftlab.envs.tracks.overlap import Fingerprint
from shiftlab.envs.tracks.recorded import Recorded

VALIDATION_AGENTS = 6000
LATE = "-late"
"""After the name of a recorded place, this stands for its later half."""
LEFT_OUT = {
    "filtered": "rows that `where` does not select",
    "totals": "row of totals",
    "lost": "rows that are flagged as lost",
    "untracked": "rows without an id",
    "hidden": "rows with ? for a position",
    "unplaced": "rows without a position",
    "placeholder": "rows that jump to a placeholder such as 0,0 for a lost position",
    "repeated": "rows that repeat another",
    "copied": "rows of files that are copies of others",
    "short": "tracks, or pieces between their gaps, that are too short for a window",
    "incomplete": "windows of single agents whose future has a gap or ends early",
    "featureless": "windows of single agents that lack a feature's value",
    "lone": "windows of single agents in scenes with too few agents",
    "gap": "windows of single agents that reach into the gap between two parts",
    "recurring": "windows of single agents that repeat those of an earlier part",
    "thinned": "windows of single agents, to bound the size of a large domain",
}

Make = Callable[[str, Mapping[str, float]], Scenes]
"""Returns a part, with some knobs turned."""


@dataclass(frozen=True)
class Maker:
    """How a source makes scenes that its sweep file did not ask for."""

    knobs: tuple[str, ...]
    make: Make
    """Makes `test` scenes, or `spare` ones to adapt on."""
    recorded: Mapping[str, Recorded] = field(default_factory=dict)
    """For each test place that is a recording, what makes its `test`, `early` and `late` scenes.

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
    """Counts by the reasons in `LEFT_OUT`."""
    known: Known | None = None
    """Of the tracks that train and validate, if they were recorded."""
    ends: tuple[str, ...] = ()
    """The test places that are only the ends of training tracks."""
    added: bool = False
    """Whether the test place is a file that is added to a run. Every name then has the place."""
    timed: bool = True
    """Whether the length of a step in seconds is known."""
    unit_assumed: bool = False
    degrees: bool = False
    """Whether the training tracks were given in latitude and longitude."""

    @cached_property
    def places(self) -> set[str]:
        """The names that may look like shifts, and are none, in small letters."""
        recorded = list(self.maker.recorded)
        names = [*self.train, *recorded, *(place + LATE for place in recorded)] if recorded else []
        return set(map(str.lower, names))

    def domain(self, name: str) -> Domain:
        return Domain.parse(name, [*SHIFTS, *self.maker.knobs], self.places)


@dataclass(frozen=True)
class Dataset:
    """A source's splits with the shifts of an experiment. Test domains are made on request."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    test_domains: tuple[Domain, ...]
    splits: Splits
    collision: float | None = None
    """The distance at which agents collide, if there is one."""
    validate_on: int = VALIDATION_AGENTS
    """About how many agents of a domain a check scores."""

    def domain(self, name: str) -> Domain:
        """Return the test domain of this name, which need not be one of `test_domains`.

        A feature channel that the name leaves out is as in the first of those. So is all else, if
        the name has neither a place nor a knob.
        """
        maker, example, tested = self.splits.maker, self.test_domains[0], list(self.splits.test)
        channels = {key: amount for key, amount in example.shifts if key in CHANNELS}
        valid = [*channels, *(key for key in SHIFTS if key not in CHANNELS), *maker.knobs]
        asked = Domain.parse(name, valid, self.splits.places)
        places = [key for key in tested if not self.splits.domain(key).knobs]
        places += [place + LATE for place in maker.recorded]
        place = {key.lower(): key for key in reversed(places)}.get(asked.place.lower(), "")
        place = asked.place if asked.place in places else place
        if (asked.place and not place) or not name.strip():
            raise DataError(
                f"Unknown domain {name!r}. The test scenes are {', '.join(tested)}; "
                f"a valid name is {example}. Valid shifts: {', '.join(sorted(valid))}"
            )
        if not place and len(tested) > 1 and (maker.recorded or not asked.knobs):
            joined = f"{tested[0]}{'/' if maker.recorded else ','}{asked}"
            raise DataError(f"Say which of {', '.join(tested)} is meant, as in {joined}")
        implied = channels if place or asked.knobs else dict(example.shifts)
        shifts = tuple(sorted((implied | dict(asked.shifts)).items()))
        if self.splits.added:
            return Domain(place or tested[0], shifts)
        several = len(tested) > 1 and bool(maker.recorded or not asked.knobs)
        return Domain(place if place not in tested or not shifts or several else "", shifts)

    def target(self, name: str) -> Domain:
        """Return the domain to adapt to. A recorded place stays in a name that has it."""
        domain = self.domain(name)
        if self.splits.maker.recorded and (domain.place or self.splits.domain(name).place):
            return replace(domain, place=self._recording(domain))
        return domain

    def unseen(self, domain: Domain, target: Domain) -> Domain:
        """Return the part of a domain that can test a model that was adapted to `target`."""
        halved = self._halved(target) and self._recording(domain) == target.place
        return replace(domain, place=target.place + LATE) if halved else domain

    def tuning_tracks(self, target: Domain) -> Fingerprint | None:
        """Return the fingerprint of what adaptation takes from a recorded test place."""
        if not self._halved(target):
            return None
        return Known.of(self.splits.maker.recorded[target.place].part("early")).fingerprint

    def apart_from(self, tuned_on: Fingerprint, domain: Domain) -> tuple[Dataset, Domain]:
        """Return the part of a domain that has none of these tracks, and a dataset that cuts it."""
        maker = self.splits.maker
        if not maker.recorded:
            return self, domain
        recorded = maker.recorded[place := self._recording(domain)]
        if not tuned_on.found_in(recorded.timelines):
            return self, domain
        maker = replace(
            maker, recorded={**maker.recorded, place: replace(recorded, tuned_on=tuned_on)}
        )
        dataset = replace(self, splits=replace(self.splits, maker=maker))
        if not len(maker.recorded[place]("late", {})):
            raise DataError(
                f"The model was adapted on the tracks of {place}, and no later scene is left"
            )
        return dataset, replace(domain, place=place + LATE)

    def test(self, domain: Domain) -> Scenes:
        if self.splits.maker.recorded and domain.place and domain.place not in self.splits.test:
            return self._made("late", domain)
        key = str(Domain(domain.place, tuple(domain.knobs.items()))) or next(iter(self.splits.test))
        stored = None if self.splits.maker.recorded and domain.knobs else self.splits.test.get(key)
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
        return target.place in self.splits.maker.recorded

    def _recording(self, domain: Domain) -> str:
        """Return the recorded place that a domain is cut from."""
        recorded, place = self.splits.maker.recorded, domain.place
        return place if place in recorded else place.removesuffix(LATE) or next(iter(recorded))

    def _made(self, part: str, domain: Domain) -> Scenes:
        maker = self.splits.maker
        recorded = maker.recorded and part != "spare"
        make = maker.recorded[self._recording(domain)] if recorded else maker.make
        scenes = make(part, domain.knobs)
        if not len(scenes):
            raise DataError(f"In {domain}, no {part} scene has enough agents for long enough")
        return domain.apply(scenes)
