"""The curves of a replay, and what they say about its site."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from shiftlab.analysis.results import Results
from shiftlab.analysis.traffic import BLOCK_SECONDS, MIN_BLOCKS, MOST, Finding, TrafficNeed
from shiftlab.core.errors import DamagedRun
from shiftlab.metrics.groups import REPLAY
from shiftlab.metrics.regions import AREA, COVERED
from shiftlab.storage.replays import RECORDINGS, REMEMBERED, SEEN, TARGET, WINDOWS
from shiftlab.storage.run import Run
from shiftlab.storage.scores import KEY

ERROR = "fde@1"
"""The gain is that of the single forecast's FDE."""
METRICS = "ade@1", ERROR, "ade", "fde", COVERED, AREA
NEEDED = {*METRICS, *map(REPLAY.name, METRICS), WINDOWS, TARGET, RECORDINGS, SEEN}
SMOOTHING = 6
"""A smoothed curve is the mean over this many points, which at first make one minute."""


@dataclass(frozen=True)
class Curves:
    """One model's replay of one file."""

    run: Run
    model: str
    seed: int
    domain: str
    rows: pd.DataFrame
    """Its rows of `replay.csv`."""
    alarms: pd.DataFrame
    """Its rows of `alarms.csv`."""
    origin: str = ""
    """Which of several runs or splits it is from."""

    @classmethod
    def stored(cls, results: Results) -> Iterator[Self]:
        for split in results.splits:
            alarms, origin = split.run.alarms.read(), split.prefix + split.description
            for _, rows in split.run.replay.read().groupby(KEY, sort=False):
                model, seed, domain = rows[KEY].iloc[0]
                if rows.duplicated(["second", "metric"]).any() or not set(rows.metric) >= NEEDED:
                    raise DamagedRun(f"{split.run.replay.path} is damaged. Remove it, and replay")
                own = alarms.merge(rows[KEY].iloc[:1])
                yield cls(split.run, model, int(seed), domain, rows, own, origin.removesuffix(": "))

    @property
    def title(self) -> str:
        seed = f", seed {self.seed}," * bool(self.seed)
        return f"{self.model}{seed} in {self.domain}" + f" ({self.origin})" * bool(self.origin)

    @property
    def unit(self) -> str:
        return str(self.run.manifest["unit"])

    @cached_property
    def points(self) -> pd.DataFrame:
        """A column for each metric, by seconds of traffic."""
        later = self.rows[self.rows.second > 0]
        return later.pivot(index="second", columns="metric", values="value")

    @property
    def has_memory(self) -> bool:
        return REMEMBERED in self.points

    @property
    def target(self) -> float:
        return self._fact(TARGET)

    @property
    def recordings(self) -> int:
        return int(self._fact(RECORDINGS))

    def mean(self, metric: str) -> float:
        """Return a metric's mean over all windows."""
        return float(np.average(self.points[metric], weights=self.points[WINDOWS]))

    def smoothed(self, metric: str) -> pd.Series[float]:
        """Return a metric's mean over the windows of the latest `SMOOTHING` points."""
        windows = self.points[WINDOWS]
        sums, counts = (
            s.rolling(SMOOTHING, 1).sum() for s in (self.points[metric] * windows, windows)
        )
        return sums / counts

    def gain(self) -> pd.Series[float]:
        """Return the smoothed share by which learning lowers the error."""
        return 1 - self.smoothed(REPLAY.name(ERROR)) / self.smoothed(ERROR)

    def status(self) -> str:
        """Describe the latest smoothed values."""
        names = ERROR, *map(REPLAY.name, (ERROR, COVERED))
        without, learning, coverage = (self.smoothed(name).iloc[-1] for name in names)
        return (
            f"{minutes(self.points.index[-1])}: single FDE {learning:#.3g} {self.unit}, without "
            f"learning {without:#.3g}, coverage {coverage:.0%}, alarms: {len(self.alarms)}"
        )

    def answer(self) -> str:
        """Say how many minutes of traffic the site needs, or why that is not known."""
        seen = " The model has seen these tracks, so this is no test." * bool(self._fact(SEEN))
        if not self.has_memory:
            return f"The model has no memory of a site, so only its regions learn.{seen}"
        stale = self.alarms.second[self.alarms.stale > 0]
        points = self.points[self.points.index < stale.min()] if len(stale) else self.points
        columns = (points[name].to_numpy() for name in (WINDOWS, ERROR, REPLAY.name(ERROR)))
        text = _describe(TrafficNeed.of(points.index.to_numpy(), *columns), points)
        if len(stale):
            text += f" This is of the {minutes(stale.min())} before an alarm made the memory stale."
        if self.recordings > 1:
            text += f" Each of the {self.recordings:,} recordings counts from its own start."
        return text + seen

    def _fact(self, name: str) -> float:
        return float(self.rows.value[self.rows.metric == name].iloc[0])


def traffic_finding(results: Results) -> str:
    """Give the answer of the latest replay."""
    if not (found := list(Curves.stored(results))):
        return ""
    others = f" The report has all {len(found)} replays." * (len(found) > 1)
    return f"For {found[-1].title}: {found[-1].answer()}{others}"


def minutes(*seconds: float) -> str:
    """Write a duration or a range of durations.

    >>> minutes(20), minutes(150, 7200)
    ('0.3 min', '2.5 to 120 min')
    """
    texts = (f"{max(each / 60, 0.1):,.{int(each < 597)}f}" for each in seconds)
    return f"{' to '.join(texts)} min"


def _describe(need: TrafficNeed, points: pd.DataFrame) -> str:
    if need.finding is Finding.TOO_SHORT:
        return (
            f"Too little traffic to tell, with {points[WINDOWS].sum():,.0f} windows. Record at "
            f"least {MIN_BLOCKS * BLOCK_SECONDS // 60} busy minutes."
        )
    low, high = need.gain_interval
    change = (
        f"In the later half of {minutes(points.index[-1])}, learning changes the single FDE by "
        f"{-need.gain:+z.1%} (95% interval: {-high:+z.1%} to {-low:+z.1%})."
    )
    if need.finding in (Finding.LEVEL, Finding.MAYBE_LEVEL):
        time, span = minutes(need.seconds), minutes(*need.seconds_interval)
        most = f"{time} of traffic give {MOST:.0%} of the final gain (95% interval: {span})."
        if need.finding is Finding.LEVEL:
            return f"About {most} {change}"
        return f"The gain may still be growing: record longer to tell. So far, {most} {change}"
    start = {
        Finding.WORSE: "No gain: learning raises the error here, so use learn=False.",
        Finding.NO_GAIN: "No gain from this site's traffic.",
        Finding.UNCLEAR: "No gain beyond the noise, which could hide one: record longer to tell.",
        Finding.IMPROVING: "Still improving at the end: record longer.",
    }
    return f"{start[need.finding]} {change}"
