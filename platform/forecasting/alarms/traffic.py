"""A site's recent traffic, and its usual traffic before that."""

from dataclasses import dataclass, field

import numpy as np

from shiftlab.envs.scenes import Flags
from shiftlab.forecasting.alarms.arrays import evenly, quantile
from shiftlab.forecasting.alarms.samples import Samples

USUAL_SAMPLES, LAYOUT_SAMPLES = 2000, 600
RECENT_SECONDS, RECENT_TRACKS, RECENT_LIMIT = 40, 16, 300
"""The recent traffic has this many seconds, or on a sparse site this many tracks up to a limit."""
WARM_UP = 40
"""Seconds of traffic in which the site's flows are only learned."""
ENOUGH = 15
"""Samples of moving agents from which the usual traffic counts as known."""


@dataclass
class Traffic:
    """The samples since the stream began, or since a change that made the earlier ones stale."""

    step: float = 0.0
    """Seconds between two positions."""
    clock: float = 0.0
    recent: Samples = field(default_factory=Samples)
    usual: Samples = field(default_factory=Samples)
    """A random choice of the samples before the recent ones."""
    layout: Samples = field(default_factory=Samples)
    """Fewer of those, all of moving agents. The fields below describe them."""
    cut: float = 0.0
    """The clock at which the recent samples begin."""
    speed: float = 0.0
    """A typical speed, or 0 while the usual traffic is unknown."""
    spread: float = 0.0
    width: float = 0.0
    """How far to the side of a track others like it run."""
    due: float = 0.0
    """The clock at which to describe the usual traffic again."""

    def advance(self, seconds: float, step: float) -> None:
        """Move the clock on to the next positions. A pause counts as two steps."""
        self.clock, self.step = self.clock + min(seconds, 2 * step), step

    def add(self, samples: Samples) -> None:
        """Add recent samples. Older ones become usual, and at least half of the time is usual."""
        recent = self.recent + samples
        last_seen = dict(zip(recent.track.tolist(), recent.clock.tolist(), strict=True))
        enough = sorted([0.0] * RECENT_TRACKS + [*last_seen.values()])[-RECENT_TRACKS]
        cut = min(self.clock - RECENT_SECONDS, enough)
        self.cut = max(self.cut, cut, self.clock - RECENT_LIMIT, self.clock / 2)
        old = recent.clock.searchsorted(self.cut)
        self.recent, self.usual = recent[old:], self.usual + recent[:old]
        if self.clock >= self.due:
            self.due = self.clock + min(self.clock / 20, 20)
            self._describe()

    def moves(self, samples: Samples) -> Flags:
        """Tell which samples are fast enough to have a direction."""
        return samples.speed > self.speed / 8

    @property
    def move(self) -> float:
        return self.speed * self.step

    @property
    def least_shift(self) -> float:
        """The smallest shift after which the usual tracks would mislead."""
        return min(2 * self.move, 2 * self.width)

    def _describe(self) -> None:
        if (surplus := len(self.usual) - USUAL_SAMPLES) > 0:
            self.usual = self.usual[np.sort(self.usual.priority.argpartition(surplus)[surplus:])]
        speeds = np.sort(self.usual.speed[self.usual.speed > 0])
        if len(speeds) < ENOUGH:
            self.speed = 0.0
            return
        distance = speeds.cumsum()  # weights under which slow drifts count little
        self.speed = float(speeds[distance.searchsorted(distance[-1] / 3)])
        self.layout = layout = self.usual[self.moves(self.usual)].thinned(LAYOUT_SAMPLES)
        self.spread = max(layout.spread(), self.move)
        # The width takes in a good part of a sample's own flow, and at least a few others.
        probes, widths = layout[evenly(len(layout), 24)], self.move * 2 ** np.arange(-3, 3.1, 0.6)
        counts = (layout.count(probes, width, self.step)[:, 0] for width in widths)
        others = [quantile(each, 0.3) - 1 for each in counts]
        self.width = float(np.interp(max(1.5, others[-3] / 2.5), others, widths))
