"""When a table's rows were seen, as whole frames, whether it counts frames or tells the time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.cells import Cells
from shiftlab.envs.readers.dates import read_dates
from shiftlab.envs.readers.names import plain
from shiftlab.envs.readers.reading import HOW_TO_SET, Reading
from shiftlab.envs.readers.roles import Roles
from shiftlab.envs.readers.table import Column
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tracks.tracks import Tracks
from shiftlab.envs.units import seconds_in

MICRO = 10**6
LATEST = 2**53
DAY = 86_400
DAY_NUMBERS = 25_569, 73_051
"""What spreadsheets store for the years 1970 to 2100."""


@dataclass(frozen=True)
class Clock:
    """How frames stand to what the table has written."""

    timed: bool = False
    """Whether it tells the time, which may be uneven."""
    origin: int = 0
    per_unit: int = 1
    """Frames in one of its own units."""
    dated: bool = False
    rate: float | None = None
    """Its own units in a second, if it says so."""
    zone: str | None = None

    def written(self, frames: Floats | Ints) -> NDArray[Any]:
        """Return frames, which may lie between whole ones, in the table's own terms."""
        whole = frames.round().astype(np.int64)
        if self.dated:
            return (self.origin + whole).astype("datetime64[us]")
        if self.per_unit > 1:
            return (float(self.origin * self.per_unit) + whole) / self.per_unit
        return self.origin + (whole if np.allclose(whole, frames, 0, 1e-6) else frames.round(6))

    def zoned(self, written: NDArray[Any]) -> NDArray[Any] | Column:
        """Give dates, which are in UTC, the table's time zone."""
        return pa.array(written, pa.timestamp("us", self.zone)) if self.zone else written


def read_clock(cells: Cells, roles: Roles, reading: Reading) -> tuple[Ints, Clock]:
    """Return each row's frame."""
    if roles.frame is not None:
        frames = _complete(cells, roles.frame)
        hint = f"not a whole number. If it is a time, set columns.time={roles.frame + 1}"
        cells.refuse(roles.frame, frames != frames.round(), hint)
        cells.refuse(roles.frame, np.abs(frames) > LATEST, f"too large, and so {hint}")
        return frames.astype(np.int64), Clock(rate=reading.rate)
    assert roles.time is not None
    if dates := read_dates(cells, roles.time, reading.dayfirst):
        origin = int(dates[0].min())
        return dates[0] - origin, Clock(True, origin, MICRO, True, 1.0, dates[1])
    times = _complete(cells, roles.time)
    seconds = 1 / reading.rate if reading.rate else _seconds_in_unit(cells, roles.time, times)
    origin, whole = int(times.min()), (times == times.round()).all()
    per_unit = 1 if whole else MICRO * round(min(max(seconds or 1, 1), DAY))
    frames = (times - origin) * per_unit
    frames = (
        _without_rounding_errors(frames, times, per_unit) if per_unit > MICRO else frames.round()
    )
    cells.refuse(roles.time, frames > LATEST, "too long after the earliest time")
    rate = reading.rate or (seconds and 1 / seconds)
    return frames.astype(np.int64), Clock(True, origin, per_unit, rate=rate)


def rate_beside(
    cells: Cells, time: int, rows: Ints, tracks: Tracks, dayfirst: bool | None
) -> float | None:
    """Return frames in a second, from a column of times at the `rows` of sorted tracks."""
    try:
        return _rate_of(*_times(cells, time, None), rows, tracks)
    except DataError as error:
        doubt = error
    orders = (True, False) if dayfirst is None else (dayfirst,)
    try:
        rates = {_rate_of(*_times(cells, time, order), rows, tracks) for order in orders}
    except DataError:
        if seconds_in(cells.table.unit_of(time)):
            raise
        return None  # it is something else, such as a game clock, and the frames will do
    if len(rates) > 1:  # the order of day and month matters only for tracks that pass midnight
        raise doubt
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


def _without_rounding_errors(frames: Floats, times: Floats, per_unit: int) -> Floats:
    """Minutes, hours and days with a few decimals often stand for whole seconds."""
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
    """Return times of which only differences count, and the seconds in their unit."""
    if dates := read_dates(cells, index, dayfirst):
        return (dates[0] - dates[0].min()).astype(np.float64), 1 / MICRO
    times = cells.numbers(index)
    return times, _seconds_in_unit(cells, index, times)


def _complete(cells: Cells, index: int) -> Floats:
    values = cells.numbers(index)
    cells.refuse(index, np.isnan(values), "but is needed")
    return values


def _seconds_in_unit(cells: Cells, index: int, times: Floats) -> float | None:
    """Without a stated unit, a column with fractions has seconds. Others may count frames."""
    name, unit = plain(cells.table.names[index]), cells.table.unit_of(index)
    if name == "ts" and times[0] > 1e11:  # a timestamp, rather than t in s
        return None
    if stated := seconds_in(unit or name * name.endswith(("seconds", "minutes", "hours"))):
        return stated
    known = times[~np.isnan(times)]
    if not (known != known.round()).any():
        return None
    return DAY if _are_day_numbers(cells, index, known) else 1.0


def _are_day_numbers(cells: Cells, index: int, times: Floats) -> bool:
    """A spreadsheet counts days, so that its steps would be odd and tiny as seconds."""
    if not DAY_NUMBERS[0] <= times.min() <= times.max() <= DAY_NUMBERS[1]:
        return False
    if "date" in plain(cells.table.names[index]):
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
