"""Read a text table of sightings: frame, agent, x, y."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tracks import Tracks

COLUMNS = ("frame", "agent", "x", "y")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_tracks(path: Path) -> Tracks:
    """Read four numeric columns, in any row order. Titles and empty rows are skipped."""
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
    """Return the table [N, 4] in the order of `COLUMNS`, and the line number [N] of each row."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: {error}") from error
    rows: list[list[float]] = []
    lines: list[int] = []
    order = [0, 1, 2, 3]
    for number, line in enumerate(text.split("\n"), start=1):
        cells = _cells(line)
        if not cells:
            continue
        if not rows and _is_heading(cells):
            names = [cell.lower() for cell in cells]
            if sorted(names) == sorted(COLUMNS):
                order = [names.index(name) for name in COLUMNS]
            continue
        try:
            first, second, third, fourth = map(float, cells)
        except ValueError:
            raise DataError(
                f"{path}, line {number}: expected four numbers ({', '.join(COLUMNS)}), "
                f"found {line.strip()[:60]!r}"
            ) from None
        rows.append([first, second, third, fourth])
        lines.append(number)
    if not rows:
        raise DataError(f"{path} has no rows of numbers ({', '.join(COLUMNS)})")
    return np.array(rows)[:, order], np.array(lines)


def _is_heading(cells: list[str]) -> bool:
    """Tell a title or a header from a first row of data, also from one with a faulty value."""
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < max(2, len(cells) / 2)


def _cells(line: str) -> list[str]:
    """Split a row. Where another mark parts its cells, a comma is a decimal comma."""
    line = line.replace('"', "").strip(" \t,;|")
    cells = line.replace(";", " ").replace("|", " ").split()
    if len(cells) > 1 and not any(cell[0] == "," or cell[-1] == "," for cell in cells):
        return [cell.replace(",", ".") for cell in cells]
    return [cell.strip() for cell in line.split(",")] if line else []
