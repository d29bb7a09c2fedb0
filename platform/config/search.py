"""The section `search` of a sweep file."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from shiftlab.config.selection import RuleNames
from shiftlab.core.validators import OneOrMore
from shiftlab.metrics.scorer import Scorer

MAX_TRIALS = 100_000


class Search(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    trials: int | None = Field(None, ge=0, le=MAX_TRIALS)
    """How many settings are tried for each model. By default, that depends on their cost."""
    minutes: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The wall time that all searches together may add to the final trainings."""
    early_stopping: bool = True
    """Rank the trials by short trainings. Otherwise each is trained at full length."""
    start_from: Annotated[tuple[str, ...], OneOrMore] = ()
    """Earlier runs, whose best settings are tried first."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The seed of the sampler."""
    selection: RuleNames = ("mean",)
    """Each trained model under `models` is searched once for each of these rules."""
    metric: Annotated[str, AfterValidator(lambda name: str(Scorer.parse(name)))] = str(Scorer())
    """The metric that ranks trials, checkpoints, adaptations and models."""
