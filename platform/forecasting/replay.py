"""Plays recordings through a stream that learns and one that does not, and scores both."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftlab.envs.scenes import Floats, Ints, offsets_of
from shiftlab.envs.tracks.playback import frames_of
from shiftlab.envs.tracks.windows import Windows
from shiftlab.evaluation.replay import errors_by_agent
from shiftlab.forecasting.snapshots import Snapshots
from shiftlab.metrics.groups import EVERYONE, REPLAY, Group
from shiftlab.storage.replays import REMEMBERED, WINDOWS
from shiftlab.uncertainty.kernels import AREA_POINTS
from shiftlab.uncertainty.regions import Regions

if TYPE_CHECKING:
    from shiftlab.forecasting.predictor import Predictor
    from shiftlab.forecasting.stream import LiveForecast, Stream

MAX_PAUSE = 60.0
"""A time without any agent counts as at most this many seconds of traffic."""
INTERVAL, GROWTH = 10, 0.025
"""A point of a curve covers this many seconds, or else this share of the traffic before it."""
CHUNK = 10_000
"""The windows whose positions are in memory at once."""


@dataclass
class _Interval:
    """Sums over the windows whose moments fall in one interval of every recording."""

    sums: defaultdict[str, float]
    windows: int = 0
    last: float = 0.0
    """The seconds of traffic before its latest window."""


class Replay:
    """The state of a replay. `play` advances it, and the other members can be read meanwhile."""

    def __init__(
        self, predictor: Predictor, recordings: Sequence[Windows], coverage: float
    ) -> None:
        """`recordings` has the windows to score, of one scene each. Their timelines are played."""
        self._predictor, self._recordings, self.coverage = predictor, recordings, coverage
        self._intervals: dict[int, _Interval] = {}
        self._longest = max(recordings, key=lambda each: len(each.rows))
        self.stream = predictor.stream(coverage=coverage, learn=True)
        """The learning stream of the recording with the most windows."""
        self.snapshots = Snapshots(self._longest)
        self.alarms: list[dict[str, Any]] = []
        """Rows of `alarms.csv`, without the model and the domain."""
        self.counts = Counter[str](total=sum(len(each.rows) for each in recordings))
        """Windows: the `total`, those `played` so far, and of these the `missed` by the stream."""
        self.seconds = 0.0
        """Of the traffic played so far, in all recordings."""

    def play(self) -> Iterator[None]:
        """Play each recording through new streams, and yield after each frame."""
        for number, windows in enumerate(self._recordings, start=1):
            yield from self._play(number, windows)

    def curves(self) -> list[dict[str, Any]]:
        """Return rows of `replay.csv`, without the model and the domain."""
        return [
            {"second": each.last, "metric": name, "value": value}
            for _, each in sorted(self._intervals.items())
            for means in [{name: total / each.windows for name, total in each.sums.items()}]
            for name, value in {WINDOWS: each.windows, **means}.items()
        ]

    def _play(self, number: int, windows: Windows) -> Iterator[None]:
        predictor, is_shown = self._predictor, windows is self._longest
        learning = self.stream if is_shown else predictor.stream(coverage=self.coverage)
        streams = {REPLAY: learning, EVERYONE: predictor.stream(self.coverage, learn=False)}
        scenes, moments = _scenes(windows), set(windows.moment.tolist())
        traffic = previous = 0.0
        for moment, frame in frames_of(windows.timeline, predictor.model.shape.step):
            passed, previous = min(frame.time - previous, MAX_PAUSE), frame.time
            traffic, self.seconds = round(traffic + passed, 6), self.seconds + passed
            if moment in moments:
                agents, tracks = next(scenes)
                forecasts = {group: each.update(*frame) for group, each in streams.items()}
                self._score(traffic, forecasts, agents, tracks[:, windows.observe :], learning)
                if is_shown:
                    self.snapshots.offer(
                        moment, traffic, learning, forecasts[REPLAY], agents, tracks
                    )
            else:
                for each in streams.values():
                    each.observe(*frame)
            for alarm in (each for each in learning.alarms if each.time == frame.time):
                when = {"recording": number, "time": round(alarm.time, 3)}
                what = {"kind": alarm.kind, "stale": int(alarm.stale), "message": alarm.message}
                self.alarms.append({**when, "second": traffic, **what})
            yield

    def _score(
        self,
        traffic: float,
        forecasts: dict[Group, LiveForecast],
        agents: Ints,
        futures: Floats,
        learning: Stream,
    ) -> None:
        known = np.isin(agents, forecasts[REPLAY].agents)
        self.counts.update(played=len(agents), missed=int((~known).sum()))
        if not (count := int(known.sum())):
            return
        interval = self._intervals.setdefault(interval_of(traffic), _Interval(defaultdict(float)))
        interval.windows, interval.last = interval.windows + count, max(interval.last, traffic)
        for group, forecast in forecasts.items():
            for name, values in _scores(forecast, agents[known], futures[known]).items():
                interval.sums[group.name(name)] += float(values.sum(dtype=np.float64))
        if learning.memory is not None:
            interval.sums[REMEMBERED] += count * len(learning.memory)


def interval_of(traffic: float) -> int:
    """Return the index of the curves' point for so many seconds of traffic.

    >>> interval_of(9.9), interval_of(10), interval_of(3600), interval_of(86_400)
    (0, 1, 128, 257)
    """
    if traffic < (even := INTERVAL / GROWTH):
        return int(traffic / INTERVAL)
    return int(1 / GROWTH + np.log(traffic / even) / np.log1p(GROWTH))


def _scenes(windows: Windows) -> Iterator[tuple[Ints, Floats]]:
    """Yield the agents [A] of each scene, and their positions [A, observe + predict, 2]."""
    chunks = offsets_of(windows.sizes)[:-1] // CHUNK
    for chunk in np.unique(chunks):
        part = windows.where(chunks == chunk)
        agents, ends = part.timeline.tracks.agent[part.rows], np.cumsum(part.sizes)[:-1]
        yield from zip(np.split(agents, ends), np.split(part.scenes().positions, ends), strict=True)


def _scores(forecast: LiveForecast, agents: Ints, futures: Floats) -> dict[str, Floats]:
    """Return each metric [A] of some of a forecast's agents, given their futures [A, T, 2]."""
    row_of = {agent: row for row, agent in enumerate(forecast.agents)}
    rows = np.array([row_of[agent] for agent in agents.tolist()])
    mixture, thresholds = forecast.regions.mixture.only(rows), forecast.regions.thresholds[rows]
    # A sweep's quicker area would differ slightly from the stream's own.
    return errors_by_agent(Regions(mixture, thresholds), futures, AREA_POINTS)
