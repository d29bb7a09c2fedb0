"""Read the rate and the unit from the comments and titles above a table's rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.names import ALIASES, normalize
from shiftlab.envs.readers.options import HOW_TO_SET
from shiftlab.envs.readers.table import Table
from shiftlab.envs.units import position_unit, seconds_in

_NUMBER = r"(?<![\d.])(\d+(?:[.,]\d+)?(?:/[1-9]\d*)?)"
_SEP = r"(?:\s*[(\[][^)\]]*[)\]])?[\s\"':=,;|]*(?:is |of )?"
_FPS = r"fps|frames?[ _]?(?:per[ _]?|/ ?)s(?:ec(?:ond)?)?\b"
_FRAME_RATE = rf"\b(?:frame[ _-]?rate|{_FPS}){_SEP}{_NUMBER}", rf"{_NUMBER}\s*(?:{_FPS})"
_SAMPLE_RATE = (
    rf"\b(?:sampl(?:e|ing)[ _-]?(?:rate|freq\w*)|rate\b){_SEP}{_NUMBER}(?![\d.]|\s*[k%])",
    rf"{_NUMBER}\s*hz\b",
)
_INTERVAL = rf"\b(?:dt|time[ _-]?step|(?:frame|sampl\w+)[ _-]?interval){_SEP}{_NUMBER}\s*([^\W\d]+)"
_WORD = r"([^\W\d]+|°)"
_UNIT = rf"\bunits?[\s\"':=,;|(\[]+(?:are |is )?(?:in )?{_WORD}"
_IN_UNIT = rf"\b(?:positions?|coordinates?|y)\b[^,;.]*?\bin {_WORD}"


class Rate(NamedTuple):
    per_second: float
    of_samples: bool
    """Whether it counts samples, which may be several frames apart, rather than frames."""


def stated_rate(table: Table) -> Rate | None:
    found = [Rate(n, False) for n in _numbers(table.preamble, _FRAME_RATE)]
    found = found or [Rate(n, True) for n in _numbers(table.preamble, _SAMPLE_RATE)]
    for number, unit in () if found else _matches(table.preamble, _INTERVAL):
        if seconds := _value(number) * (seconds_in(unit) or 0):
            found.append(Rate(1 / seconds, True))
    if len(rates := dict.fromkeys(f"{rate.per_second:.4g}" for rate in found)) > 1:
        raise DataError(
            f"{table.name} names the rates {' and '.join(rates)} above its table. Say how many of "
            f"its frame numbers make a second by `rate`, {HOW_TO_SET} rate={next(iter(rates))}"
        )
    return found[0] if found else None


def stated_unit(table: Table) -> str | None:
    words = (word for pattern in (_UNIT, _IN_UNIT) for (word,) in _matches(table.preamble, pattern))
    units = list(dict.fromkeys(filter(None, map(position_unit, words))))
    if len(units) > 1:
        raise DataError(
            f"{table.name} names the units {' and '.join(units)} above its table. Say which its "
            f"positions have by `unit`, {HOW_TO_SET} unit={units[0]}"
        )
    return units[0] if units else None


def column_units(rows: Sequence[list[str]], names: Sequence[str], aligned: bool) -> list[str]:
    """Return each column's unit from the rows below a header. `aligned` rows keep empty cells."""
    for cells in (cells for cells in rows if 2 <= len(cells) <= len(names)):
        lengths = [cell for cell in cells if position_unit(cell)]
        times = [cell for cell in cells if seconds_in(cell)]
        if (lengths or times) and (aligned or len(cells) == len(names)):
            return cells
        if len(set(lengths)) == 1:
            time = "".join(times[:1])
            return [time if normalize(name) in ALIASES["time"] else lengths[0] for name in names]
    return []


def _matches(lines: Sequence[str], pattern: str) -> list[tuple[str, ...]]:
    return [found.groups() for line in lines for found in re.finditer(pattern, line[:500], re.I)]


def _numbers(lines: Sequence[str], patterns: Sequence[str]) -> list[float]:
    values = (_value(number) for pattern in patterns for (number,) in _matches(lines, pattern))
    return [value for value in values if 0 < value < 1e12]


def _value(text: str) -> float:
    above, _, below = text.replace(",", ".").partition("/")
    return float(above) / float(below or 1)
