"""Convert a table's frame numbers, times or dates to whole frames."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import Cells, as_numpy, trimmed
from shiftlab.envs.readers.names import normalize
from shiftlab.envs.readers.options import HOW_TO_SET, ReadOptions
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.table import Column
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tracks.timeline import Tracks
from shiftlab.envs.units import seconds_in

if TYPE_CHECKING:
    import pandas as pd

MICRO = 10**6
MAX_FRAME = 2**53
DAY = 86_400
DAY_NUMBERS = 25_569, 73_051
"""The day numbers that spreadsheets store for the years 1970 to 2100."""
_DATE = r"\s*(\d{1,4}([-/.])\d\d?\2\d{1,4}|.*[A-Za-z]{3}.*\d)"
_ISO = r"\s*\d{4}-\d\d-\d\d"
_PARTS = r"^(?P<day>.*?)(?:[ T,]+(?P<time>\d\d?:\d\d.*))?$"
_ZONE = r":\d\d(?:[.,]\d+)?(?: ?[AP]M)? ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class Clock:
    """The mapping between frames and the values in a table's frame or time column."""

    timed: bool = False
    """Whether the table has times, which may be uneven, rather than frame numbers."""
    origin: int = 0
    per_unit: int = 1
    """Frames per unit of the column."""
    dated: bool = False
    rate: float | None = None
    """Units of the column per second, if known."""
    zone: str | None = None

    def written(self, frames: Floats | Ints) -> NDArray[Any]:
        """Convert frames, which may be fractional, to values of the table's column."""
        whole = frames.round().astype(np.int64)
        if self.dated:
            return (self.origin + whole).astype("datetime64[us]")
        if self.per_unit > 1:
            return (float(self.origin * self.per_unit) + whole) / self.per_unit
        return self.origin + (whole if np.allclose(whole, frames, 0, 1e-6) else frames.round(6))

    def zoned(self, written: NDArray[Any]) -> NDArray[Any] | Column:
        """Attach the table's time zone to dates in UTC."""
        return pa.array(written, pa.timestamp("us", self.zone)) if self.zone else written


def read_clock(cells: Cells, roles: Roles, options: ReadOptions) -> tuple[Ints, Clock]:
    """Return each row's frame, and the clock that converts frames back."""
    if roles.frame is not None:
        frames = _required_numbers(cells, roles.frame)
        hint = f"not a whole number. If it is a time, set columns.time={roles.frame + 1}"
        cells.reject(roles.frame, frames != frames.round(), hint)
        cells.reject(roles.frame, np.abs(frames) > MAX_FRAME, f"too large, and so {hint}")
        return frames.astype(np.int64), Clock(rate=options.rate)
    assert roles.time is not None
    if dates := _read_dates(cells, roles.time, options.dayfirst):
        origin = int(dates[0].min())
        return dates[0] - origin, Clock(True, origin, MICRO, True, 1.0, dates[1])
    times = _required_numbers(cells, roles.time)
    seconds = 1 / options.rate if options.rate else _seconds_in_unit(cells, roles.time, times)
    origin, whole = int(times.min()), (times == times.round()).all()
    per_unit = 1 if whole else MICRO * round(min(max(seconds or 1, 1), DAY))
    frames = _rounded((times - origin) * per_unit, times, per_unit)
    cells.reject(roles.time, frames > MAX_FRAME, "too long after the earliest time")
    rate = options.rate or (seconds and 1 / seconds)
    return frames.astype(np.int64), Clock(True, origin, per_unit, rate=rate)


def rate_from_times(
    cells: Cells, time: int, rows: Ints, tracks: Tracks, dayfirst: bool | None
) -> float | None:
    """Return frames per second, from a time column next to the frames. `rows` maps the tracks."""
    try:
        return _rate_of(*_times(cells, time, None), rows, tracks)
    except DataError as error:
        ambiguous = error
    orders = (True, False) if dayfirst is None else (dayfirst,)
    try:
        rates = {_rate_of(*_times(cells, time, order), rows, tracks) for order in orders}
    except DataError:
        if seconds_in(cells.table.unit_of(time)):
            raise
        return None  # the column is something else, such as a game clock
    if len(rates) > 1:  # the order of day and month matters only for tracks that pass midnight
        raise ambiguous
    return rates.pop()


def _rate_of(times: Floats, seconds: float | None, rows: Ints, tracks: Tracks) -> float | None:
    first, last = _ends(tracks.agent)
    frame = tracks.frame
    if np.isnan(times[rows[first]] + times[rows[last]]).any():
        known = ~np.isnan(times[rows])
        rows, frame, (first, last) = rows[known], frame[known], _ends(tracks.agent[known])
    spans = times[rows[last]] - times[rows[first]]
    if not (seconds and (passes := spans > 0).any()):
        return None
    return float(np.median((frame[last] - frame[first])[passes] / spans[passes]) / seconds)


def _rounded(frames: Floats, times: Floats, per_unit: int) -> Floats:
    """Round frames. Minutes, hours or days with few decimals snap to seconds or milliseconds."""
    if per_unit <= MICRO:
        return frames.round()
    some = times[:1000]
    decimals = next((n for n in range(1, 12) if (some == some.round(n)).all()), 12)
    error = per_unit / 10**decimals / 2 + 1
    for digits in (-6, -3):
        if error < 10**-digits / 2 and np.abs(frames - frames.round(digits)).max() <= error:
            return frames.round(digits)
    return frames.round()


def _ends(agent: Ints) -> tuple[Ints, Ints]:
    return np.flatnonzero(np.diff(agent, prepend=-1)), np.flatnonzero(np.diff(agent, append=-1))


