"""Jobs and the events that they report. They are sent between processes, and need no torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

from shiftlab.config.selection import MEAN, SelectionRule
from shiftlab.metrics.scorer import Scorer
from shiftlab.plugins.code import Code
from shiftlab.storage.tables import Row

VALIDATIONS = 10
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
    """The source of a user's model. It is sent with the job, so workers do not need the file."""
    rule: SelectionRule = field(default=MEAN, compare=False)
    scorer: Scorer = field(default=Scorer(), compare=False)
    checkpoint: bytes = field(default=b"", repr=False, compare=False)
    """The state to resume from. A resumed job first reports its earlier validations again."""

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
    """The part of the training that is done, up to 1."""
    loss: float
    score: float
    """The job's metric, combined over domains by its selection rule."""
    seconds: float = 0.0
    """The job's running time so far, summed over restarts."""
    checkpoint: bytes = field(default=b"", repr=False, compare=False)
    """The state to resume from. Empty if the previous checkpoint was very recent."""


@dataclass(frozen=True)
class Finished:
    """The job has succeeded. For a trial, all fields are empty."""

    weights: bytes = b""
    results: list[Row] = field(default_factory=list)
    probes: list[Row] = field(default_factory=list)
    influences: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Failed:
    """The job has diverged or raised an exception."""

    state: Literal["diverged", "failed"]
    cause: str
    details: str = ""


@dataclass(frozen=True)
class WorkerLost:
    """A process of the job has died without an exception. The job may be retried."""

    cause: str
    details: str = ""


Event = Validation | Finished | Failed | WorkerLost
