"""Pedestrians of ETH (Pellegrini et al., 2009) and UCY (Lerner et al., 2007)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from shiftlab.core.errors import DataError
from shiftlab.core.validators import chosen_names
from shiftlab.envs.dataset import DataSplits
from shiftlab.envs.readers.published import read_tracks
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.base import Pairable
from shiftlab.envs.sources.download import locate
from shiftlab.envs.tracks.overlap import TrackSummary
from shiftlab.envs.tracks.recorded import RecordedPlace
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.windows import Windows, WindowSpec


class SourceFile(NamedTuple):
    file: str
    place: str
    validation_from: int
    """The first frame of the validation part."""
    tested: bool = True
    """Whether it is test data when its place is held out, or else a fifth training domain."""


RECORDINGS = (
    SourceFile("biwi_eth.txt", "eth", 10240),
    SourceFile("biwi_hotel.txt", "hotel", 14400),
    SourceFile("students001.txt", "univ", 3550),
    SourceFile("students003.txt", "univ", 4320),
    SourceFile("uni_examples.txt", "univ", 5940, tested=False),
    SourceFile("crowds_zara01.txt", "zara1", 7110),
    SourceFile("crowds_zara02.txt", "zara2", 8420),
    SourceFile("crowds_zara03.txt", "zara2", 6030, tested=False),
)
BASE_URL = (
    "https://raw.githubusercontent.com/StanfordASL/Trajectron-plus-plus/"
    "1031c7bd1a444273af378c1ec1dcca907ba59830/experiments/pedestrians/raw/raw/all_data/"
)
CHECKSUMS = {
    "biwi_eth.txt": "cf8d3fd342a15f409ebc2a1fc76b91a0f06390bd21f1e11410f3859331ab082b",
    "biwi_hotel.txt": "9caa771bb9153d6b809dd0916b6f86761b641e6bbb15e766c1de3133fbbb7fcf",
    "students001.txt": "a6d87f278d94136fe39b8be91555487a29ac77259ae403b9dba2d5c18caf7b5b",
    "students003.txt": "e25798b660634330aa89f8bb259425de720e84d0873902726c1d1f4ccff21d6c",
    "uni_examples.txt": "61f432c0ab3070ed0ef150fbeabcd7baf839cab5495a46e6105bd747f0a092a7",
    "crowds_zara01.txt": "1147a1962a09abfb86f28c6cddcac862e095a0cf129b3016385b69eacdd09d85",
    "crowds_zara02.txt": "8a649d0f8c9ae75c87c4d23a85f892786b0aa30266e996c7be03e69dafff22ff",
    "crowds_zara03.txt": "16b3e899932c4baacd07f45013d5b921f90bc5a29eb2b0fe42f4d7c904ac3108",
}
PLACES = tuple(dict.fromkeys(recording.place for recording in RECORDINGS))


def _places(given: object) -> str | tuple[str, ...]:
    places = chosen_names(given, PLACES)
    return places if len(places) > 1 else places[0]


class EthUcy(Pairable):
    """Train on four places and test on the fifth, or for `pairs` on one and test on the others.

    Adaptation to a shift uses the training places' validation windows, so the others stay unseen.
    """

    source: str = "eth-ucy"
    holdout: Annotated[str | tuple[str, ...], BeforeValidator(_places)] = "eth"
    """The place to test on, or several places for one split each."""
    min_agents: int = Field(2, ge=1)
    """Scenes with fewer agents are left out. The published protocol has 2."""

    @model_validator(mode="after")
    def _check_holdout(self) -> Self:
        if (self.pairs or self.train_on) and self.holdout not in (PLACES[0], PLACES):
            raise DataError("data.holdout means nothing for pairs, which test on every other place")
        return self

    def places(self) -> tuple[list[str], list[str]]:
        return list(PLACES), list(PLACES)

    def holdouts(self) -> tuple[str, ...]:
        return () if isinstance(self.holdout, str) or self.pairs or self.train_on else self.holdout

    def splits(self) -> DataSplits:
        spec = WindowSpec(self.observe, self.predict, self.min_agents, partial=self.partial)
        found: dict[str, dict[str, list[Windows]]] = defaultdict(lambda: defaultdict(list))
        left_out: Counter[str] = Counter()
        for part, place, timeline in self._timelines():
            found[part][place].append(windows := spec.windows(timeline))
            left_out.update(windows.left_out)
        train, validation, test = (
            {p: Scenes.concatenate([w.scenes() for w in own]) for p, own in found[part].items()}
            for part in ("train", "validation", "test")
        )

        def timelines(part: str, places: Iterable[str]) -> list[Timeline]:
            return [each.timeline for place in places for each in found[part][place]]

        others = [place for place in validation if place in PLACES]
        adaptation = RecordedPlace(timelines("validation", others), spec)
        recorded = {place: RecordedPlace(timelines("test", [place]), spec) for place in test}
        summary = TrackSummary.of(timelines("train", train) + timelines("validation", validation))
        splits = DataSplits(train, validation, test, adaptation, recorded, dict(left_out), summary)
        return replace(splits, trained_on=self.train_on)

    def _timelines(self) -> Iterator[tuple[str, str, Timeline]]:
        """Yield the part, the place and the timeline of each piece of each recording."""
        paths = locate("eth-ucy", CHECKSUMS, BASE_URL)
        held_out = set(PLACES) - {self.train_on} if self.train_on else {self.holdout}
        for recording in sorted(RECORDINGS, key=lambda each: each.place in held_out):
            tracks = read_tracks(paths[recording.file])
            tracks = replace(tracks, positions=tracks.positions.round(4))  # as the papers do
            place, timeline = recording.place, Timeline.of(tracks)
            if place in held_out and recording.tested:
                yield "test", place, timeline
            elif self.train_on in (None, place):
                place = tracks.name if place in held_out else place
                late = timeline.tracks.frame >= recording.validation_from
                yield "train", place, timeline.where(~late)
                yield "validation", place, timeline.where(late)
