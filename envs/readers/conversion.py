"""From a recording's own coordinates to the unit of a run, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.reading import HOW_TO_SET
from shiftlab.envs.scenes import Floats
from shiftlab.envs.units import DEGREE, METRE, factor

if TYPE_CHECKING:
    from pyproj import Proj

    from shiftlab.envs.readers.recording import Recording

FARTHEST = 900_000
"""So many metres east or west of its origin, the projection stretches lengths by 1%."""


@dataclass(frozen=True)
class Conversion:
    factor: float = 1.0
    y_factor: float = 1.0
    """What the reader has already applied to y."""
    origin: tuple[int, int] | None = None
    """The longitude and latitude of a transverse Mercator projection, which comes first."""

    @classmethod
    def of(cls, recording: Recording, unit: str) -> Conversion:
        """A recording that names no unit has that of the run."""
        own, origin = recording.unit or unit, None
        if own == DEGREE != unit and not recording.scale:
            own, origin = METRE, _origin(recording)
        if found := recording.scale or factor(own, unit):
            return cls(found, recording.y_factor, origin)
        raise DataError(
            f"{recording.name} is in {recording.unit}, and the run in {unit}. Say how many {unit} "
            f"one {recording.unit} is by `scale`, {HOW_TO_SET} scale=0.04"
        )

    def to_run(self, recording: Recording) -> Recording:
        positions = recording.tracks.positions
        if self.origin:
            positions = np.column_stack(_projection(self.origin)(*positions.T))
            if not np.abs(positions[:, 0]).max() < FARTHEST:
                raise DataError(
                    f"{recording.name} reaches over {FARTHEST // 1000} km east or west of its "
                    "start, too far for one flat map. Make each region a domain, as by `where`"
                )
        elif self.factor == 1:
            return recording
        return replace(
            recording, tracks=replace(recording.tracks, positions=positions * self.factor)
        )

    def to_file(self, points: Floats) -> Floats:
        """Take points [..., 2] back."""
        if (self.factor, self.y_factor) != (1, 1):
            points = np.asarray(points / np.array([self.factor, self.factor * self.y_factor]))
        if self.origin and points.size:
            degrees = _projection(self.origin)(points[..., 0], points[..., 1], inverse=True)
            return np.stack(degrees, axis=-1)
        return points


def _origin(recording: Recording) -> tuple[int, int]:
    """Return the whole degrees nearest to the first sample, so that a site's files share them."""
    positions = recording.tracks.positions
    if (np.abs(positions) > [360, 90]).any():
        raise DataError(
            f"{recording.name} is in degrees, but its x is no longitude or its y no latitude. Say "
            f"which is which by `columns`, or its unit by `unit`, {HOW_TO_SET} unit=m"
        )
    longitude, latitude = positions[recording.tracks.frame.argmin()]
    return round(longitude), round(latitude)


@lru_cache(16)
def _projection(origin: tuple[int, int]) -> Proj:
    from pyproj import Proj

    return Proj(proj="tmerc", lon_0=origin[0], lat_0=origin[1], ellps="WGS84")
