"""Read text tables: detect the first row, the separator and the column names."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import mode
from typing import Any, BinaryIO, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.names import known_names
from shiftlab.envs.readers.preamble import column_units
from shiftlab.envs.readers.table import Column, Table
from shiftlab.envs.readers.wide import wide_header

HEAD_LINES = 200
"""The first row of numbers must be within this many lines."""
MAX_LINE_LENGTH = 100_000
CHUNK_BYTES = 2**23
SPACES = " "
"""As a separator: any run of spaces and tabs."""
SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", SPACES: "spaces"}
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_BARE_NUMBER = re.compile(r"(?<![^\W\d])(?<![\d_])\d[\d.,]*")
_WORD = re.compile(r"[^\W\d_]\w*")
_RATE_AND_UNIT = {"Stanford Drone": (30.0, "px"), "obsmat": (None, "m")}
"""What the published layouts imply."""
_FILLER = ' \t\r\n,;|"`'


@dataclass(frozen=True)
class InputFile:
    """A file on disk or in memory."""

    name: str
    content: Path | bytes

    def binary(self) -> BinaryIO:
        content = self.content
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

    @contextmanager
    def lines(self) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(self.binary(), encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise DataError(
                f"{self.name} is not UTF-8 text ({error.reason}). Save it as CSV in UTF-8"
            ) from None


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    """Empty if there is none."""
    start: int
    """Lines before the first row."""
    header_at: int | None = None


def text_table(text: InputFile, expected: Collection[str] = ()) -> Table:
    """Open a text table. `expected` column names help to find the header below any titles."""
    with text.lines() as file:
        head = list(islice(iter(partial(file.readline, MAX_LINE_LENGTH), ""), HEAD_LINES))
    if MAX_LINE_LENGTH in map(len, head):
        raise DataError(f"{text.name} has a line of over {MAX_LINE_LENGTH:,} characters")
    if not (layout := _layout_from_header(head, expected) or _layout_from_numbers(head)):
        raise DataError(f"{text.name} has no rows of numbers (frame, agent, x, y)")
    separator, names, start, header_at = layout
    kind = "table"
    if not names:
        rows = [cells for line in head[start:][:5] if (cells := _cells(line, separator))]
        width = mode(map(len, rows))
        names, kind = _names_by_position([cells for cells in rows if len(cells) == width])
    body = _Body(text, separator, start, len(names))
    table = Table(text.name, f"{kind} with {SEPARATORS[separator]}", names, body.fetch, body.locate)
    table.separator, table.guessed = separator, not layout.header and kind == "table"
    table.rate, table.unit = _RATE_AND_UNIT.get(kind, (None, None))
    table.preamble = [line for number, line in enumerate(head[:start]) if number != header_at]
    if header_at is not None:
        below = [_names(line, separator) for line in head[header_at + 1 : start]]
        table.units = column_units(below, names, aligned=separator != SPACES)
    return table


def _layout_from_header(head: list[str], expected: Collection[str]) -> _Layout | None:
    """Find a header of known names. It may follow two numeric lines, such as export details."""
    numeric, described = 0, None
    for number, line in enumerate(head):
        if (
            len(_BARE_NUMBER.findall(line)) >= 3
            and line[:1] != "#"
            and (numeric := numeric + 1) > 2
        ):
            break
        for separator in SEPARATORS if len(_WORD.findall(line)) >= 3 else ():
            own = _names(line, separator)
            above = _names(head[number - 1], separator) if number else []
            width = "".join(head[number + 1 :][:1]).count(separator) + 1
            names = wide_header(own, above, width)
            aligned = separator == "\t" and "\t\t" in line.strip() and names == own
            if len(names) >= 4 and known_names(names, expected) >= 3 and not aligned:
                below = enumerate(head[number + 1 :], number + 1)
                rows = ((n, row) for n, row in below if _is_row(row, separator, len(names)))
                start, row = next(rows, (0, ""))
                if row and (separator != "\t" or separator in row):  # tabs and spaces may be mixed
                    found = _Layout(separator, names, start, number)
                    # A comment may describe the columns in prose, above the header itself.
                    if not line.startswith("#") or len(_cells(row, separator)) == len(names):
                        return found
                    described = described or found
    return described


def _layout_from_numbers(head: list[str]) -> _Layout | None:
    """Find the first numeric row. The line above is a header if it has as many cells."""
    for (number, line), separator in product(enumerate(head), SEPARATORS):
        if separator != SPACES and separator not in line:
            continue
        cells = _cells(line, separator)
        if len(cells) >= 3 and _numbers(cells) >= 2:
            filled = [n for n in range(number) if head[n].strip(_FILLER)][-2:]
            headers = [(known_names(own := _names(head[n], separator)), n, own) for n in filled]
            known, at, names = max(
                (h for h in headers if len(h[2]) == len(cells) and (h[0] or h[1] == filled[-1])),
                default=(0, 0, []),
            )
            if names and (separator != SPACES or known):
                return _Layout(separator, names, number, at)
            if _numbers(cells) >= len(cells) / 2:
                return _Layout(SPACES if separator == "\t" else separator, [], number)
    return None


def _is_row(line: str, separator: str, width: int) -> bool:
    """Return whether a line holds data. A row of units or a ruled line has no bare number."""
    numbers = _numbers(re.split(r'[\s,;|"]+', line))
    if line.startswith("#"):  # a comment, or an id that starts with #
        return numbers >= 3 and len(_cells(line, separator)) == width
    return numbers > 0


def _is_filler(line: str) -> bool:
    """Return whether a line is empty or a comment."""
    return line.strip(_FILLER)[:1] in ("", "#")


def _cells(line: str, separator: str) -> list[str]:
    """Split a line, and drop the empty cells at its end."""
    if separator == SPACES:
        return [cell.strip('"') for cell in line.split()]
    cells = [cell.strip() for cell in next(_reader([line], separator), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _names(line: str, separator: str) -> list[str]:
    line = line.lstrip("#%")
    if separator == SPACES:  # a unit stays with its name
        line = re.sub(r"(?<=\w) +(?=[(\[/])|(?<=/) +", "", line)
    return _cells(line, separator)


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _names_by_position(rows: list[list[str]]) -> tuple[list[str], str]:
    """Name the columns of a table without a header, if it has a published layout."""
    first = rows[0]
    labelled = _numbers(first[-1:]) == 0
    if len(first) == 4 or (len(first) == 5 and labelled):
        return ["frame", "agent", "x", "y", "kind"][: len(first)], "table"
    if len(first) == 8 and all(re.fullmatch(r"-?0[.,]?0*(e.0+)?", first[i], re.I) for i in (3, 6)):
        return ["frame", "agent", "x", "z", "y", "vx", "vz", "vy"], "obsmat"
    if len(first) == 10 and labelled:
        names = "agent xmin ymin xmax ymax frame lost occluded generated label"
        return names.split(), "Stanford Drone"
    if len(first) in (9, 10) and sum(map(_is_mot, rows)) > len(rows) / 2:
        last = "class visibility" if len(first) == 9 else "8 9 10"
        return f"frame id bb_left bb_top bb_width bb_height conf {last}".split(), "MOTChallenge"
    return [str(number + 1) for number in range(len(first))], "table without a header"


def _is_mot(cells: list[str]) -> bool:
    """Return whether a row is MOTChallenge's: frame, id, box, score, ..., -1 or a visibility."""
    values = (float(cell.replace(",", ".").replace("−", "-")) for cell in cells)
    try:
        frame, agent, _, _, width, height, score, *_, last = values
    except ValueError:
        return False
    flagged = score in (0, 1) and 0 <= last <= 1
    return frame % 1 == agent % 1 == 0 and min(width, height) > 0 and (last == -1 or flagged)


