"""Basketball: the ball and ten players, as tracked by the NBA's SportVU cameras."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from shiftlab.core.errors import DataError
from shiftlab.core.files import cache_folder
from shiftlab.envs.dataset import DataSplits
from shiftlab.envs.readers.plays import SUFFIXES, read_plays
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.download import user_folder
from shiftlab.envs.tracks.overlap import TrackSummary
from shiftlab.envs.tracks.recorded import RecordedPlace
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.windows import Windows, WindowSpec

PLACE = "court"
BALL = "ball"
"""The feature channel that is 1 for the ball."""
VALIDATION_SHARE, TEST_SHARE = 0.1, 0.15
MAX_POINTS = 300_000_000
PARTS = ("train", "validation", "test")
PART_NAMES = {part: part for part in PARTS} | {"val": "validation", "valid": "validation"}
ORIGIN = (
    "https://github.com/xupei0610/SocialVAE/tree/"
    "eb23cbae562bac2c2dcf0d81529e6ab2ac280962/data/nba/score"
)


class Nba(Source):
    """Plays, resampled to one step and split by game. Adaptation uses the validation games."""

    source: str = "nba"
    observe: int = Field(40, ge=2, le=1000)
    predict: int = Field(10, ge=1, le=1000)
    best_of: int = Field(100, ge=1, le=1000)
    path: str | None = None
    """A folder or a tar archive of plays. By default, `nba` under `$SHIFTLAB_DATA`."""
    step: float = Field(0.16, ge=0.01, le=10)
    """Seconds between two positions of a scene."""
    rate: float | None = Field(None, ge=0.1, le=1000)
    """Frame numbers per second, for tables and arrays."""
    stride: int = Field(2, ge=1)
    """Steps between training windows. Other windows are `predict` apart, so no future repeats."""
    min_agents: int = Field(11, ge=1)

    def splits(self) -> DataSplits:
        path = self._find()
        games = self._read(path)
        timelines: dict[str, list[Timeline]] = {part: [] for part in PARTS}
        for game, part in split_games(games, path).items():
            plays = sorted(games.pop(game), key=lambda play: play.tracks.name)
            timelines[part].append(Timeline.concatenate(game, plays, self.stride * self.predict))
        summary = TrackSummary.of([*timelines["train"], *timelines["validation"]])
        if summary.fingerprint.found_in(timelines["test"]):
            raise DataError(
                f"The test games of {path} hold plays that the others have too, so the scores "
                "would be too good. Give each play once"
            )
        scenes, left_out = [], Counter[str]()
        spec = WindowSpec(self.observe, self.predict, self.min_agents, self.predict, self.partial)
        for part, own in timelines.items():
            cut = replace(spec, stride=self.stride) if part == "train" else spec
            found = [cut.windows(each) for each in own]
            left_out = sum((each.left_out for each in found), left_out)
            scenes.append({PLACE: Scenes.concatenate(list(map(self._scenes, found)))})
        adaptation, tested = (RecordedPlace(timelines[p], spec, self._scenes) for p in PARTS[1:])
        generate = partial(_generate, {"adaptation": adaptation, "test": tested})
        train, validation, test = scenes
        counts, params = dict(left_out), ("speed",)
        return DataSplits(train, validation, test, generate, {}, counts, summary, params)

    def _scenes(self, windows: Windows) -> Scenes:
        return replace(windows.scenes((BALL,)), step=self.step, unit="ft", anchored=True)

    def _read(self, path: Path) -> dict[str, list[Timeline]]:
        """Return the plays of each game."""
        games: dict[str, list[Timeline]] = defaultdict(list)
        points, length = 0.0, self.observe + self.predict
        for play in read_plays(path, self.rate):
            tracks = replace(play.tracks, positions=play.tracks.positions.astype(np.float32))
            games[play.game].append(timeline := Timeline.of(tracks, self.step * play.rate))
            steps = np.diff(timeline.bounds, axis=0).sum() / timeline.step + 1
            samples = len(tracks.frame) * timeline.interval.max(initial=0) / timeline.step
            points += max(0, steps + 1 - length) / self.stride * length * samples / steps
            if points > MAX_POINTS:
                raise DataError(
                    f"The windows of {path} would hold over {MAX_POINTS:,} positions. "
                    "Raise data.stride, or use fewer games"
                )
        if not games:
            raise DataError(f"{path} holds no file of plays ({', '.join(SUFFIXES)})")
        return games

    def _find(self) -> Path:
        if self.path is not None:
            if not Path(self.path).exists():
                raise DataError(f"data.path: there is no file or folder {self.path}")
            return Path(self.path)
        folders = [folder for folder in (user_folder("nba"), cache_folder("nba")) if folder]
        for folder in folders:
            for path in (folder / "score.tar.xz", folder / "score"):
                if path.exists():
                    return path
        raise DataError(
            f"The NBA plays were not found, and they have no single file to download.\n"
            f"Put the folder {ORIGIN}, or score.tar.xz made of it, in {folders[0]}, "
            "or set data.path to plays of your own."
        )


def split_games(games: Collection[str], path: Path) -> dict[str, str]:
    """Assign each game to a part by a hash of its id, unless the files are named after parts."""
    if PART_NAMES.keys() & games:
        if {PART_NAMES.get(game) for game in games} != set(PARTS):
            raise DataError(
                f"{path} has an array that is named after a part. "
                "Then it must hold train.npy, val.npy and test.npy, and no other plays"
            )
        return {game: PART_NAMES[game] for game in sorted(games)}
    if len(games) < 3:
        raise DataError(
            f"Plays are split by game, which takes three games, and {path} has {len(games)} "
            f"({', '.join(sorted(games))}). An array counts as one game: save one for each, "
            "or a folder with train.npy, val.npy and test.npy"
        )
    order = sorted(games, key=lambda game: hashlib.sha256(game.encode(errors="replace")).digest())
    validated, tested = (max(1, round(s * len(order))) for s in (VALIDATION_SHARE, TEST_SHARE))
    parts = ["test"] * tested + ["validation"] * validated + ["train"] * len(order)
    return dict(zip(order, parts, strict=False))


def _generate(parts: Mapping[str, RecordedPlace], part: str, params: Mapping[str, float]) -> Scenes:
    return parts[part](part, params)
