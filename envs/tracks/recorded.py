"""A recorded place, from which scenes are cut anew for a shift or for adaptation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.tracks.known import Known
from shiftlab.envs.tracks.overlap import Fingerprint
from shiftlab.envs.tracks.timeline import Timeline, check_upsampling
from shiftlab.envs.tracks.windows import Cutter, Windows

RECORDED_KNOBS = ("density", "speed")


@dataclass(frozen=True)
class Recorded:
    timelines: Sequence[Timeline]
    cutter: Cutter
    scenes: Callable[[Windows], Scenes] = Windows.scenes
    tuned_on: Fingerprint | None = None
    """Tracks that a model was adapted on. The later half is without them."""

    def __call__(self, part: str, knobs: Mapping[str, float]) -> Scenes:
        """Cut a part. `speed` plays it faster or slower, and `density` leaves out agents."""
        density, speed = knobs.get("density", 1), knobs.get("speed", 1)
        if density > 1:
            raise DataError("A recording cannot be made denser: density must be at most 1")
        found = []
        for timeline in self.part(part):
            if density < 1:
                agents, agent = np.unique(timeline.tracks.agent, return_inverse=True)
                kept = np.random.default_rng(0).random(len(agents)) < density
                timeline = timeline.where(kept[agent])
            timeline = replace(timeline, step=speed * timeline.step)
            check_upsampling(timeline.tracks.name, timeline.interval.min(), timeline.step)
            found.append(self.scenes(self.cutter.windows(timeline)))
        return Scenes.concatenate(found)

    def part(self, part: str) -> list[Timeline]:
        """Return the `early` or the `late` half of each recording, or for any other part all."""
        if part not in ("early", "late"):
            return list(self.timelines)
        halves = []
        for timeline in self.timelines:
            is_early = timeline.tracks.frame < self._middle(timeline)
            early, late = timeline.where(is_early), timeline.where(~is_early)
            halves.append(early if part == "early" else self._unseen(late, early))
        return halves

    def _unseen(self, late: Timeline, early: Timeline) -> Timeline:
        """Take out of a later half what the earlier one has too, and what was tuned on."""
        known = Known.of([early]).fingerprint
        if known.curved().overlaps(Fingerprint.of([late], known.cell).curved()):
            late = late.where(~known.covers(late))
        return late.where(~self.tuned_on.covers(late)) if self.tuned_on else late

    def _middle(self, timeline: Timeline) -> float:
        """Return the frame that has about as many scenes before it as after it."""
        starts = self.cutter.windows(timeline).start
        first = float(np.median(starts)) if len(starts) else 0
        return timeline.step * (first + (self.cutter.observe + self.cutter.predict) / 2)
