"""Read the files of published data sets: tables of tracks, their scales, and SportVU logs."""

import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Floats, Names
from shiftlab.envs.tracks.timeline import Tracks

BALL_ID = -1
"""The agent id of the ball in a SportVU log."""
SDD_KINDS = {
    "Pedestrian": "pedestrian",
    "Biker": "cyclist",
    "Skater": "skater",
    "Cart": "cart",
    "Car": "car",
    "Bus": "bus",
}


def read_tracks(name: PurePath, content: bytes | None = None, *features: str) -> Tracks:
    """Read a text table from the file `name`, or from `content` if that is given."""
    from shiftlab.envs.readers.options import ReadOptions
    from shiftlab.envs.readers.recording import read_recording
    from shiftlab.envs.readers.text import InputFile, text_table

    table = text_table(InputFile(str(name), Path(name) if content is None else content))
    table.guessed = False
    options = ReadOptions(columns={"scene": None}, untracked=())
    return replace(read_recording(table, options, features).tracks, name=name.stem)


def read_columns(path: Path, columns: str) -> Tracks:
    """Read a table with these columns, among them `agent`, `frame`, `x` and `y`."""
    table = _table(path, columns.split())
    return _tracks(path, table, np.column_stack([table["x"], table["y"]]))


def read_sdd(path: Path) -> tuple[Tracks, Names]:
    """Return the centres of the boxes that are not lost, in pixels, and each one's kind."""
    columns = "agent left top right bottom frame lost occluded generated label"
    table = _table(path, columns.split())
    table = table[table["lost"] == 0]
    labels, label = np.unique(table["label"], return_inverse=True)
    if unknown := set(labels.tolist()) - SDD_KINDS.keys():
        raise ValueError(f"it has the unknown label {min(unknown)}")
    corners = [table["left"] + table["right"], table["top"] + table["bottom"]]
    kinds = np.array([SDD_KINDS[each] for each in labels])[label]
    return _tracks(path, table, np.column_stack(corners) / 2), kinds


def read_ratio(path: Path) -> float:
    """Return the pixels per metre of a DUT clip."""
    return _scale(path.read_text(errors="replace"))


def read_estimated_scale(path: Path, place: str, video: str) -> float:
    """Return a video's metres per pixel from OpenTraj's `estimated_scales.yaml`."""
    import yaml

    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return _scale(yaml.load(path.read_bytes(), loader)[place][video]["scale"])
    except yaml.YAMLError, LookupError, TypeError:
        raise ValueError(f"it has no scale for {place}/{video}") from None


def read_measured_scale(path: Path, video: str) -> float:
    """Return a video's metres per pixel from `H_SDD.txt`: the last column of its row `A`."""
    header, *rows = (line.split("\t") for line in path.read_text(errors="replace").split("\n"))
    for row in rows:
        if len(row) == len(header) and row[0] == f"{video}.jpg" and row[3:4] == ["A"]:
            return _scale(row[-1])
    raise ValueError(f"it has no scale for {video}")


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


def _table(path: Path, columns: Sequence[str]) -> np.ndarray:
    """Parse a whole table into a record array. A CSV file has a header, and others have none."""
    content, header = path.read_bytes(), path.suffix == ".csv"
    if not (content.partition(b"\n")[2] if header else content).strip():
        raise ValueError("it has no rows")
    fields = [(name, "U12" if name in ("label", "agent") else "f8") for name in columns]
    options: dict[str, Any] = {"delimiter": ",", "skiprows": 1} if header else {}
    try:
        return np.loadtxt(io.BytesIO(content), fields, quotechar='"', ndmin=1, **options)
    except ValueError:
        raise ValueError(f"its rows should have the {len(columns)} published columns") from None


def _tracks(path: Path, table: np.ndarray, positions: Floats) -> Tracks:
    frame = table["frame"]
    if not len(frame) or not (np.abs(np.column_stack([positions, frame])) < 1e9).all():
        raise ValueError("it lacks positions or frames")
    agent = np.unique(table["agent"], return_inverse=True)[1]
    tracks = Tracks(path.stem, frame.astype(np.int64), agent, positions)
    if not tracks.gaps().all():
        raise ValueError("an agent occurs twice in a frame")
    return tracks


def _scale(text: str) -> float:
    with suppress(ValueError):
        if 1e-6 < (scale := float(text)) < 1e6:
            return scale
    raise ValueError(f"{text!r:.20} is not a valid scale")
