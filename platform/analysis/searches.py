"""What each searched setting did to the validation score."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec

from shiftlab.analysis.results import Results
from shiftlab.config.models import ModelPlan
from shiftlab.storage.trials import Trial, TrialHistory, TrialLog

FEWEST_TRIALS = 5
"""With fewer, no importance is given."""


@dataclass(frozen=True)
class SearchResult:
    label: str
    plan: ModelPlan
    histories: TrialHistory
    winner: Trial
    unit: str
    """Of the scores, if they are lengths."""

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.histories.ended if trial.score is not None]

    def importance(self) -> dict[str, float]:
        """A stopped trial counts with the score that it had reached."""
        if len(self.scored) < FEWEST_TRIALS or not find_spec("optuna"):
            return {}
        from shiftlab.execution.study import importance

        return importance(self.plan, [replace(trial, state="complete") for trial in self.scored])


def searches_of(results: Results) -> Iterator[SearchResult]:
    for part in results.parts:
        log = TrialLog(part.run.store)
        unit = results.unit * part.run.experiment.scorer.metric.is_length
        for name, plan in part.run.experiment.models.items():
            if winner := log.histories[name].winner:
                label = part.prefix + name + f", with {part.place} held out" * bool(part.place)
                yield SearchResult(label, plan, log.histories[name], winner, unit)