def _times(cells: Cells, index: int, dayfirst: bool | None) -> tuple[Floats, float | None]:
    """Return times from an arbitrary origin, and the seconds in their unit."""
    if dates := _read_dates(cells, index, dayfirst):
        return (dates[0] - dates[0].min()).astype(np.float64), 1 / MICRO
    times = cells.numbers(index)
    return times, _seconds_in_unit(cells, index, times)


def _required_numbers(cells: Cells, index: int) -> Floats:
    values = cells.numbers(index)
    cells.reject(index, np.isnan(values), "but is needed")
    return values


def _seconds_in_unit(cells: Cells, index: int, times: Floats) -> float | None:
    """Return the seconds in a time column's unit. If none is stated, fractions imply seconds."""
    name, unit = normalize(cells.table.names[index]), cells.table.unit_of(index)
    if name == "ts" and times[0] > 1e11:  # "timestamp", not "t in s"
        return None
    if stated := seconds_in(unit or name * name.endswith(("seconds", "minutes", "hours"))):
        return stated
    known = times[~np.isnan(times)]
    if not (known != known.round()).any():
        return None
    return DAY if _are_day_numbers(cells, index, known) else 1.0


def _are_day_numbers(cells: Cells, index: int, times: Floats) -> bool:
    """Return whether times are a spreadsheet's day numbers, whose steps are tiny as seconds."""
    if not DAY_NUMBERS[0] <= times.min() <= times.max() <= DAY_NUMBERS[1]:
        return False
    if "date" in normalize(cells.table.names[index]):
        return True
    if not len(steps := np.diff(np.unique(times[:100_000]))):
        return False
    step = float(np.median(steps))
    if step < 0.0016 and abs(step - 0.001) > 1e-6:
        return True
    if np.isclose(step * 1440, [3, 5, 10, 15, 20, 30, 60], 2e-3).any():
        raise DataError(
            f"{cells.table.name}: {cells.table.names[index]} may count seconds, or days as a "
            f"spreadsheet does. Say which by `rate`, {HOW_TO_SET} rate=1 for seconds or "
            f"rate={1 / DAY:.6e} for days"
        )
    return False


def _read_dates(cells: Cells, index: int, dayfirst: bool | None) -> tuple[Ints, str | None] | None:
    """Return microseconds since 1970 in UTC and the time zone, if the column holds dates."""
    column, zone = cells.columns[index], None
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(column.type):
        zone = column.type.tz
    elif cells.is_text(index) and re.match(_DATE, column[0].as_py() or ""):
        codes, texts = cells.distinct(index)
        texts = trimmed(texts).fill_null("")
        dates = _parsed(_with_iso_days(cells, index, texts, dayfirst))
        zones = pc.struct_field(pc.extract_regex(texts, _ZONE), "zone")
        if zones.null_count < len(zones) and dates.notna().all():
            unzoned = as_numpy(zones.is_null())[codes]
            cells.reject(index, unzoned, "with no time zone, unlike others")
            zone = _zone(zones[int(dates.argmax())].as_py())
        column = pa.array(dates).take(codes)
    else:
        return None
    cells.reject(index, as_numpy(column.is_null()), "which is not a date with a time")
    exact = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return as_numpy(exact.cast(pa.int64())), zone


def _with_iso_days(cells: Cells, index: int, texts: Column, dayfirst: bool | None) -> Column:
    """Rewrite dates as 2020-02-01, assuming one order of day and month for the whole column."""
    import pandas as pd

    if re.match(_ISO, texts[0].as_py()):
        return texts
    day, time = pc.extract_regex(texts, _PARTS).flatten()
    days = pd.Series((day := day.dictionary_encode()).dictionary.to_pylist(), dtype=object)
    fields = days.str.extract(r"^(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})$")
    first, second = fields[0].astype(float), fields[2].astype(float)
    if dayfirst is None:
        dayfirst = bool((first > 12).any() or ((fields[1] == ".").any() and second.max() <= 12))
        if not dayfirst and second.max() <= 12:
            unclear = (first != second).to_numpy()[as_numpy(day.indices)][cells.distinct(index)[0]]
            hint = f"Say which by `dayfirst`, {HOW_TO_SET} dayfirst=true"
            cells.reject(index, unclear, f"where the day or the month may come first. {hint}")
    month, number = (fields[2], fields[0]) if dayfirst else (fields[0], fields[2])
    year = fields[3].where(fields[3].str.len() == 4, "20" + fields[3].fillna(""))
    numeric = year + "-" + month.str.zfill(2) + "-" + number.str.zfill(2)
    worded = pd.to_datetime(days.where(first.isna()), format="mixed", errors="coerce")
    iso = numeric.where(first.notna(), worded.dt.strftime("%Y-%m-%d")).fillna("?")
    iso_days = pa.array(list(iso), time.type).take(day.indices)
    joined = pc.binary_join_element_wise(iso_days, time, pa.scalar(" ", time.type))
    return trimmed(joined).fill_null("")


def _parsed(texts: Column) -> pd.Series[pd.Timestamp]:
    """Parse dates. Only those that are not ISO 8601, such as 1:30 PM, use the slow parser."""
    import pandas as pd

    written = pd.Series(pc.replace_substring_regex(texts, r"(:\d\d),", r"\1.").to_pandas())
    dates = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    others = dates.isna() & written.str.match(r"\d{4}-(0\d|1[0-2])-\d\d.*(?i:[ap]m|utc|gmt)")
    if others.any():
        slow = pd.to_datetime(written[others], format="mixed", utc=True, errors="coerce")
        dates[others] = slow.dt.as_unit("us")
    return dates


def _zone(written: str) -> str:
    digits = written[1:].replace(":", "").ljust(4, "0")
    return f"{written[0]}{digits[:2]}:{digits[2:]}" if written[0] in "+-" else "UTC"
