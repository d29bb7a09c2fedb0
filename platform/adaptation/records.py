"""What is asked of an adaptation, and what it gives. None of this imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.domain import Domain
from shiftlab.storage.run import Run
from shiftlab.storage.tables import Row

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_SHOTS = (16, 64, 256)


@dataclass(frozen=True)
class AdaptationRequest:
    shots: Sequence[int]
    methods: Sequence[str]
    """A model that has none of these gets its usual ones."""
    compare: bool
    """Whether each model gets every method that it has."""

    def __post_init__(self) -> None:
        if any(count < 0 for count in self.shots):
            raise ShiftlabError("--shots: a number of scenes cannot be negative")
        if self.shots and not any(self.shots) and "scratch" in self.methods:
            raise ShiftlabError("--shots: training from scratch takes at least one scene")
        if self.compare and self.methods:
            raise ShiftlabError("--compare takes every method. Give it or --method, not both")

    def counts(self, target: Domain, available: int) -> list[int]:
        """Return the numbers of scenes to adapt on, from zero."""
        if max(self.shots, default=0) > available:
            raise ShiftlabError(f"--shots: {target} has only {available} scenes to adapt on")
        return sorted({0, *(self.shots or (min(count, available) for count in DEFAULT_SHOTS))})


@dataclass(frozen=True)
class CurvePoint:
    """One model, adapted once."""

    model: str
    seed: int
    method: str
    shots: int
    rows: list[Row]
    seconds: float
    kept_source: bool


@dataclass(frozen=True)
class AdaptationResult:
    """The models of one run, adapted to one domain."""

    run: Run
    target: Domain
    tested: Domain
    """The target, or the part of it that was not adapted on."""
    points: list[CurvePoint]
    pictures: list[Path]

    @property
    def table(self) -> pd.DataFrame:
        return self.run.adaptation.frame([row for point in self.points for row in point.rows])
