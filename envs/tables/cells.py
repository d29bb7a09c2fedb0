"""From a table's cells to numbers and labels. A faulty cell is named with its line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shiftlab.envs.errors import DataError
from shiftlab.envs.places import natural_key
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tables.table import Column, Table

Flags = NDArray[np.bool_]
HIDDEN = "?"
MISSING = ("", HIDDEN, "-", "nan", "na", "n/a", "#n/a", "null", "none")
LARGEST = 1e19
_WHOLE = r"^(-?\d+)[.,]0*$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"


@dataclass(frozen=True)
class Labels:
    """Rows that share a label share a code. Codes count up in the labels' natural order."""

    codes: Ints
    names: Column
    """As they were written."""


@dataclass(frozen=True)
class Cells:
    """Some rows of some columns."""

    table: Table
    columns: dict[int, Column]
    rows: Ints

    @classmethod
    def of(cls, table: Table, indices: Iterable[int]) -> Cells:
        columns = {}
        for index, column in table.columns(indices).items():
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            columns[index] = column
        return cls(table, columns, np.arange(len(column)))

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: Flags) -> Cells:
        if keep.all():
            return self
        columns = {index: column.filter(keep) for index, column in self.columns.items()}
        return Cells(self.table, columns, self.rows[keep])

    def place(self, row: int) -> str:
        return self.table.locate(int(self.rows[row]))

    def refuse(self, index: int, faulty: Flags, cause: str) -> None:
        """Raise for the first faulty cell of a column, if there is one."""
        if faulty.any():
            row = int(faulty.argmax())
            value = repr(self.columns[index][row].as_py())[:60]
            name = self.table.names[index]
            raise DataError(f"{self.table.name}, {self.place(row)}: {name} is {value}, {cause}")

    def is_text(self, index: int) -> bool:
        kind = self.columns[index].type
        return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))

    def is_among(self, index: int, values: Iterable[Any]) -> Flags:
        """Compare cells as text, in any letter case. 1.0 is 1."""
        wanted = {re.sub(_WHOLE, r"\1", str(value).strip().lower()) for value in values}
        codes, names = self._distinct(index)
        keys = pc.utf8_lower(_keys(names))
        return _numpy(pc.is_in(keys, pa.array(wanted, pa.string())))[codes]

    def is_empty(self, index: int) -> Flags:
        column = self.columns[index]
        if not self.is_text(index):
            return _numpy(column.is_null(nan_is_null=True))
        return _numpy(pc.equal(_trimmed(column), "").fill_null(True))

    def is_hidden(self, index: int) -> Flags:
        if not self.is_text(index):
            return np.zeros(len(self), bool)
        return _numpy(pc.equal(_trimmed(self.columns[index]), HIDDEN).fill_null(False))

    def numbers(self, index: int) -> Floats:
        """Return NaN where a value is missing."""
        try:
            values = _numpy(self.columns[index].cast(pa.float64(), safe=False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = self._written_numbers(index)
        self.refuse(index, np.abs(values) > LARGEST, "which is too large or not finite")
        return values

    def moments(self, index: int) -> Ints | None:
        """Return microseconds since 1970 in UTC, if the column holds dates with times."""
        column = self.columns[index]
        if self.is_text(index) and re.match(r"\s*\d{4}-\d\d-\d\d", column[0].as_py() or ""):
            import pandas as pd

            texts = _trimmed(column).to_pandas()
            column = pa.array(pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce"))
        if not pa.types.is_timestamp(column.type):
            return None
        self.refuse(index, _numpy(column.is_null()), "which is not a date with a time")
        exact = column.cast(pa.timestamp("us", column.type.tz), safe=False)
        return _numpy(exact.cast(pa.int64()))

    def labels(self, index: int) -> Labels:
        """Labels that differ only as 7 and 7.0 do, or by spaces around them, are one."""
        codes, names = self._distinct(index)
        keys = _keys(names)
        self.refuse(index, _numpy(pc.is_in(keys, pa.array(["", "nan"])))[codes], "but is needed")
        try:
            natural = keys.cast(pa.float64())
        except pa.ArrowInvalid:
            natural = pa.array([natural_key(key) for key in keys.to_pylist()])
        written = _trimmed(names) if self.is_text(index) else names
        table = pa.table({"natural": natural, "key": keys, "written": written})
        order = _numpy(pc.sort_indices(table, [(n, "ascending") for n in table.column_names]))
        keys = keys.take(order)
        new = np.append(True, _numpy(pc.not_equal(keys[1:], keys[:-1])))
        rank = np.empty(len(order), np.int64)
        rank[order] = np.cumsum(new) - 1
        return Labels(rank[codes], written.take(order[new]))

    def _distinct(self, index: int) -> tuple[Ints, Column]:
        try:
            coded = self.columns[index].dictionary_encode(null_encoding="encode")
            coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
            coded.dictionary.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise self._wrong_type(index) from None
        return _numpy(coded.indices), coded.dictionary

    def _wrong_type(self, index: int) -> DataError:
        name, kind = self.table.names[index], self.columns[index].type
        return DataError(f"{self.table.name}: the column {name} holds values of the type {kind}")

    def _written_numbers(self, index: int) -> Floats:
        """Read numbers as people and spreadsheets write them."""
        if not self.is_text(index):
            raise self._wrong_type(index)
        text = _trimmed(self.columns[index])
        with suppress(pa.ArrowInvalid):
            return _numpy(text.cast(pa.float64()))
        text = pc.replace_substring(pc.utf8_lower(text), "−", "-")
        text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
        commas = _matches(text, ",")
        if commas.any() and (mark := _thousands_mark(text)):
            grouped = _matches(text, rf"^[-+]?\d{{1,3}}([{mark}]\d{{3}})+([^{mark}\d]\d*)?$")
            text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
            text = text if mark == "," else pc.replace_substring(text, ",", ".")
        elif commas.any() and not _matches(text, ".").any():
            grouped = _matches(text, r"^[-+]?[1-9]\d{0,2},\d{3}$")
            always = commas.sum() == len(text) - text.null_count
            if (grouped == commas).all() and not (always and self.table.separator == ";"):
                cause = "where the comma may part thousands or decimals. Save it without commas"
                self.refuse(index, commas, cause)
            text = pc.replace_substring(text, ",", ".")
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        try:
            return _numpy(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            self.refuse(index, ~_matches(text.fill_null("0"), _NUMBER), "which is not a number")
            raise


def _numpy(column: Column) -> NDArray[Any]:
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return values


def _matches(text: Column, pattern: str) -> Flags:
    """A single character stands for itself."""
    match = pc.match_substring if len(pattern) == 1 else pc.match_substring_regex
    return _numpy(match(text, pattern).fill_null(False))


def _thousands_mark(text: Column) -> str | None:
    """Return the mark that some value leaves no doubt about, as in 1,234.5 or 1.234.567."""
    found = pc.extract_regex(text, r"\d(?P<mark>[,. \x{a0}\x{202f}'])\d{3}[,.]\d").drop_null()
    return str(found[0]["mark"].as_py()) if len(found) else None


def _trimmed(text: Column) -> Column:
    return pc.utf8_trim(text, ' \t\r\n"\N{NO-BREAK SPACE}')


def _keys(names: Column) -> Column:
    text = _trimmed(names.cast(pa.string())).fill_null("")
    return pc.replace_substring_regex(text, _WHOLE, r"\1")
