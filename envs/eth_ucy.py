"""Pedestrians of ETH (Pellegrini et al., 2009) and UCY (Lerner et al., 2007)."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from shiftlab.envs.dataset import Splits
from shiftlab.envs.download import locate
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.source import AnyCase, Source
from shiftlab.envs.table import read_tracks
from shiftlab.envs.tracks import cut_windows


class Recording(NamedTuple):
    file: str
    place: str
    validation_from: int
    """The first frame of the validation part."""
    tested: bool = True
    """Whether it is tested when its place is held out. If not, it is a fifth training domain."""


RECORDINGS = (
    Recording("biwi_eth.txt", "eth", 10240),
    Recording("biwi_hotel.txt", "hotel", 14400),
    Recording("students001.txt", "univ", 3550),
    Recording("students003.txt", "univ", 4320),
    Recording("uni_examples.txt", "univ", 5940, tested=False),
    Recording("crowds_zara01.txt", "zara1", 7110),
    Recording("crowds_zara02.txt", "zara2", 8420),
    Recording("crowds_zara03.txt", "zara2", 6030, tested=False),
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


class EthUcy(Source):
    """Train on four places and test on the fifth.

    The scenes to adapt on are the validation windows of the four, so the held-out place stays
    unseen.
    """

    source: str = "eth-ucy"
    holdout: Annotated[Literal["eth", "hotel", "univ", "zara1", "zara2"], AnyCase] = "eth"
    min_agents: int = Field(2, ge=1)
    """Scenes with fewer agents are left out. The published protocol has 2."""

    def splits(self) -> Splits:
        paths = locate("eth-ucy", CHECKSUMS, BASE_URL)
        found: dict[str, dict[str, list[Scenes]]] = defaultdict(lambda: defaultdict(list))
        left_out: Counter[str] = Counter()
        for recording in sorted(RECORDINGS, key=lambda each: each.place == self.holdout):
            tracks = read_tracks(paths[recording.file])
            tracks = replace(tracks, positions=tracks.positions.round(4))  # as the papers do
            place = recording.place
            if place == self.holdout and recording.tested:
                parts = {"test": tracks}
            else:
                place = tracks.name if place == self.holdout else place
                late = tracks.frame >= recording.validation_from
                parts = {"train": tracks.where(~late), "validation": tracks.where(late)}
            step = tracks.frame_step()
            for part, stretch in parts.items():
                windows = cut_windows(stretch, self.observe, self.predict, step, self.min_agents)
                found[part][place].append(windows.scenes)
                left_out.update(incomplete=windows.incomplete, lone=windows.lone)
        train, validation, test = (
            {place: Scenes.concatenate(scenes) for place, scenes in found[part].items()}
            for part in ("train", "validation", "test")
        )
        spare = {str(self.holdout): Scenes.concatenate(list(validation.values())[:4])}
        return Splits(train, validation, test, spare, dict(left_out))
