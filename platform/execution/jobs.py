"""A unit of work, and what it reports. These travel between processes and import no torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from shiftlab.config.selection import MEAN, SelectionRule
from shiftlab.metrics.scorer import Scorer
from shiftlab.plugins.code import Code
from shiftlab.storage.tables import Row

CHECKS = 10
"""How often a model is validated during its training."""


@dataclass(frozen=True)
class Job:
    """Train one model: as a trial of a search, or as a final model that is tested and kept."""

    model: str
    seed: int
    trial: int | None
    kind: str = field(compare=False)
    settings: dict[str, Any] = field(compare=False)
    code: Code | None = field(default=None, repr=False, compare=False)
    """Of a user's own model. It travels with the job, so no worker needs the file."""
    rule: SelectionRule = field(default=MEAN, compare=False)
    scorer: Scorer = field(default=Scorer(), compare=False)
    checkpoint: bytes = field(default=b"", repr=False, compare=False)
    """Where to go on from. The job then first repeats the checks that it has already reported."""

    def __str__(self) -> str:
        which = f"seed {self.seed}" if self.trial is None else f"trial {self.trial}"
        return f"{self.model} {which}"

    @property
    def slug(self) -> str:
        """Its name in file names."""
        return str(self).replace(" ", "-")


@dataclass(frozen=True)
class Validation:
    """A validation during training."""

    share: float
    loss: float
    score: float
    """The job's metric, combined over domains by its selection rule."""
    seconds: float = 0.0
    """How long the job has worked, over all its starts."""
    checkpoint: bytes = field(default=b"", repr=False, compare=False)
    """All that the job needs to go on from here. Checks in quick succession have none."""


@dataclass(frozen=True)
class Finished:
    """The end of a job. A trial's has no contents."""

    weights: bytes = b""
    results: list[Row] = field(default_factory=list)
    probes: list[Row] = field(default_factory=list)
    influences: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Failed:
    state: Literal["diverged", "failed"]
    cause: str
    details: str = ""


@dataclass(frozen=True)
class WorkerLost:
    """A process of the job has ended, through no error of its code. It may be tried again."""

    cause: str
    details: str = ""


Event = Validation | Finished | Failed | WorkerLost
