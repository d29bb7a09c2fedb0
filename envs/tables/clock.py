"""When a table's rows were seen, as whole frames, whether it counts frames or tells the time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Floats, Ints
from shiftlab.envs.tables.cells import Cells
from shiftlab.envs.tables.roles import SECONDS, Roles
from shiftlab.envs.tables.table import plain, unit_in

MICRO = 10**6
LATEST = 2**53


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

    def written(self, frames: Floats) -> NDArray[Any]:
        """Return frames, which may lie between whole ones, in the table's own terms."""
        whole = frames.round().astype(np.int64)
        if self.dated:
            return (self.origin + whole).astype("datetime64[us]")
        if self.per_unit > 1:
            return (self.origin * self.per_unit + whole) / self.per_unit
        return self.origin + (whole if np.allclose(whole, frames, 0, 1e-6) else frames.round(6))


def read_clock(cells: Cells, roles: Roles) -> tuple[Ints, Clock]:
    """Return each row's frame."""
    if roles.frame is not None:
        frames = _complete(cells, roles.frame)
        hint = f"not a whole number. If it is a time, set columns.time={roles.frame + 1}"
        cells.refuse(roles.frame, frames != frames.round(), hint)
        cells.refuse(roles.frame, np.abs(frames) > LATEST, f"too large, and so {hint}")
        return frames.astype(np.int64), Clock(rate=cells.table.rate)
    assert roles.time is not None
    if (moments := cells.moments(roles.time)) is not None:
        origin = int(moments.min())
        return moments - origin, Clock(True, origin, MICRO, True, 1.0)
    times = _complete(cells, roles.time)
    origin, whole = int(times.min()), (times == times.round()).all()
    per_unit = 1 if whole else MICRO
    frames = ((times - origin) * per_unit).round()
    cells.refuse(roles.time, frames > LATEST, "too long after the earliest time")
    seconds = _seconds_in_unit(cells, roles.time, times)
    return frames.astype(np.int64), Clock(True, origin, per_unit, rate=seconds and 1 / seconds)


def rate_beside(cells: Cells, time: int, rows: Ints, frames: Ints) -> float | None:
    """Return frames in a second, from the times of pairs of rows [N, 2] so many `frames` apart."""
    with suppress(DataError):  # the frames alone will do
        moments = cells.moments(time)
        times = cells.numbers(time) if moments is None else moments.astype(np.float64)
        seconds = _seconds_in_unit(cells, time, times) if moments is None else 1 / MICRO
        spans = np.diff(times[rows])[:, 0]
        if seconds and (known := spans > 0).any():
            return float(np.median(frames[known] / spans[known]) / seconds)
    return None


def _complete(cells: Cells, index: int) -> Floats:
    values = cells.numbers(index)
    cells.refuse(index, np.isnan(values), "but is needed")
    return values


def _seconds_in_unit(cells: Cells, index: int, times: Floats) -> float | None:
    """Without a unit in its name, a column with fractions has seconds. Others may count frames."""
    name = cells.table.names[index]
    unit = plain(name).removeprefix("timestamp").removeprefix("time").removeprefix("t")
    fractions = (np.nan_to_num(times) % 1 != 0).any()
    return SECONDS.get(unit_in(name)) or SECONDS.get(unit) or (1.0 if fractions else None)
