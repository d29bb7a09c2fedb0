"""Basketball: the ball and ten players, as tracked by the NBA's SportVU cameras."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from shiftlab.envs.dataset import Maker, Splits
from shiftlab.envs.download import cache_folder, own_folder
from shiftlab.envs.errors import DataError
from shiftlab.envs.plays import SUFFIXES, read_plays
from shiftlab.envs.scenes import Scenes, offsets_of
from shiftlab.envs.source import Source
from shiftlab.envs.tracks import Tracks
from shiftlab.envs.windows import Cutter

PLACE = "court"
BALL = "ball"
"""The feature channel that is 1 for the ball."""
VALIDATION_SHARE, TEST_SHARE = 0.1, 0.15
MOST_POINTS = 300_000_000
PARTS = ("train", "validation", "test")
PART_NAMES = {"train": "train", "test": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "validation"
)
ORIGIN = (
    "https://github.com/xupei0610/SocialVAE/tree/"
    "eb23cbae562bac2c2dcf0d81529e6ab2ac280962/data/nba/score"
)


class Nba(Source):
    """Plays, resampled to one step and split by game. The scenes to adapt on are validation's."""

    source: str = "nba"
    observe: int = Field(40, ge=2, le=1000)
    predict: int = Field(10, ge=1, le=1000)
    best_of: int = Field(100, ge=1, le=1000)
    path: str | None = None
    """A folder or a tar archive of plays. By default, `nba` under `$SHIFTLAB_DATA`."""
    step: float = Field(0.16, ge=0.01, le=10)
    """Seconds between two positions of a scene."""
    rate: float | None = Field(None, ge=0.1, le=1000)
    """Frame numbers in a second, for tables and arrays."""
    stride: int = Field(2, ge=1)
    """Steps between training windows. Other windows are `predict` apart, so no future repeats."""
    min_agents: int = Field(11, ge=1)

    def splits(self) -> Splits:
        found, left_out = self._cut(PARTS)
        train, validation, test = ({PLACE: found[part]} for part in PARTS)
        maker = Maker(("speed",), partial(self._make, found))
        return Splits(train, validation, test, maker, dict(left_out))

    def _make(self, found: dict[str, Scenes], part: str, knobs: Mapping[str, float]) -> Scenes:
        """`speed` plays the games faster or slower, for which they are read again."""
        wanted = "validation" if part == "spare" else "test"
        if not knobs:
            return found[wanted]
        # No training windows are cut, so they need not count towards the limit on size.
        changes = {"step": self.step * knobs["speed"], "stride": self.predict}
        return replace(self.model_copy(update=changes)._cut([wanted])[0][wanted], step=self.step)

    def _cut(self, parts: Collection[str]) -> tuple[dict[str, Scenes], Counter[str]]:
        """Return the scenes of these parts, and counts of the windows that were left out."""
        path = self._find()
        games = self._read(path)
        left_out: Counter[str] = Counter()
        found: dict[str, list[Scenes]] = defaultdict(list)
        for game, part in split_games(games, path).items():
            if part not in parts:
                continue
            tracks = _end_to_end(game, games.pop(game), self.stride * self.predict)
            stride = self.stride if part == "train" else self.predict
            windows = Cutter(self.observe, self.predict, self.min_agents, stride).windows(tracks, 1)
            left_out.update(windows.left_out)
            scenes = windows.scenes((BALL,))
            found[part].append(replace(scenes, step=self.step, unit="ft", anchored=True))
        return {part: Scenes.concatenate(found.pop(part)) for part in parts}, left_out

    def _read(self, path: Path) -> dict[str, list[Tracks]]:
        """Return the resampled plays of each game."""
        games: dict[str, list[Tracks]] = defaultdict(list)
        points, length = 0.0, self.observe + self.predict
        for play in read_plays(path, self.rate):
            tracks = play.tracks.resampled(self.step * play.rate)
            games[play.game].append(tracks)
            steps = tracks.frame.max(initial=0) + 1
            points += max(0, steps + 1 - length) / self.stride * length * len(tracks.frame) / steps
            if points > MOST_POINTS:
                raise DataError(
                    f"The windows of {path} would hold over {MOST_POINTS:,} positions. "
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
        folders = [folder for folder in (own_folder("nba"), cache_folder("nba")) if folder]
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
    """Give each game a part, by a hash of its id. Files that are named after parts keep them."""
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
    checked, tested = (
        max(1, round(share * len(order))) for share in (VALIDATION_SHARE, TEST_SHARE)
    )
    parts = ["test"] * tested + ["validation"] * checked + ["train"] * len(order)
    return dict(zip(order, parts, strict=False))


def _end_to_end(game: str, plays: list[Tracks], period: int) -> Tracks:
    """Join a game's plays, with a gap after each. Each starts on a multiple of `period`."""
    plays = sorted(plays, key=lambda play: play.name)
    spans = [(play.frame.max(initial=0) + 1) // period + 1 for play in plays]
    starts = period * offsets_of(np.array(spans))[:-1]
    return Tracks(
        game,
        np.concatenate([play.frame + start for play, start in zip(plays, starts, strict=True)]),
        np.concatenate([play.agent for play in plays]),
        np.concatenate([play.positions for play in plays], dtype=np.float32),
        np.concatenate([play.features for play in plays if play.features is not None]),
    )
