"""Jobs and the events that they report. They are sent between processes, and need no torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

from shiftlab.config.selection import MEAN, SelectionRule
from shiftlab.metrics.scorer import Scorer
from shiftlab.plugins.code import Code
from shiftlab.storage.tables import Row

VALIDATIONS = 10
"""How often a model is validated during a training of full length."""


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
    divisor: int = 1
    """The training has 1 / `divisor` of the full length. `settings` has the shortened length."""

    def __str__(self) -> str:
        if self.trial is None:
            return f"{self.model} seed {self.seed}"
        length, seed = f" at 1/{self.divisor}" * (self.divisor > 1), f" seed {self.seed}"
        return f"{self.model} trial {self.trial}{length}{seed * bool(self.seed)}"

    @property
    def slug(self) -> str:
        """Its name in file names."""
        return str(self).replace(" ", "-").replace("/", "-")

    @property
    def validations(self) -> int:
        return max(1, VALIDATIONS // self.divisor)

    @property
    def leaves_one_out(self) -> bool:
        """Whether it trains one model without each domain."""
        return self.rule.leaves_one_out and self.trial is not None

    @property
    def can_become_final(self) -> bool:
        """Whether it is a trial that trains exactly as the final model of its settings would."""
        return self.trial is not None and self.divisor == 1 and not self.leaves_one_out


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
    blocks: tuple[float, ...] = ()
    """The score's jackknife pseudo-values over blocks of scenes. Their spread gives its noise."""
    checkpoint: bytes = field(default=b"", repr=False, compare=False)
    """The state to resume from. Empty if the previous checkpoint was very recent."""


@dataclass(frozen=True)
class Finished:
    """The job has succeeded. A trial has no weights and no results."""

    weights: bytes = b""
    results: list[Row] = field(default_factory=list)
    probes: list[Row] = field(default_factory=list)
    influences: list[Row] = field(default_factory=list)
    checkpoint: bytes = field(default=b"", repr=False, compare=False)
    """The last state of a trial that `can_become_final`."""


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
