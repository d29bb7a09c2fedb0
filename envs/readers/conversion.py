"""Convert recordings to the length unit and the time step of a run, and positions back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.options import HOW_TO_SET
from shiftlab.envs.scenes import Floats
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.units import DEGREE, METRE, factor, metres_in

if TYPE_CHECKING:
    from pyproj import Proj

    from shiftlab.envs.readers.recording import Recording

MAX_EASTING = 900_000
"""This many metres east or west of its origin, the projection stretches lengths by 1%."""


@dataclass(frozen=True)
class Conversion:
    """The transformation from a recording's coordinates to the unit of the run."""

    factor: float = 1.0
    y_factor: float = 1.0
    """The factor that the reader has already applied to y."""
    origin: tuple[int, int] | None = None
    """The longitude and latitude of a transverse Mercator projection that is applied first."""

    @classmethod
    def of(cls, recording: Recording, unit: str) -> Conversion:
        """Return the conversion to `unit`. A recording that states none is assumed to have it."""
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
            if not np.abs(positions[:, 0]).max() < MAX_EASTING:
                raise DataError(
                    f"{recording.name} reaches over {MAX_EASTING // 1000} km east or west of its "
                    "start, too far for one flat map. Make each region a domain, as by `where`"
                )
        elif self.factor == 1:
            return recording
        tracks = replace(recording.tracks, positions=positions * self.factor)
        return replace(recording, tracks=tracks)

    def to_file(self, points: Floats) -> Floats:
        """Convert points [..., 2] from the unit of the run to the recording's coordinates."""
        if (self.factor, self.y_factor) != (1, 1):
            points = np.asarray(points / np.array([self.factor, self.factor * self.y_factor]))
        if self.origin and points.size:
            degrees = _projection(self.origin)(points[..., 0], points[..., 1], inverse=True)
            return np.stack(degrees, axis=-1)
        return points


@dataclass(frozen=True)
class RunUnits:
    """The length unit and the time step to which all recordings of a run are converted."""

    unit: str
    step: float | None
    """In seconds. A recording of unknown rate keeps its own step."""
    needs_rate: bool = False
    """Whether the user has set the step, so that a recording of unknown rate is an error."""
    unit_assumed: bool = False
    unit_set: bool = False
    """Whether the user has set the unit, which then holds for recordings that state none."""
    degrees: bool = False
    """Whether training tracks were given in latitude and longitude."""
    magnitude: Magnitude | None = None
    """The magnitude of the training tracks, once it is known."""

    @classmethod
    def of(
        cls,
        train: Sequence[Recording],
        test: Sequence[Recording],
        unit: str | None,
        step: float | None,
    ) -> RunUnits:
        """Default to the training files' first unit and their longest step."""
        named = [each.unit for each in train if each.unit and not each.scale]
        # A test file's pixels cannot be converted, so files without a unit probably have them too.
        odd = (each.unit for each in test if each.unit and not each.scale and each.unit != DEGREE)
        found = unit or next(iter(named), None) or next((u for u in odd if not metres_in(u)), None)
        return cls(
            METRE if found in (None, DEGREE) else str(found),
            step or max((each.seconds or 0 for each in train), default=0) or None,
            needs_rate=bool(step),
            unit_assumed=not (unit or named),
            unit_set=bool(unit),
            degrees=DEGREE in named,
        )

    def timeline(self, recording: Recording, conversion: Conversion | None = None) -> Timeline:
        """Convert a recording. Raise a `DataError` if it seems to have another, unstated unit."""
        if self.needs_rate and not recording.rate:
            raise DataError(
                f"{recording.name} does not say how many of its frame numbers make a second, which "
                f"a step of {self.step:g} s needs. Set `rate` {HOW_TO_SET} rate=30"
            )
        conversion = conversion or Conversion.of(recording, self.unit)
        timeline = conversion.to_run(recording).timeline(self.step)
        if recording.unit_given or self.unit_set:
            return timeline
        if not recording.unit:
            self._check_for_degrees(recording, timeline)
        converted = conversion.factor != 1 and self.unit_assumed
        if self.magnitude and (converted or not recording.unit):
            self._check_magnitude(recording, timeline, self.magnitude)
        return timeline

    def _check_magnitude(self, recording: Recording, timeline: Timeline, usual: Magnitude) -> None:
        if ratio := Magnitude.of(timeline).suspect_factor(usual):
            times, size = (ratio, "larger") if ratio > 1 else (1 / ratio, "smaller")
            assumed = f", which names no unit and is taken to be in {self.unit}" * self.unit_assumed
            raise DataError(
                f"{recording.name}: its moves and distances are about {times:,.0f} times {size} "
                f"than in the training data{assumed}. Say what it has by `unit`, `scale` or "
                f"`rate`, {HOW_TO_SET} unit=cm. If the difference is real, set "
                f"unit={recording.unit or self.unit}"
            )

    def _check_for_degrees(self, recording: Recording, timeline: Timeline) -> None:
        """Raise if positions look like degrees: slow, straight moves in a small, distant area."""
        some = recording.tracks.positions[:: 1 + len(timeline.tracks.frame) // 10_000]
        size = np.abs(some).max(0)
        if size.max() > 180 or size.min() > 90:
            return
        if not self.degrees:
            if len(some) < 20 or not np.ptp(some, axis=0).max() < min(1, size.max() / 10):
                return
            found = Magnitude.of(timeline)
            # Without a rate, assume five samples per second.
            speed = found.move / timeline.step * (recording.rate or 5 * recording.step)
            if speed > 0.01 or found.straightness < 0.8:
                return
        raise DataError(
            f"{recording.name}: are its x and y degrees of longitude and latitude? It names no "
            f"unit. Say which it has by `unit`, {HOW_TO_SET} unit=deg or unit={self.unit}"
        )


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
