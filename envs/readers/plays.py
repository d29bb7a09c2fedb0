"""Read basketball plays: text tables, arrays and SportVU logs, loose or in a tar archive."""

import io
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.published import BALL_ID, read_sportvu, read_tracks
from shiftlab.envs.scenes import Ints
from shiftlab.envs.tracks.timeline import Tracks

MAX_FILE_BYTES = 2 * 2**30
TABLE_RATE, ARRAY_RATE, SPORTVU_RATE = 100.0, 6.25, 1000.0
"""Frames per second. SportVU's frames are its timestamps in milliseconds."""
TABLE_STEP = 12
"""The frame step of the published tables. With any other step, the rate is unknown."""
TABLES = (".txt", ".csv", ".tsv")
IS_BALL = "kind=ball"
SUFFIXES = (*TABLES, ".npy", ".json")


@dataclass(frozen=True)
class Play:
    """A continuous part of a game. Its one feature is 1 for the ball."""

    game: str
    tracks: Tracks
    rate: float
    """Frames per second."""


def read_plays(path: Path, rate: float | None = None) -> Iterator[Play]:
    """Yield the plays of a file, a folder or an archive. `rate` applies to tables and arrays."""
    timestamps: dict[str, Ints] = {}
    for name, content in _files(path):
        if name.suffix.lower() in TABLES:
            yield _table_play(content, name, rate)
        elif name.suffix.lower() == ".npy":
            yield from _array_plays(content, name, rate or ARRAY_RATE)
        else:
            play = _sportvu_play(content, name)
            known, frames = timestamps.get(play.game, play.tracks.frame[:0]), play.tracks.frame
            timestamps[play.game] = np.union1d(known, frames)
            yield replace(play, tracks=play.tracks.where(~np.isin(frames, known)))


def _files(path: Path) -> Iterator[tuple[PurePath, bytes]]:
    """Yield the name and contents of each file of plays. Archives are never unpacked to disk."""
    if path.is_dir():
        for file in sorted(path.rglob("*")):
            if file.is_file() and _is_wanted(file, file.stat().st_size):
                yield file, file.read_bytes()
    elif _is_wanted(path, path.stat().st_size):
        yield path, path.read_bytes()
    else:
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    name = path / member.name.lstrip("/")
                    if member.isfile() and _is_wanted(name, member.size):
                        content = archive.extractfile(member)
                        yield name, content.read() if content else b""
        except tarfile.TarError, EOFError, lzma.LZMAError, zlib.error:
            raise DataError(
                f"{path} is neither a whole tar archive nor a file of plays ({', '.join(SUFFIXES)})"
            ) from None


def _is_wanted(name: PurePath, size: int) -> bool:
    ignored = name.name.lower().startswith((".", "readme", "licen"))
    if ignored or name.suffix.lower() not in SUFFIXES:
        return False
    if size > MAX_FILE_BYTES:
        raise DataError(f"{name} has over {MAX_FILE_BYTES:,} bytes. Cut it into smaller files")
    return True


def _game_in(name: PurePath, otherwise: str | None = None) -> str:
    found = re.search(r"(?<!\d)\d{10}(?!\d)", name.name)
    if game := found[0] if found else otherwise:
        return game
    raise DataError(
        f"{name}: plays are split by game, so the file's name needs the game's ten-digit id, "
        "as in SAS_MIN_0021500431_4.txt"
    )


def _table_play(content: bytes, name: PurePath, rate: float | None) -> Play:
    game, tracks = _game_in(name), read_tracks(name, content, IS_BALL)
    if rate is None and np.ptp(tracks.frame) and (step := tracks.frame_step()) != TABLE_STEP:
        raise DataError(
            f"{name}: its frames are {step} apart, not {TABLE_STEP} as in the published plays. "
            "Set data.rate to how many frame numbers make a second"
        )
    return Play(game, tracks, rate or TABLE_RATE)


def _array_plays(content: bytes, name: PurePath, rate: float) -> Iterator[Play]:
    """Yield an array's plays, as one game. Agent 0 is the ball, and NaN is a missing position."""
    try:
        array = np.lib.format.read_array(io.BytesIO(content)).astype(float, casting="same_kind")
    except (ValueError, TypeError, MemoryError) as error:
        raise DataError(f"{name} is not an array of numbers: {error}") from None
    if array.ndim == 3 and array.size and array.shape[2] % 2 == 0:
        array = array[None] if array.shape[2] == 2 else array.reshape(*array.shape[:2], -1, 2)
    if array.ndim != 4 or array.shape[3] != 2:
        raise DataError(
            f"{name} has the shape {array.shape}. Expected [plays, frames, agents, 2], "
            "[plays, frames, 2 × agents] or [frames, agents, 2]"
        )
    frame, agent = np.indices(array.shape[1:3]).reshape(2, -1)
    ball = (agent == 0).astype(float)[:, None]
    for index, play in enumerate(array):
        tracks = Tracks(f"{name.stem} {index:09}", frame, agent, play.reshape(-1, 2), ball)
        seen = np.flatnonzero(np.isfinite(tracks.positions).all(1))
        yield Play(_game_in(name, name.stem.lower()), tracks.where(seen), rate)


def _sportvu_play(content: bytes, name: PurePath) -> Play:
    """Return a whole SportVU log as one play."""
    game, table = read_sportvu(content, name)
    time, agent = table[:, :2].T.astype(np.int64)
    ball = (agent == BALL_ID).astype(float)[:, None]
    return Play(game, Tracks(name.stem, time, agent, table[:, 2:], ball), SPORTVU_RATE)
