"""Notice that all speeds have changed by one factor: the unit or the time stamps are other ones."""

from dataclasses import dataclass, replace

import numpy as np

from shiftlab.envs.scenes import Floats
from shiftlab.envs.tracks.magnitude import SUSPECT_FACTOR
from shiftlab.forecasting.alarms.alarm import Alarm, clock_alarm, pace_alarm, unit_alarm
from shiftlab.forecasting.alarms.arrays import Points, quantile
from shiftlab.forecasting.alarms.samples import Samples
from shiftlab.forecasting.alarms.traffic import ENOUGH, WARM_UP, Traffic

SUSPECT, FACTOR = 1.3, 1.6
"""The factors of speed that get a closer look, and that count as a change."""
UNIT_FACTOR = 2.5
"""Common units are further apart than this."""
ALIKE = 0.2
"""Speeds whose logarithms are this close are alike."""
RARE, COMMON = 0.01, 0.2
"""Bounds on the share of alike speeds. So no mix of the usual kinds of agents is evidence."""
EVIDENCE = 12
"""The log-likelihood ratio that raises an alarm."""
SECONDS = 7
SETTLED = 20
"""Seconds of traffic before which a change of speed is not blamed on the time stamps."""
SLOWEST, FASTEST = 1 / 6, 15
"""Time stamps that are off by more are not plausible."""


@dataclass
class SpeedDetector:
    """Looks for a time since which the speeds fit the usual ones only after scaling."""

    factor: float = 1.0
    """The typical speed of the last few seconds over the usual one."""
    suspects: bool = False
    """Whether an alarm may be near."""

    def check(self, time: float, traffic: Traffic) -> Alarm | None:
        latest = traffic.recent.since(traffic.clock - SECONDS)
        self.factor, self.suspects = 1.0, False
        if not traffic.speed or not latest.speed.any():
            return None
        usual = _typical(traffic.usual.speed)
        self.factor = _typical(latest.speed) / usual
        if _size(self.factor) < SUSPECT:
            return None
        # In much more noise, only the fastest agents still seem to move.
        noise = quantile(latest.noise) / self.factor
        if noise > max(6 * quantile(traffic.usual.noise), traffic.move / 6):
            return None
        recent = traffic.recent[traffic.recent.speed > 0]
        paired = _paired_factor(recent)
        if _size(paired) > FACTOR and (paired > 1) == (self.factor > 1) and traffic.clock > SETTLED:
            return clock_alarm(time, paired)  # with another unit, these tracks would have jumped
        gain = _gain(recent.speed, traffic.usual.speed, self.factor)
        changed = recent[-1 - int(gain[::-1].cumsum().argmax()) :]
        evidence = gain[-len(changed) :] @ changed.weights()
        lasted, factor = traffic.clock - changed.clock[0], _typical(changed.speed) / usual
        self.suspects = bool(evidence > 2 and (evidence < EVIDENCE or lasted < 3 * SECONDS))
        if evidence < EVIDENCE or lasted < SECONDS or _size(factor) < FACTOR:
            return None
        if not _abrupt(traffic.usual + recent, changed, usual):
            return None
        return _name(time, traffic, changed, factor)


def has_pace(samples: Samples) -> bool:
    """Tell whether enough agents have moved to compare them with the training data."""
    moving = samples[samples.speed > 0]
    return len(moving) >= ENOUGH and moving.tracks() >= 3


def check_pace(time: float, samples: Samples, step: float, pace: float, unit: str) -> Alarm | None:
    """Compare the first moves of a stream with `pace`, the training data's mean move in a step."""
    mean, fast = samples.speed.mean() * step, quantile(samples.speed[samples.speed > 0], 0.9) * step
    if mean < pace * SUSPECT_FACTOR and fast > pace / SUSPECT_FACTOR:
        return None
    return pace_alarm(time, float(mean), pace, unit)


def _size(factor: float) -> float:
    return max(factor, 1 / factor)


def _typical(speeds: Floats) -> float:
    return quantile(speeds[speeds > 0], 0.6)


def _gain(speeds: Floats, usual: Floats, factor: float) -> Floats:
    """Return for each speed the log-likelihood ratio of `factor` times the usual against these."""
    known, both = np.sort(np.log(usual[usual > 0])), np.log([speeds / factor, speeds])
    alike = known.searchsorted(both + ALIKE) - known.searchsorted(both - ALIKE)
    scaled, plain = np.log((alike / len(known)).clip(RARE, COMMON))
    return np.asarray(scaled - plain)


def _paired_factor(recent: Samples) -> float:
    """Return the factor by which nearly every track changed its own speed lately, or else 1."""
    recent = recent.middles()
    cuts = np.unique(recent.clock)[-6:]
    if len(cuts) < 6:
        return 1.0
    before = recent[(recent.clock >= cuts[0]) & (recent.clock < cuts[2])]
    after = recent.since(cuts[3])  # the piece between them holds the change
    old, new = np.nonzero(before.track[:, None] == after.track)
    if after[new].tracks() < 4:
        return 1.0
    ratios = np.log(after.speed[new] / before.speed[old])
    found = quantile(ratios)
    return float(np.exp(found)) if np.mean(abs(ratios - found) < ALIKE) > 0.7 else 1.0


def _abrupt(samples: Samples, changed: Samples, usual: float) -> bool:
    """Tell a step from the gradual slowing of a jam, by the speeds around the onset."""
    count = max(12, len(changed) // 4)
    before = samples.speed[(samples.clock < changed.clock[0] - 1) & (samples.speed > 0)][-count:]
    parts = before if len(before) else np.array([usual]), changed.speed[: 2 * count], changed.speed
    early, late, whole = np.log([_typical(speeds) / usual for speeds in parts])
    return bool(early / whole < 0.4 and late / whole > 0.7)


def _name(time: float, traffic: Traffic, changed: Samples, factor: float) -> Alarm | None:
    """Blame the unit if the layout is scaled too, and the time stamps if it is the same."""
    spread = max(changed.spread(), factor * traffic.move)
    scaled = np.log(spread / traffic.spread) / np.log(factor)  # 1 for a unit, else 0
    plausible = SLOWEST < factor < FASTEST
    same = plausible and _follows(traffic, changed, changed.point)
    if same and (scaled < 0.6 or _size(factor) < UNIT_FACTOR):
        # Early on, much slower or faster agents may just be of a kind that has not come yet.
        settled = changed.clock[0] > (SETTLED if _size(factor) < UNIT_FACTOR else WARM_UP)
        return clock_alarm(time, factor) if settled else None
    points = traffic.layout.point.mean() + (changed.point - changed.point.mean()) / factor
    clear = _size(factor) > (UNIT_FACTOR if scaled > 0.8 else FASTEST)
    if scaled > 0.6 and (clear or _follows(traffic, changed, points)):
        return unit_alarm(time, factor)
    return None


def _follows(traffic: Traffic, samples: Samples, points: Points) -> bool:
    """Tell whether most samples would lie on the usual flows, if they were at these points."""
    samples = replace(samples, point=points, speed=np.full(len(samples), traffic.speed))
    samples = samples.middles().thinned(48)
    near = traffic.layout.count(samples, 3 * traffic.width, traffic.step)
    return bool(np.count_nonzero(near) > 0.6 * len(samples))
