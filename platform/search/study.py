"""Optuna's part in a search: which settings to try, and which trials to stop."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from shiftlab.config.experiment import Search
from shiftlab.config.models import ModelPlan
from shiftlab.models.settings import Range
from shiftlab.runs.files import replacing
from shiftlab.runs.trials import Trial

RANDOM_TRIALS = 5
"""Trials that end before the sampler starts to model the scores."""
STOPPING_CHECKS = range(3, 6)
"""Earlier scores say too little. Later, stopping saves little and loses a result."""
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}

optuna.logging.set_verbosity(optuna.logging.ERROR)


class ModelStudy:
    """One model's study. It lives in memory, and is rebuilt from the run's trial records."""

    def __init__(self, model: ModelPlan, search: Search, history: Iterable[Trial]) -> None:
        self.model, self._seed = model, search.seed
        self._distributions = {key: _distribution(span) for key, span in model.space.items()}
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
        self._study = optuna.create_study(
            study_name=model.name,
            direction="minimize",
            pruner=pruner if search.early_stopping else optuna.pruners.NopPruner(),
        )
        self._study.add_trials([self.frozen(t) for t in history if t.state != "running"])
        self._open: dict[int, optuna.Trial] = {}

    def start(self, trial: Trial) -> None:
        """Open a trial. If it has no settings yet, choose them: the defaults first, then by TPE."""
        earlier = len(self._study.get_trials(deepcopy=False))
        if trial.settings or not earlier:
            defaults = {key: getattr(self.model.settings, key) for key in self._distributions}
            self._study.enqueue_trial(trial.settings or defaults)
        # A seed for each trial keeps a resumed search from proposing its first settings again.
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=(self._seed * 1_000_003 + earlier) % 2**32
        )
        opened = self._open[trial.number] = self._study.ask(self._distributions)
        trial.settings = opened.params

    def falls_behind(self, trial: Trial) -> bool:
        """Report the trial's latest score, and tell whether to stop it."""
        opened = self._open[trial.number]
        opened.report(trial.curve[-1], len(trial.curve))
        return len(trial.curve) in STOPPING_CHECKS and opened.should_prune()

    def finish(self, trial: Trial) -> None:
        score = trial.score if trial.state == "complete" else None
        state = _STATES.get(trial.state, TrialState.FAIL)
        self._study.tell(self._open.pop(trial.number), score, state)

    def frozen(self, trial: Trial) -> FrozenTrial:
        return optuna.trial.create_trial(
            state=_STATES.get(trial.state, TrialState.FAIL),
            value=trial.score,
            params=trial.settings,
            distributions=self._distributions,
            intermediate_values=dict(enumerate(trial.curve, start=1)),
            user_attrs={"trial": trial.number, "seconds": trial.seconds, "cause": trial.cause},
        )


def export_studies(studies: Iterable[ModelStudy], trials: list[Trial], path: Path) -> None:
    """Write the ended trials to an SQLite file that optuna-dashboard opens."""
    with replacing(path) as draft:
        from sqlalchemy import URL

        url = URL.create("sqlite", database=str(draft)).render_as_string()
        storage = optuna.storages.RDBStorage(url)
        for study in studies:
            name = study.model.name
            copy = optuna.create_study(storage=storage, study_name=name, direction="minimize")
            ended = [t for t in trials if t.model == name and t.state != "running"]
            copy.add_trials(map(study.frozen, ended))
        storage.remove_session()
        storage.engine.dispose()


def _distribution(span: Range | list[Any]) -> BaseDistribution:
    if isinstance(span, list):
        return CategoricalDistribution(span)
    if isinstance(span.low, int) and isinstance(span.high, int):
        return IntDistribution(span.low, span.high, log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)
