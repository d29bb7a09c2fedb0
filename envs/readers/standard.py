"""The one unit and step to which all of a run's recordings are brought."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.conversion import Conversion
from shiftlab.envs.readers.reading import HOW_TO_SET
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.units import DEGREE, METRE, metres_in

if TYPE_CHECKING:
    from shiftlab.envs.readers.recording import Recording


@dataclass(frozen=True)
class Standard:
    unit: str
    step: float | None
    """In seconds. A recording of unknown rate has its own step for one."""
    needs_rate: bool = False
    """Whether the user has set the step, so that such a recording is refused."""
    unit_assumed: bool = False
    unit_set: bool = False
    """Whether the user has said that these recordings have the unit, unless they name another."""
    degrees: bool = False
    """Whether training tracks were given in latitude and longitude."""
    magnitude: Magnitude | None = None
    """Of the training tracks."""

    @classmethod
    def of(
        cls,
        train: Sequence[Recording],
        test: Sequence[Recording],
        unit: str | None,
        step: float | None,
    ) -> Standard:
        """Fill in what the user has not set from the training files: the longest of their steps."""
        named = [each.unit for each in train if each.unit and not each.scale]
        # Pixels in a test file could not be converted, and so are the likely unit of all.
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
        """Convert a recording, and refuse it if it seems to have a unit that it does not name."""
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
        if factor := Magnitude.of(timeline).factor_over(usual):
            size = (
                f"{factor:,.0f} times larger" if factor > 1 else f"{1 / factor:,.0f} times smaller"
            )
            assumed = f", which names no unit and is taken to be in {self.unit}" * self.unit_assumed
            raise DataError(
                f"{recording.name}: its moves and distances are about {size} than in the training "
                f"data{assumed}. Say what it has by `unit`, `scale` or `rate`, {HOW_TO_SET} "
                f"unit=cm. If the difference is real, set unit={recording.unit or self.unit}"
            )

    def _check_for_degrees(self, recording: Recording, timeline: Timeline) -> None:
        """As lengths, degrees would be agents that creep steadily within a small, distant patch."""
        some = recording.tracks.positions[:: 1 + len(timeline.tracks.frame) // 10_000]
        size = np.abs(some).max(0)
        if size.max() > 180 or size.min() > 90:
            return
        if not self.degrees:
            if len(some) < 20 or not np.ptp(some, axis=0).max() < min(1, size.max() / 10):
                return
            found = Magnitude.of(timeline)
            # Without a rate, a sample is taken to last a fifth of a second.
            speed = found.move / timeline.step * (recording.rate or 5 * recording.step)
            if speed > 0.01 or found.straightness < 0.8:
                return
        raise DataError(
            f"{recording.name}: are its x and y degrees of longitude and latitude? It names no "
            f"unit. Say which it has by `unit`, {HOW_TO_SET} unit=deg or unit={self.unit}"
        )
