"""Convert a table's cells to numbers and labels. Errors name the line of the faulty cell."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shiftlab.core.errors import DataError
from shiftlab.core.text import FORMULA
from shiftlab.envs.readers.names import INTEGER
from shiftlab.envs.readers.options import natural_key
from shiftlab.envs.readers.table import Column, Table
from shiftlab.envs.scenes import Flags, Floats, Ints, offsets_of

HIDDEN = "?"
MISSING = ("", HIDDEN, "-", "nan", "na", "n/a", "#n/a", "null", "none", "<na>")
MAX_NUMBER = 1e19
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"


@dataclass(frozen=True)
class Labels:
    """A categorical column. Codes are assigned in the natural sort order of the labels."""

    codes: Ints
    names: Column
    """The label of each code, as written in the table."""


@dataclass(frozen=True)
class Cells:
    """A selection of a table's rows and columns. A column is addressed by its table index."""

    table: Table
    columns: dict[int, Column]
    rows: Ints
    _distinct: dict[int, tuple[Ints, Column]] = field(default_factory=dict)
    _keys: dict[int, Column] = field(default_factory=dict)
    _codes: dict[int, dict[str, list[int]]] = field(default_factory=dict)
    _groups: dict[int, tuple[Ints, Ints]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, indices: Iterable[int]) -> Self:
        columns = {}
        for index, column in table.columns(indices).items():
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            columns[index] = column
        return cls(table, columns, np.arange(len(column)))

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: Flags) -> Self:
        if keep.all():
            return self
        columns = {index: column.filter(keep) for index, column in self.columns.items()}
        return type(self)(self.table, columns, self.rows[keep])

    def take(self, rows: Ints) -> Self:
        for index, column in self.columns.items():  # combine the chunks once, not in every call
            if isinstance(column, pa.ChunkedArray) and column.nbytes < 2**30:
                self.columns[index] = column.combine_chunks()
        columns = {index: column.take(rows) for index, column in self.columns.items()}
        return type(self)(self.table, columns, self.rows[rows])

    def with_columns(self, indices: Iterable[int]) -> Self:
        """Return the same rows with these columns added."""
        if not (missing := [index for index in indices if index not in self.columns]):
            return self
        more = Cells.of(self.table, missing).take(self.rows)
        return type(self)(self.table, self.columns | more.columns, self.rows, self._distinct)

    def locate(self, row: int) -> str:
        return self.table.locate(int(self.rows[row]))

    def reject(self, index: int, faulty: Flags, cause: str) -> None:
        """Raise a `DataError` for the first faulty cell of a column, if there is one."""
        if faulty.any():
            row = int(faulty.argmax())
            value = repr(self.columns[index][row].as_py())[:60]
            name = self.table.names[index]
            raise DataError(f"{self.table.name}, {self.locate(row)}: {name} is {value}, {cause}")

    def is_text(self, index: int) -> bool:
        kind = self.columns[index].type
        return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))

    def isin(self, index: int, values: Iterable[Any]) -> Flags:
        """Return a mask of the cells with these values, as text in any case. 1.0 equals 1."""
        if not (found := self._codes_of(index, values)):
            return np.zeros(len(self), bool)
        return np.isin(self.distinct(index)[0], found)

    def rows_with(self, index: int, values: Iterable[Any]) -> Ints:
        """Return the indices of the rows that `isin` selects, faster when called repeatedly."""
        if index not in self._groups:
            codes = self.distinct(index)[0]
            self._groups[index] = np.argsort(codes, kind="stable"), offsets_of(np.bincount(codes))
        order, offsets = self._groups[index]
        found = (order[offsets[code] : offsets[code + 1]] for code in self._codes_of(index, values))
        return np.sort(np.concatenate([order[:0], *found]))

    def _codes_of(self, index: int, values: Iterable[Any]) -> list[int]:
        """Return the codes of these values."""
        if index not in self._codes:
            self._codes[index] = codes = dict[str, list[int]]()
            for code, key in enumerate(self._keys_of(index).to_pylist()):
                codes.setdefault(key.lower(), []).append(code)
        wanted = {INTEGER.sub(r"\1", str(value).strip().lower()) for value in values}
        return [code for key in wanted for code in self._codes[index].get(key, ())]

    def _keys_of(self, index: int) -> Column:
        """Return each distinct value as normalised text, for comparisons."""
        if index not in self._keys:
            text = _unescaped(trimmed(self.distinct(index)[1].cast(pa.string())).fill_null(""))
            self._keys[index] = pc.replace_substring_regex(text, INTEGER.pattern, r"\1")
        return self._keys[index]

    def is_empty(self, index: int) -> Flags:
        column = self.columns[index]
        if not self.is_text(index):
            return as_numpy(column.is_null(nan_is_null=True))
        return as_numpy(pc.equal(trimmed(column), "").fill_null(True))

    def is_hidden(self, index: int) -> Flags:
        if not self.is_text(index):
            return np.zeros(len(self), bool)
        return as_numpy(pc.equal(trimmed(self.columns[index]), HIDDEN).fill_null(False))

    def numbers(self, index: int) -> Floats:
        """Return a column as floats, with NaN where a value is missing or infinite."""
        try:
            values = as_numpy(self.columns[index].cast(pa.float64(), safe=False))
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            values = self._parse_numbers(index)
        if (large := np.abs(values) > MAX_NUMBER).any():
            self.reject(index, large & np.isfinite(values), "which is too large")
            return np.where(large, np.nan, values)
        return values

    def labels(self, index: int) -> Labels:
        """Return a column as labels. 7 equals 7.0, and surrounding spaces are ignored."""
        codes, names = self.distinct(index)
        keys = self._keys_of(index)
        self.reject(index, self.isin(index, ["", "nan"]), "but is needed")
        try:
            natural = keys.cast(pa.float64())
        except pa.ArrowInvalid:
            natural = pa.array([natural_key(key) for key in keys.to_pylist()])
        written = trimmed(names) if self.is_text(index) else names
        written = _unescaped(written) if self.table.separator else written
        table = pa.table({"natural": natural, "key": keys, "written": written})
        order = as_numpy(pc.sort_indices(table, [(n, "ascending") for n in table.column_names]))
        keys = keys.take(order)
        new = np.append(True, as_numpy(pc.not_equal(keys[1:], keys[:-1])))
        rank = np.empty(len(order), np.int64)
        rank[order] = np.cumsum(new) - 1
        return Labels(rank[codes], written.take(order[new]))

    def key(self, indices: Sequence[int]) -> Labels:
        """Label rows by several columns, as in `car/7`. With none, all rows get one label."""
        if not indices:
            return Labels(np.zeros(len(self), np.int64), pa.array([0]))
        first = self.labels(indices[0])
        if len(indices) == 1:
            return first
        rest = self.key(indices[1:])
        pairs, codes = np.unique(first.codes * len(rest.names) + rest.codes, return_inverse=True)
        halves = zip((first, rest), np.divmod(pairs, len(rest.names)), strict=True)
        texts = (half.names.cast(pa.string()).take(own) for half, own in halves)
        return Labels(codes, pc.binary_join_element_wise(*texts, "/"))

    def distinct(self, index: int) -> tuple[Ints, Column]:
        """Return each row's code, and the value of each code."""
        if index in self._distinct:
            return self._distinct[index]
        try:
            coded = self.columns[index].dictionary_encode(null_encoding="encode")
            coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
            coded.dictionary.cast(pa.string())
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            raise self._wrong_type(index) from None
        return self._distinct.setdefault(index, (as_numpy(coded.indices), coded.dictionary))

    def _wrong_type(self, index: int) -> DataError:
        name, kind = self.table.names[index], self.columns[index].type
        return DataError(f"{self.table.name}: the column {name} holds values of the type {kind}")

    def _parse_numbers(self, index: int) -> Floats:
        """Parse numbers with decimal commas, thousands separators, booleans or missing values."""
        if not self.is_text(index):
            raise self._wrong_type(index)
        text = trimmed(self.columns[index])
        with suppress(pa.ArrowInvalid):
            return as_numpy(text.cast(pa.float64()))
        text = pc.replace_substring(pc.utf8_lower(text), "−", "-")
        text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
        commas = _matches(text, ",")
        if commas.any() and (mark := _thousands_separator(text)):
            grouped = _matches(text, rf"^[-+]?\d{{1,3}}([{mark}]\d{{3}})+([^{mark}\d]\d*)?$")
            text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
            text = text if mark == "," else pc.replace_substring(text, ",", ".")
        elif commas.any() and not _matches(text, ".").any():
            grouped = _matches(text, r"^[-+]?[1-9]\d{0,2},\d{3}$")
            always = commas.sum() == len(text) - text.null_count
            if (grouped == commas).all() and not (always and self.table.separator == ";"):
                cause = "where the comma may part thousands or decimals. Save it without commas"
                self.reject(index, commas, cause)
            text = pc.replace_substring(text, ",", ".")
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        try:
            return as_numpy(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            self.reject(index, ~_matches(text.fill_null("0"), _NUMBER), "which is not a number")
            raise


def as_numpy(column: Column) -> NDArray[Any]:
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return values


def _matches(text: Column, pattern: str) -> Flags:
    """Return a mask of the cells that match a regular expression, or contain a single character."""
    match = pc.match_substring if len(pattern) == 1 else pc.match_substring_regex
    return as_numpy(match(text, pattern).fill_null(False))


def _thousands_separator(text: Column) -> str | None:
    """Return the thousands separator, if a value such as 1,234.5 or 1.234.567 shows it."""
    found = pc.extract_regex(text, r"\d(?P<mark>[,. \x{a0}\x{202f}'])\d{3}[,.]\d").drop_null()
    return str(found[0]["mark"].as_py()) if len(found) else None


def trimmed(text: Column) -> Column:
    return pc.utf8_trim(text, ' \t\r\n"\N{NO-BREAK SPACE}')


def _unescaped(text: Column) -> Column:
    """Remove the leading apostrophe that stops a spreadsheet from reading a formula."""
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1")
