"""Watch a stream of tracks for changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints, as_complex
from shiftlab.forecasting.alarms.alarm import Alarm, clock_alarm, interval_alarm
from shiftlab.forecasting.alarms.arrays import arrays_of, fill
from shiftlab.forecasting.alarms.flow import FlowDetector
from shiftlab.forecasting.alarms.interval import IntervalDetector
from shiftlab.forecasting.alarms.jump import check_jump
from shiftlab.forecasting.alarms.layout import LayoutDetector
from shiftlab.forecasting.alarms.noise import NoiseDetector
from shiftlab.forecasting.alarms.samples import Samples
from shiftlab.forecasting.alarms.speed import SpeedDetector, check_pace, has_pace
from shiftlab.forecasting.alarms.traffic import Traffic
from shiftlab.forecasting.alarms.trails import PIECE, Trails

__all__ = ["Alarm", "ChangeMonitor"]


@dataclass
class _State:
    """What the monitor has learned. It starts anew when earlier tracks become stale."""

    pace_checked: bool
    time: float = -math.inf
    trails: Trails = field(default_factory=Trails)
    traffic: Traffic = field(default_factory=Traffic)
    interval: IntervalDetector = field(default_factory=IntervalDetector)
    speed: SpeedDetector = field(default_factory=SpeedDetector)
    noise: NoiseDetector = field(default_factory=NoiseDetector)
    layout: LayoutDetector = field(default_factory=LayoutDetector)
    flow: FlowDetector = field(default_factory=FlowDetector)


class ChangeMonitor:
    """Says when a stream's unit, rate, noise, camera or flows have changed.

    Args:
        step: The seconds of a model's step.
        pace: The training data's mean move in a step, if it is known.
        unit: The unit of `pace`, which the positions should have too.
    """

    def __init__(self, step: float, pace: float | None, unit: str) -> None:
        self._step, self._pace, self._unit = step, pace, unit
        self._state = _State(pace_checked=False)

    def observe(
        self, time: float, tracks: Ints, positions: Floats, mask: Flags, interval: float
    ) -> list[Alarm]:
        """Take in the present agents, about once a step, and return any new alarm.

        Args:
            time: The stream's seconds.
            tracks: [A], numbers that are never reused.
            positions: [A, O, 2], the histories up to now. Only the last positions are read.
            mask: [A, O], whether each position was seen.
            interval: The recent median of the seconds between two frames.
        """
        state, seen = self._state, mask[:, -1]
        if not seen.any() or time <= state.time:
            return []
        state.traffic.advance(time - state.time, max(self._step, interval))
        state.time = time
        state.trails.add(time, tracks[seen], as_complex(positions[seen, -1]))
        alarm = self._check_in_turn(time) or self._check_interval(time, interval)
        if alarm and alarm.stale:
            self._state = _State(pace_checked=True)
        return [alarm] if alarm else []

    def state(self) -> dict[str, np.ndarray]:
        """Return a copy of all that `restore` needs, as arrays of real numbers and flags."""
        return arrays_of(self._state)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on exactly as the monitor would that gave this state."""
        restored = _State(pace_checked=False)
        fill(restored, state)
        self._state = restored

    def _check_in_turn(self, time: float) -> Alarm | None:
        """Run at most one detector at each step, which spreads their cost.

        Another unit also looks like noise, and a moved camera like a new flow. So a detector waits
        while one before it suspects a change.
        """
        state, traffic, unit = self._state, self._state.traffic, self._unit
        match state.trails.steps % (2 * PIECE):
            case 0 | 5:
                pieces = state.trails.pieces()
                traffic.add(Samples.of(pieces, traffic.clock, self._random()))
                return check_jump(time, pieces, traffic, unit)
            case 1 | 6:
                return self._check_pace(time) or state.speed.check(time, traffic)
            case _ if state.speed.suspects or not traffic.speed:
                return None
            case 2 if not state.interval.suspects:
                return state.noise.check(time, traffic, unit, state.speed.factor)
            case 3 | 8 if state.layout.due(traffic):
                return state.layout.check(time, traffic, unit, self._random())
            case 4 | 9 if not state.layout.suspects:
                return state.flow.check(time, traffic, unit)
        return None

    def _check_pace(self, time: float) -> Alarm | None:
        state = self._state
        if state.pace_checked or not self._pace:
            return None
        if not has_pace(samples := state.traffic.usual + state.traffic.recent):
            return None
        state.pace_checked = True
        return check_pace(time, samples, self._step, self._pace, self._unit)

    def _check_interval(self, time: float, interval: float) -> Alarm | None:
        state = self._state
        if not (change := state.interval.check(state.traffic, interval)):
            return None
        old, new = change
        if 0.6 < math.log(state.speed.factor) / math.log(old / new) < 1.4:
            return clock_alarm(time, old / new)  # the frames are the same, with other stamps
        state.noise.since = state.traffic.clock  # resampling hides more or less of it now
        return interval_alarm(time, old, new)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self._state.trails.steps)
