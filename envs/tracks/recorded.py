"""Cut new scenes from a place's recordings, for a shift or for adaptation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.tracks.overlap import Fingerprint, TrackSummary
from shiftlab.envs.tracks.timeline import Timeline, check_upsampling
from shiftlab.envs.tracks.windows import Windows, WindowSpec


@dataclass(frozen=True)
class RecordedPlace:
    """The recordings of one place. Calling it returns scenes, as a simulator would."""

    timelines: Sequence[Timeline]
    spec: WindowSpec
    scenes: Callable[[Windows], Scenes] = Windows.scenes
    adapted_on: tuple[Fingerprint, ...] = ()
    """Tracks that a model was adapted on. They are removed from both halves."""

    def __call__(self, part: str, params: Mapping[str, float]) -> Scenes:
        """Return a part's scenes. `speed` scales the playback, and `density` drops agents."""
        density, speed = params.get("density", 1), params.get("speed", 1)
        if density > 1:
            raise DataError("A recording cannot be made denser: density must be at most 1")
        found = []
        for timeline in self.part(part):
            if density < 1:
                agents, agent = np.unique(timeline.tracks.agent, return_inverse=True)
                kept = np.random.default_rng(0).random(len(agents)) < density
                timeline = timeline.where(kept[agent])
            timeline = replace(timeline, step=speed * timeline.step)
            check_upsampling(timeline.tracks.name, float(timeline.interval.min()), timeline.step)
            found.append(self.scenes(self.spec.windows(timeline)))
        return Scenes.concatenate(found)

    def part(self, part: str) -> list[Timeline]:
        """Return the `early` or `late` half of each recording, or all of it for other parts."""
        if part not in ("early", "late"):
            return list(self.timelines)
        halves = []
        for timeline in self.timelines:
            is_early = timeline.tracks.frame < self._middle(timeline)
            early, late = timeline.where(is_early), timeline.where(~is_early)
            half = early if part == "early" else self._without_copies(late, early)
            for known in self.adapted_on:
                half = half.where(~known.covers(half)) if len(half.tracks.frame) else half
            halves.append(half)
        return halves

    def _without_copies(self, late: Timeline, early: Timeline) -> Timeline:
        """Remove from the later half any copies of the earlier half."""
        known = TrackSummary.of([early]).fingerprint
        if known.curved().overlaps(Fingerprint.of([late], known.cell).curved()):
            return late.where(~known.covers(late))
        return late

    def _middle(self, timeline: Timeline) -> float:
        """Return the frame that has about as many scenes before it as after it."""
        starts = self.spec.windows(timeline).start
        first = float(np.median(starts)) if len(starts) else 0
        return timeline.step * (first + (self.spec.observe + self.spec.predict) / 2)
