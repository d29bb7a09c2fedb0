"""Read a text table of sightings: frame, agent, x, y, and where asked for, the agent's kind."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tracks import Tracks

COLUMNS = ("frame", "agent", "x", "y")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_tracks(path: Path) -> Tracks:
    """Read four numeric columns, in any row order. Titles and empty rows are skipped."""
    return parse_tracks(path.read_bytes(), path)


def parse_tracks(content: bytes, path: PurePath, mark: str | None = None) -> Tracks:
    """As `read_tracks`. With `mark`, a fifth column names kinds, and that kind is marked."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: {error}") from error
    table, kinds, lines = _read_rows(text.rstrip().splitlines(), path, mark is not None)
    for faulty, cause in (
        (~np.isfinite(table).all(axis=1), "a value is not a finite number"),
        (table[:, 0] != np.round(table[:, 0]), "the frame is not a whole number"),
    ):
        if faulty.any():
            raise DataError(f"{path}, line {lines[faulty.argmax()]}: {cause}")

    order = np.lexsort((table[:, 0], table[:, 1]))
    table, kinds, lines = table[order], kinds[order], lines[order]
    repeated = (table[1:, :2] == table[:-1, :2]).all(axis=1)
    conflicts = np.flatnonzero(repeated & (table[1:] != table[:-1]).any(axis=1))
    if len(conflicts):
        row = conflicts[0]
        raise DataError(
            f"{path}, lines {lines[row]} and {lines[row + 1]}: agent {table[row, 1]:g} "
            f"has two positions in frame {table[row, 0]:.0f}"
        )
    agent = np.append(0, np.cumsum(np.diff(table[:, 1]) != 0))
    marked = None
    if mark is not None:
        names = kinds[np.searchsorted(agent, np.arange(agent[-1] + 1))]
        marked = (np.strings.lower(names) == mark)[agent]
    tracks = Tracks(path.stem, table[:, 0].astype(np.int64), agent, table[:, 2:], marked)
    return tracks.where(np.append(True, ~repeated))


def _read_rows(
    text: list[str], path: PurePath, with_kind: bool
) -> tuple[Floats, NDArray[np.str_], Ints]:
    """Return the table [N, 4] in the order of `COLUMNS`, and each row's kind and line number."""
    columns = (*COLUMNS, "kind") if with_kind else COLUMNS
    if text and not any(mark in text[0] for mark in '",;|'):
        with suppress(ValueError):  # numpy reads a plain table ten times as fast as the loop below
            fields = [("numbers", float, (4,)), ("kind", "U16", (int(with_kind),))]
            plain = np.loadtxt(text, fields, comments=None, ndmin=1)
            if len(plain) == len(text):
                kinds = plain["kind"][:, 0] if with_kind else np.full(len(text), "")
                return plain["numbers"], kinds, np.arange(len(text)) + 1

    rows: list[list[float]] = []
    names: list[str] = []
    lines: list[int] = []
    header: list[str] = []
    order = list(range(len(columns)))
    expected = f"four numbers{' and a kind' * with_kind} ({', '.join(columns)})"
    for number, line in enumerate(text, start=1):
        cells = _cells(line)
        if not cells:
            continue
        if not rows and not header and _is_heading(cells):
            heading = [cell.lower() for cell in cells]
            if all(heading.count(name) == 1 for name in columns):
                header, order = heading, [heading.index(name) for name in columns]
            continue
        try:
            ordered = [cells[index] for index in order if len(cells) == len(header or columns)]
            rows.append([float(ordered[index]) for index in range(4)])
        except (ValueError, IndexError):
            raise DataError(
                f"{path}, line {number}: expected {expected}, found {line.strip()[:60]!r}"
            ) from None
        names.append(ordered[4][:16] if with_kind else "")
        lines.append(number)
    if not rows:
        raise DataError(f"{path} has no rows of numbers ({', '.join(columns)})")
    return np.array(rows), np.array(names), np.array(lines)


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
