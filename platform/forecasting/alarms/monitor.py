"""Watch a stream of tracks for changes."""

from collections.abc import Mapping

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints
from shiftlab.forecasting.alarms.alarm import Alarm

__all__ = ["Alarm", "ChangeMonitor"]

CALLS = 25


class ChangeMonitor:
    """Raises an alarm when the time between frames changes lastingly."""

    def __init__(self, step: float, pace: float | None, unit: str) -> None:
        self.step, self.pace, self.unit = step, pace, unit
        self._intervals: Floats = np.zeros(0)

    def observe(
        self, time: float, tracks: Ints, positions: Floats, mask: Flags, interval: float
    ) -> list[Alarm]:
        """Take the histories [A, O, 2] of the present tracks [A], about once a step."""
        if not len(tracks) or not interval > 0:
            return []
        self._intervals = np.append(self._intervals[1 - 3 * CALLS :], interval)
        old, new = self._intervals[:CALLS], self._intervals[2 * CALLS :]
        if len(new) < CALLS or max(new.min() / old.max(), old.min() / new.max()) < 1.4:
            return []
        self._intervals = new
        message = f"Frames now come every {np.median(new):.3g} s, not every {np.median(old):.3g} s"
        return [Alarm(time, "rate", message, stale=False)]

    def state(self) -> dict[str, np.ndarray]:
        return {"intervals": self._intervals.copy()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._intervals = state["intervals"].copy()
