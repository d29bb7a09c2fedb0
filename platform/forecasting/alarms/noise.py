"""Notice that the tracker has become noisier."""

from dataclasses import dataclass

import numpy as np

from shiftlab.forecasting.alarms.alarm import Alarm, noise_alarm
from shiftlab.forecasting.alarms.arrays import quantile
from shiftlab.forecasting.alarms.traffic import ENOUGH, Traffic

FACTOR = 1.5
FLOOR = 0.02
"""Noise below this share of the smallest shift that matters is no change."""
ROUGH = 0.95
"""The share of samples that are above the usual median after a change. Before, half are."""
EVIDENCE = 10
"""The log-likelihood ratio that raises an alarm."""
SECONDS, TRACKS = 9, 4
MEDIAN = 0.86
"""The median estimate of a Gaussian noise is this share of its deviation."""


@dataclass
class NoiseDetector:
    """Looks for a time since which nearly all tracks have been rougher than the usual median."""

    since: float = 0.0
    """The clock from which samples have the present noise."""

    def check(self, time: float, traffic: Traffic, unit: str, faster: float) -> Alarm | None:
        """`faster` is the factor by which speeds have grown, which roughens tracks too."""
        usual = traffic.usual.since(self.since)
        moving = usual.noise[traffic.moves(usual)]
        if len(moving) < ENOUGH or not len(recent := traffic.recent.middles()):
            return None
        before = max(quantile(moving), quantile(usual.noise))  # those who stand may be frozen
        level = max(before, FLOOR * traffic.least_shift / FACTOR)
        evidence = np.log(2 * np.where(recent.noise > level, ROUGH, 1 - ROUGH))[::-1].cumsum()
        if evidence.max() < EVIDENCE:
            return None
        changed = recent[-1 - int(evidence.argmax()) :]
        after = quantile(changed.noise)
        lasting = traffic.clock - changed.clock[0] > SECONDS and changed.tracks() >= TRACKS
        if not lasting or after < FACTOR * level * max(1, faster):
            return None
        self.since = traffic.clock
        return noise_alarm(time, before / MEDIAN, after / MEDIAN, unit)
