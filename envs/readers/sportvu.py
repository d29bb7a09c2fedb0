"""Raw logs of the NBA's SportVU cameras."""

from __future__ import annotations

import json
from pathlib import PurePath

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Floats

BALL_ID = -1


def read_log(content: bytes, name: PurePath) -> tuple[str, Floats]:
    """Return the game's id, and rows of milliseconds, agent, x and y.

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
