"""Read the files of published data sets: plain tables of tracks, and NBA SportVU logs."""

import json
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Floats
from shiftlab.envs.tracks.timeline import Tracks

BALL_ID = -1
"""The agent id of the ball in a SportVU log."""


def read_tracks(name: PurePath, content: bytes | None = None, *features: str) -> Tracks:
    """Read a text table from the file `name`, or from `content` if that is given."""
    from shiftlab.envs.readers.options import ReadOptions
    from shiftlab.envs.readers.recording import read_recording
    from shiftlab.envs.readers.text import InputFile, text_table

    table = text_table(InputFile(str(name), Path(name) if content is None else content))
    table.guessed = False
    options = ReadOptions(columns={"scene": None}, untracked=())
    return replace(read_recording(table, options, features).tracks, name=name.stem)


def read_sportvu(content: bytes, name: PurePath) -> tuple[str, Floats]:
    """Return a SportVU log's game id, and its rows of milliseconds, agent, x and y.

    A log's events overlap, so each timestamp is taken once.
    """
    try:
        log = json.loads(content)
        game = str(log["gameid"]).zfill(10)
        moments = {m[1]: m[5] for event in log["events"] for m in event["moments"] or ()}
        rows = [(time, *each[1:4]) for time, seen in moments.items() for each in seen]
        table = np.array(rows, dtype=float).reshape(len(rows), 4)
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
        raise DataError(
            f"{name} is not a SportVU log with a gameid, events and moments ({error!r:.100})"
        ) from None
    table = table[np.isfinite(table).all(1)]
    if not len(table):
        raise DataError(f"{name}: the game {game} has no tracked moments. Remove the file")
    return game, table
