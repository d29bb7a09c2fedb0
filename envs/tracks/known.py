"""What a run remembers of its training tracks, so that it can judge new ones without them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.overlap import Fingerprint, cell_for
from shiftlab.envs.tracks.timeline import Timeline


@dataclass(frozen=True)
class Known:
    magnitude: Magnitude
    fingerprint: Fingerprint

    @classmethod
    def of(cls, timelines: Sequence[Timeline]) -> Known:
        magnitude = Magnitude.of(max(timelines, key=lambda each: len(each.tracks.frame)))
        return cls(magnitude, Fingerprint.of(timelines, cell_for(magnitude)))
