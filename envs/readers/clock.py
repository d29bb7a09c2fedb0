"""Convert a table's frame numbers, times or dates to whole frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import Cells
from shiftlab.envs.readers.dates import read_dates
from shiftlab.envs.readers.names import normalized
from shiftlab.envs.readers.reading import HOW_TO_SET, Reading
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.table import Column
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tracks.tracks import Tracks
from shiftlab.envs.units import seconds_in

MICRO = 10**6
MAX_FRAME = 2**53
DAY = 86_400
DAY_NUMBERS = 25_569, 73_051
"""The day numbers that spreadsheets store for the years 1970 to 2100."""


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


def read_clock(cells: Cells, roles: Roles, options: Reading) -> tuple[Ints, Clock]:
    """Return each row's frame, and the clock that converts frames back."""
    if roles.frame is not None:
        frames = _required_numbers(cells, roles.frame)
        hint = f"not a whole number. If it is a time, set columns.time={roles.frame + 1}"
        cells.reject(roles.frame, frames != frames.round(), hint)
        cells.reject(roles.frame, np.abs(frames) > MAX_FRAME, f"too large, and so {hint}")
        return frames.astype(np.int64), Clock(rate=options.rate)
    assert roles.time is not None
    if dates := read_dates(cells, roles.time, options.dayfirst):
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
    if dates := read_dates(cells, index, dayfirst):
        return (dates[0] - dates[0].min()).astype(np.float64), 1 / MICRO
    times = cells.numbers(index)
    return times, _seconds_in_unit(cells, index, times)


def _required_numbers(cells: Cells, index: int) -> Floats:
    values = cells.numbers(index)
    cells.reject(index, np.isnan(values), "but is needed")
    return values


def _seconds_in_unit(cells: Cells, index: int, times: Floats) -> float | None:
    """Return the seconds in a time column's unit. If none is stated, fractions imply seconds."""
    name, unit = normalized(cells.table.names[index]), cells.table.unit_of(index)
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
    if "date" in normalized(cells.table.names[index]):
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
