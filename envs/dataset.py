"""The training, validation and test domains of one experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from shiftlab.core.errors import DataError
from shiftlab.envs.domain import LATE, Domain, place_of, quoted
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import CHANNELS, SHIFTS
from shiftlab.envs.tracks.overlap import Fingerprint, TrackSummary
from shiftlab.envs.tracks.recorded import RecordedPlace

VALIDATION_AGENTS = 6000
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
    "incomplete": "windows of single agents whose future has a gap or ends early, from the scores",
    "featureless": "windows of single agents that lack a feature's value",
    "lone": "windows of single agents in scenes with too few agents",
    "gap": "windows of single agents that reach into the gap between two parts",
    "recurring": "windows of single agents that repeat those of an earlier part",
    "thinned": "windows of single agents, to bound the size of a large domain",
}
"""Why data is left out: the key that runs store, and its description."""


@dataclass(frozen=True)
class DataSplits:
    """What a source returns: unshifted scenes by place, and the means to generate more."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    """The same places as `train`."""
    test: dict[str, Scenes]
    generate: Callable[[str, Mapping[str, float]], Scenes]
    """Returns the `test` or the `adaptation` scenes for given parameters. They do not overlap."""
    recorded: Mapping[str, RecordedPlace] = field(default_factory=dict)
    """The test places that are recordings. Each cuts its own `test`, `early` and `late` scenes."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Counts by the reasons in `LEFT_OUT`."""
    summary: TrackSummary | None = None
    """Summary of the training and validation tracks, if they were recorded."""
    params: tuple[str, ...] = ("density", "speed")
    """The shifts that need a new simulation or new windows. By default, those of recordings."""
    ends: tuple[str, ...] = ()
    """The test places that are the last part of a training recording."""
    added: bool = False
    """Whether the test place is a file added to a run later. Domain names then always have it."""
    timed: bool = True
    """Whether the length of a step in seconds is known."""
    unit_assumed: bool = False
    degrees: bool = False
    """Whether the training tracks were given in latitude and longitude."""
    trained_on: str | None = None
    """The one training place of pairs. A domain's name may start with it, as in `eth/hotel`."""

    @cached_property
    def places(self) -> set[str]:
        """The recorded places in lower case. They are not parsed as shifts, even with a `=`."""
        names = [*self.train, *self.recorded, *(place + LATE for place in self.recorded)]
        return set(map(str.lower, names)) if self.recorded else set()

    def domain(self, name: str) -> Domain:
        return Domain.parse(name, [*SHIFTS, *self.params], self.places)


