"""Read a text table of sightings: frame, agent, x, y."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tracks import Tracks

COLUMNS = ("frame", "agent", "x", "y")
_CELL = re.compile(r"""[^\s,;|"']+""")
_NUMBER = re.compile(r"[-+]?\.?\d")


def read_tracks(path: Path) -> Tracks:
    """Read four numeric columns, in any row order. Titles, a header and empty rows are skipped."""
    table, lines = _read_numbers(path)
    for faulty, cause in (
        (~np.isfinite(table).all(axis=1), "a value is not a finite number"),
        (table[:, 0] != np.round(table[:, 0]), "the frame is not a whole number"),
    ):
        if faulty.any():
            raise DataError(f"{path}, line {lines[faulty.argmax()]}: {cause}")

    order = np.lexsort((table[:, 0], table[:, 1]))
    table, lines = table[order], lines[order]
    repeated = (table[1:, :2] == table[:-1, :2]).all(axis=1)
    conflicts = np.flatnonzero(repeated & (table[1:] != table[:-1]).any(axis=1))
    if len(conflicts):
        row = conflicts[0]
        raise DataError(
            f"{path}, lines {lines[row]} and {lines[row + 1]}: agent {table[row, 1]:g} "
            f"has two positions in frame {table[row, 0]:.0f}"
        )
    table = table[np.append(True, ~repeated)]
    _, agent = np.unique(table[:, 1], return_inverse=True)
    return Tracks(path.stem, table[:, 0].astype(np.int64), agent, table[:, 2:])


def _read_numbers(path: Path) -> tuple[Floats, Ints]:
    """Return the table [N, 4] and the line number [N] of each row."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: {error}") from error
    rows: list[list[float]] = []
    lines: list[int] = []
    for number, line in enumerate(text.split("\n"), start=1):
        cells = _CELL.findall(line)
        if not cells or not (rows or _NUMBER.match(cells[0])):
            continue
        try:
            frame, agent, x, y = map(float, cells)
        except ValueError:
            raise DataError(
                f"{path}, line {number}: expected four numbers with decimal points "
                f"({', '.join(COLUMNS)}), found {line.strip()[:60]!r}"
            ) from None
        rows.append([frame, agent, x, y])
        lines.append(number)
    if not rows:
        raise DataError(f"{path} has no rows of numbers ({', '.join(COLUMNS)})")
    return np.array(rows), np.array(lines)
