"""Notice that frames come at another rate."""

from dataclasses import dataclass

import numpy as np

from shiftlab.envs.scenes import Floats
from shiftlab.forecasting.alarms.arrays import empty, quantile
from shiftlab.forecasting.alarms.traffic import Traffic

FACTOR = 1.3
SECONDS = 1.5
"""Between two readings, unless two steps take longer."""
LASTING, SETTLING, KEPT = 8, 4, 200
"""Readings that must all differ, that are ignored before those, and that are kept."""


@dataclass
class IntervalDetector:
    """Compares the last readings of the time between frames with nearly all those before."""

    readings: Floats = empty()
    due: float = 0.0
    suspects: bool = False
    """Whether the last reading differs."""

    def check(self, traffic: Traffic, interval: float) -> tuple[float, float] | None:
        """After a lasting change, return the old and the new interval."""
        if traffic.clock < self.due or not interval > 0:
            return None
        self.due = traffic.clock + max(SECONDS, 1.9 * traffic.step)
        self.readings = np.append(self.readings[-KEPT:], interval)
        old, new = self.readings[: -LASTING - SETTLING], self.readings[-LASTING:]
        if len(old) < SETTLING:
            return None
        longer, shorter = new > quantile(old, 0.85) * FACTOR, new < quantile(old, 0.15) / FACTOR
        self.suspects = bool(longer[-1] or shorter[-1])
        if not (longer.all() or shorter.all()):
            return None
        self.readings, self.suspects = new[-1:], False
        return quantile(old), quantile(new[-3:])