@dataclass(frozen=True)
class Dataset:
    """A source's splits with the shifts of an experiment. Test domains are made on request."""

    train: dict[str, Scenes]
    validation: dict[str, Scenes]
    test_domains: tuple[Domain, ...]
    splits: DataSplits
    collision: float | None = None
    """The distance at which agents collide, if there is one."""
    validate_on: int = VALIDATION_AGENTS
    """About how many agents of each domain are scored in validation."""
    replay: bool = True
    """Whether recorded test domains are also scored under the replay protocol."""

    def domain(self, name: str) -> Domain:
        """Return the test domain of this name, which need not be one of `test_domains`.

        Feature channels that the name omits default to those of the first test domain. If it has
        neither a place nor a source parameter, so do all other shifts.
        """
        name = self._without_training_place(name)
        recorded, tested = self.splits.recorded, list(self.splits.test)
        example = self.test_domains[0]
        channels = {key: amount for key, amount in example.shifts if key in CHANNELS}
        valid = [*channels, *(key for key in SHIFTS if key not in CHANNELS), *self.splits.params]
        asked = Domain.parse(name, valid, self.splits.places)
        places = [key for key in tested if not self.splits.domain(key).params]
        places += [place + LATE for place in recorded]
        place = {key.lower(): key for key in reversed(places)}.get(asked.place.lower(), "")
        place = asked.place if asked.place in places else place
        if (asked.place and not place) or not name.strip():
            raise DataError(
                f"Unknown domain {name!r}. The test scenes are {', '.join(tested)}; "
                f"a valid name is {example}. Valid shifts: {', '.join(sorted(valid))}"
            )
        several = len(tested) > 1 and bool(recorded or not asked.params)
        if several and not place:
            joined = f"{tested[0]}{'/' if recorded else ','}{asked}"
            raise DataError(f"Say which of {', '.join(tested)} is meant, as in {joined}")
        implied = channels if place or asked.params else dict(example.shifts)
        shifts = tuple(sorted((implied | dict(asked.shifts)).items()))
        if self.splits.added:
            return Domain(place or tested[0], shifts)
        return Domain(place if place not in tested or not shifts or several else "", shifts)

    def target(self, name: str) -> Domain:
        """Return the domain to adapt to. It keeps a recorded place if the name has one."""
        domain, asked = self.domain(name), self.splits.domain(self._without_training_place(name))
        if self.splits.recorded and (domain.place or asked.place):
            return replace(domain, place=self._recording(domain))
        return domain

    def is_site(self, target: Domain) -> bool:
        """Tell whether a `target` is one recorded place, whose earlier half is adapted on."""
        return target.place in self.splits.recorded

    def unseen(self, domain: Domain, target: Domain) -> Domain:
        """Return the part of a domain that can test a model adapted to `target`."""
        shared = self.is_site(target) and self._recording(domain) == target.place
        return replace(domain, place=target.place + LATE) if shared else domain

    def adaptation_fingerprint(self, target: Domain) -> Fingerprint | None:
        """Return the fingerprint of the tracks to adapt on, if `target` is a recorded place."""
        recorded = self.splits.recorded.get(target.place)
        return TrackSummary.of(recorded.part("early")).fingerprint if recorded else None

    def excluding(self, adapted_on: Sequence[Fingerprint], domain: Domain) -> tuple[Self, Domain]:
        """Return a dataset and a domain in it whose test scenes exclude the tracks `adapted_on`."""
        recorded = dict(self.splits.recorded)
        place = self._recording(domain) if recorded else ""
        found = [each for each in adapted_on if place and each.found_in(recorded[place].timelines)]
        if not found:
            return self, domain
        recorded[place] = replace(recorded[place], adapted_on=tuple(found))
        if not len(recorded[place]("late", {})):
            raise DataError(
                f"The model was adapted on the tracks of {place}, and no later scene is left"
            )
        splits = replace(self.splits, recorded=recorded)
        return replace(self, splits=splits), replace(domain, place=place + LATE)

    def test(self, domain: Domain) -> Scenes:
        """Return a domain's test scenes, with its shifts applied."""
        if self.splits.recorded and domain.place and domain.place not in self.splits.test:
            return self._generate("late", domain)
        key = str(Domain(domain.place, tuple(domain.params.items())))
        stored = self.splits.test.get(key or next(iter(self.splits.test)))
        if stored is None or (self.splits.recorded and domain.params):
            return self._generate("test", domain)
        return domain.apply(stored)

    def adaptation_scenes(self, target: Domain) -> Scenes:
        """Return the scenes to adapt on. Of a recorded place, they are the earlier half."""
        part = "early" if self.is_site(target) else "adaptation"
        return self._generate(part, target)

    def validation_samples(self) -> list[Scenes]:
        """Return each domain's validation scenes, subsampled to about `validate_on` agents."""
        return [each.subsample(self.validate_on) for each in self.validation.values()]

    def parts(self) -> dict[str, dict[str, Scenes]]:
        """Return the training, validation and unshifted test scenes, each by name."""
        return {"train": self.train, "validation": self.validation, "test": self.splits.test}

    def digests(self, digest: Callable[[Scenes], str] = Scenes.digest) -> dict[str, str]:
        """Return a hash for each part of the data."""
        return {
            f"{part}/{name}": digest(scenes)
            for part, domains in self.parts().items()
            for name, scenes in domains.items()
        }

    def _without_training_place(self, name: str) -> str:
        if not self.splits.trained_on or place_of(name.lower(), self.splits.places):
            return name
        prefix = f"{quoted(self.splits.trained_on)}/"
        return name[len(prefix) :] if name.lower().startswith(prefix.lower()) else name

    def _recording(self, domain: Domain) -> str:
        """Return the recorded place that a domain is cut from."""
        recorded, place = self.splits.recorded, domain.place
        return place if place in recorded else place.removesuffix(LATE) or next(iter(recorded))

    def _generate(self, part: str, domain: Domain) -> Scenes:
        recorded = {} if part == "adaptation" else self.splits.recorded
        generate = recorded[self._recording(domain)] if recorded else self.splits.generate
        scenes = generate(part, domain.params)
        if not len(scenes):
            raise DataError(f"In {domain}, no {part} scene has enough agents for long enough")
        return domain.apply(scenes)
