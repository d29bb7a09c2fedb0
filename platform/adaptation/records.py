"""The options and the results of an adaptation. This module does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.tables import Data
from shiftlab.envs.domain import Domain
from shiftlab.storage.run import Run
from shiftlab.storage.tables import Row

DEFAULT_SHOTS = (16, 64, 256)


@dataclass(frozen=True)
class AdaptationRequest:
    """The checked arguments of `shiftlab.adapt`."""

    domain: str | None
    data: Data | None
    read: Mapping[str, Any] | None
    models: str | Sequence[str]
    shots: Sequence[int]
    methods: Sequence[str]
    compare: bool
    adapted: str | None = None

    def __post_init__(self) -> None:
        if any(count < 0 for count in self.shots):
            raise ShiftlabError("--shots: a number of scenes cannot be negative")
        if self.shots and not any(self.shots) and "scratch" in self.methods:
            raise ShiftlabError("--shots: training from scratch takes at least one scene")
        if self.compare and self.methods:
            raise ShiftlabError("--compare takes every method. Give it or --method, not both")

    def counts(self, target: Domain, available: int, whole: bool) -> list[int]:
        """Return the numbers of scenes to adapt on, in ascending order and including 0.

        With `whole`, the defaults end with all that are available.
        """
        if max(self.shots, default=0) > available:
            raise ShiftlabError(f"--shots: {target} has only {available} scenes to adapt on")
        usual = (min(count, available) for count in (*DEFAULT_SHOTS, available * whole))
        return sorted({0, *(self.shots or usual)})


@dataclass(frozen=True)
class CurvePoint:
    """The scores of one model and seed, after adapting with one method on `shots` scenes."""

    model: str
    method: str
    shots: int
    rows: list[Row]
    seconds: float
    tuned: bool
    standardised: bool
    holds_tracks: bool


@dataclass(frozen=True)
class AdaptationResult:
    """The result of adapting the models of one run to one domain."""

    run: Run
    target: Domain
    tested: Domain
    """The target, or the part of it that was not adapted on."""
    points: list[CurvePoint]
    pictures: list[Path]

    @property
    def table(self) -> pd.DataFrame:
        return self.run.adaptation.frame([row for point in self.points for row in point.rows])

    def seconds(self, shots: int) -> dict[str, float]:
        """Return the mean time to adapt on this many scenes, for each "model method"."""
        timed = [(f"{p.model} {p.method}", p.seconds) for p in self.points if p.shots == shots]
        return {name: fmean(s for each, s in timed if each == name) for name, _ in timed}
