"""The trials of a run's searches, and the importance of each setting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec

from shiftlab.analysis.results import Results
from shiftlab.config.models import ModelPlan
from shiftlab.storage.trials import Trial, TrialHistory, TrialLog

MIN_TRIALS = 5
"""Importances need at least this many scored trials."""


@dataclass(frozen=True)
class SearchResult:
    label: str
    plan: ModelPlan
    history: TrialHistory
    best_trial: Trial
    unit: str
    """The unit of the scores, or "" if they are not lengths."""

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.history.ended if trial.score is not None]

    def importance(self) -> dict[str, float]:
        """Return each setting's importance. A pruned trial counts with the score it reached."""
        if len(self.scored) < MIN_TRIALS or not find_spec("optuna"):
            return {}
        from shiftlab.execution.study import importance

        return importance(self.plan, [replace(trial, state="complete") for trial in self.scored])


def searches_of(results: Results) -> Iterator[SearchResult]:
    for split in results.splits:
        run, log = split.run, TrialLog(split.run.store)
        unit = results.unit * run.experiment.scorer.metric.is_length
        for name, plan in run.experiment.models.items():
            if winner := log.histories[name].best_trial:
                label = ", ".join(filter(None, [split.prefix + name, split.description]))
                yield SearchResult(label, plan, log.histories[name], winner, unit)
