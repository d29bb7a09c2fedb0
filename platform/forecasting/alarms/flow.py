"""Notice a lasting stream of agents where, or in a direction that, the site has not had."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import bdtrc

from shiftlab.envs.scenes import Floats, Ints
from shiftlab.forecasting.alarms.alarm import Alarm, flow_alarm
from shiftlab.forecasting.alarms.arrays import evenly, quantile
from shiftlab.forecasting.alarms.samples import MIDDLE, Samples
from shiftlab.forecasting.alarms.traffic import WARM_UP, Traffic

PROBES, KNOWN = 16, 300
AGENTS, ARRIVALS, SECONDS = 5, 5, 12
"""A flow has this many agents, who come at this many moments and over this long a time."""
FACTOR = 14
"""Its share of the traffic has grown by this factor."""
CHANCE = 3e-3
"""Steady traffic must be less likely than this to look the same."""
ALIKE = np.cos(np.radians(20))


@dataclass
class FlowDetector:
    """Where the latest samples have few usual ones nearby, counts who else has passed lately."""

    known: Samples = field(default_factory=Samples)
    """Of flows that were reported or were there at first, and may be rare among the usual."""
    quiet_until: float = 0.0
    """After an alarm, other new flows are only learned until the usual samples reach this clock."""

    def check(self, time: float, traffic: Traffic, unit: str) -> Alarm | None:
        usual, recent = (
            each[traffic.moves(each) & (each.role == MIDDLE)]
            for each in (traffic.usual, traffic.recent)
        )
        if not len(recent):
            return None
        probes = recent.since(recent.clock[-1]).thinned(PROBES)
        widths = (2 * traffic.step * probes.speed).clip(traffic.spread / 15, traffic.spread / 5)
        nearby = _nearby(usual, probes, widths, traffic.step)
        rare = nearby < 0.015 * len(usual) + 0.5
        rare &= _nearby(self.known, probes, widths, traffic.step) < 0.5
        if traffic.clock < WARM_UP or traffic.cut < self.quiet_until:
            self._learn(probes[rare & (nearby < 1.5)])
            return None
        lately = _nearby(recent, probes, widths, traffic.step)
        for row in np.flatnonzero(rare & (lately * len(usual) > 2 * nearby * len(recent))):
            probe = probes[row : row + 1]
            tracks, arrivals = _passing(recent, probe, widths[row], traffic.step)
            if len(tracks) < AGENTS:
                continue
            own = np.isin(recent.track, tracks)
            flow = recent[own]
            if flow[(flow.clock < WARM_UP) | np.isin(flow.track, self.known.track)].tracks() > 1:
                self._learn(probe)
                continue
            # The fringe of a usual flow is rare too, but most of its agents' way is not.
            way = _nearby(usual, flow[evenly(len(flow), 24)], widths[row], traffic.step)
            before = max(nearby[row], quantile(way, 0.4))
            for skipped in range(min(3, len(tracks) - AGENTS + 1)):
                onset = arrivals[skipped]
                earlier = len(usual) + int(recent.clock.searchsorted(onset))
                rate = min(len(recent) / (traffic.clock - traffic.cut), earlier / onset)
                others = np.count_nonzero(~own & (recent.clock >= onset))
                exposure = max(others, (traffic.clock - onset) * rate) / max(earlier, 1)
                if _is_new(arrivals[skipped:], before + skipped, exposure):
                    self._learn(flow)
                    self.quiet_until = traffic.clock + SECONDS
                    place = probe.point[0], probe.heading[0]
                    return flow_alarm(time, len(tracks) - skipped, *place, traffic.move, unit)
        return None

    def _learn(self, samples: Samples) -> None:
        self.known = (self.known + samples)[-KNOWN:]


def _nearby(samples: Samples, probes: Samples, width: Floats | float, step: float) -> Floats:
    """Count the samples in a wider area and range of headings than `_passing` looks at."""
    return samples.count(probes, 2.2 * width, step, degrees=35)[:, 0]


def _passing(samples: Samples, probe: Samples, width: float, step: float) -> tuple[Ints, Floats]:
    """Return the tracks that passed one probe in its direction, and their clocks in order."""
    back = probe.heading.conj()
    offset = (samples.point - probe.point) * back
    near = (abs(offset.real) < max(3 * step * probe.speed[0], width)) & (abs(offset.imag) < width)
    near &= (samples.heading * back).real > ALIKE
    tracks, first = np.unique(samples.track[near], return_index=True)
    return tracks, np.sort(samples.clock[near][first])


def _is_new(arrivals: Floats, before: float, exposure: float) -> bool:
    """Test arrivals against the count before, when the site had `1 / exposure` times the traffic.

    Agents who come together count once in the binomial test. Real traffic comes in waves, so the
    test is stricter where there were any agents before.
    """
    count = len(np.unique(arrivals))
    if count < ARRIVALS or arrivals[-1] - arrivals[0] < SECONDS:
        return False
    chance = bdtrc(count - 1, count + round(before), exposure / (1 + exposure))
    return bool(
        chance * (1 + 4 * before) ** 2 < CHANCE and len(arrivals) > FACTOR * before * exposure
    )