@dataclass(frozen=True)
class _Body:
    """The rows of a text table. `_rows` is the reference parser, and Arrow the 10× faster one."""

    text: InputFile
    separator: str
    start: int
    """Lines before the first row."""
    width: int

    def fetch(self, indices: list[int]) -> list[Column]:
        if self.separator == SPACES:
            with suppress(pa.ArrowInvalid):
                return self._split(indices)
        else:
            for tolerant in (False, True):
                with suppress(pa.ArrowInvalid):
                    return self._parse(indices, tolerant)
        chunks: list[list[Column]] = [[] for _ in indices]
        rows = self._rows()
        while block := [cells for _, cells in islice(rows, 100_000)]:
            for column, index in zip(chunks, indices, strict=True):
                column.append(pa.array([cells[index] for cells in block], pa.string()))
        return [pa.chunked_array(column, pa.string()) for column in chunks]

    def locate(self, row: int) -> str:
        return f"line {next(islice(self._rows(), row, None))[0]}"

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with its line number. A full row of empty cells is a row too."""
        with self.text.lines() as file:
            lines = islice(file, self.start, None)
            reader = _reader(lines, self.separator)
            rows = ((self.start + reader.line_num, cells) for cells in reader)
            if self.separator == SPACES:
                rows = ((n, _cells(line, SPACES)) for n, line in enumerate(lines, self.start + 1))
            try:
                for number, cells in rows:
                    if len(cells) >= self.width and not "".join(cells[self.width :]).strip():
                        yield number, cells
                    elif not _is_filler("".join(cells)):
                        raise DataError(
                            f"{self.text.name}, line {number}: expected {self.width} cells, "
                            f"found {len(cells)}: {self.separator.join(cells)[:60]!r}"
                        )
            except csv.Error as error:
                number = self.start + reader.line_num
                raise DataError(f"{self.text.name}, line {number}: {error}") from None

    def _parse(self, indices: list[int], tolerant: bool) -> list[Column]:
        """Parse with Arrow. If `tolerant`, skip comments, which needs Python and so one thread."""

        def judge(row: Any) -> str:
            return "skip" if row.actual_columns < self.width and _is_filler(row.text) else "error"

        with self.text.lines() as lines:
            first = next(_reader(islice(lines, self.start, None), self.separator))
        if len(first) < self.width:
            raise pa.ArrowInvalid
        names = [str(index) for index in range(len(first))]
        wanted = [names[index] for index in indices]
        extra = names[self.width :]
        with self.text.binary() as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    skip_rows=self.start, column_names=names, use_threads=not tolerant
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    invalid_row_handler=judge if tolerant else None,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=wanted + extra, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        if any(pc.any(pc.not_equal(table[name], "")).as_py() for name in extra):
            raise pa.ArrowInvalid
        return [table[name] for name in wanted]

    def _split(self, indices: list[int]) -> list[Column]:
        chunks: list[list[Column]] = [[] for _ in indices]
        with self.text.lines() as file:
            for _ in range(self.start):
                file.readline()
            while block := file.readlines(CHUNK_BYTES):
                lines = pc.ascii_trim_whitespace(pa.array(block, pa.string()))
                rows = pc.ascii_split_whitespace(lines.filter(pc.not_equal(lines, "")))
                offsets = rows.offsets.to_numpy()
                whole = np.diff(offsets) == self.width
                if not all(_is_filler("".join(row)) for row in rows.filter(~whole).to_pylist()):
                    raise pa.ArrowInvalid
                for column, index in zip(chunks, indices, strict=True):
                    column.append(rows.values.take(offsets[:-1][whole] + index))
        return [pa.chunked_array(column, pa.string()) for column in chunks]
