"""Optuna's part in a search: which settings to try, and which trials to stop."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import StaticPool

from shiftlab.config.experiment import Search
from shiftlab.config.models import ModelPlan
from shiftlab.models.settings import Range
from shiftlab.storage.trials import Trial, TrialHistory, TrialLog

RANDOM_TRIALS = 5
"""Trials that end before the sampler starts to model the scores."""
STOPPING_CHECKS = range(3, 6)
"""Earlier scores say too little. Later, stopping saves little and loses a result."""
BEST, LATEST = 25, 100
"""The sampler and the pruner always know so many of the best and of the latest trials."""
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class _Open:
    trial: Trial
    asked: optuna.Trial
    reported: int = 0


class ModelStudy:
    """One model's study. It lives in memory, and is rebuilt from the run's trial records."""

    def __init__(self, model: ModelPlan, search: Search, histories: TrialHistory) -> None:
        self.model, self._search, self._standings = model, search, histories
        self._distributions = {key: _distribution(span) for key, span in model.space.items()}
        self._open: dict[int, _Open] = {}
        self._rebuild()

    def start(self, trial: Trial) -> None:
        """Open a trial. If it has no settings yet, choose them: the defaults first, then by TPE."""
        if len(self._standings.ended) >= self._rebuilt_at + LATEST:
            self._rebuild()
        earlier = len(self._standings.ended) + len(self._open)
        if not trial.settings and not earlier:
            trial.settings = {key: getattr(self.model.settings, key) for key in self._distributions}
        # A seed for each trial keeps a resumed search from proposing its first settings again.
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=(self._search.seed * 1_000_003 + earlier) % 2**32
        )
        self._ask(trial)

    def falls_behind(self, trial: Trial) -> bool:
        """Report the trial's new scores, and tell whether to stop it."""
        opened = self._open[trial.number]
        if len(trial.curve) <= opened.reported:
            return False
        for step in range(opened.reported, len(trial.curve)):
            opened.asked.report(trial.curve[step], step + 1)
        opened.reported = len(trial.curve)
        return len(trial.curve) in STOPPING_CHECKS and opened.asked.should_prune()

    def finish(self, trial: Trial) -> None:
        score = trial.score if trial.state == "complete" else None
        state = _STATES.get(trial.state, TrialState.FAIL)
        self._study.tell(self._open.pop(trial.number).asked, score, state)

    def _ask(self, trial: Trial) -> None:
        if trial.settings:
            self._study.enqueue_trial(trial.settings)
        asked = self._study.ask(self._distributions)
        self._open[trial.number], trial.settings = _Open(trial, asked), asked.params

    def _rebuild(self) -> None:
        """Optuna's work for a trial grows with its study. So a long search forgets poor trials."""
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
        self._study = optuna.create_study(
            direction="minimize",
            pruner=pruner if self._search.early_stopping else optuna.pruners.NopPruner(),
        )
        ended = self._standings.ended
        kept = {t.number: t for t in (*self._standings.ranking[:BEST], *ended[-LATEST:])}
        self._study.add_trials([self.frozen(kept[number]) for number in sorted(kept)])
        self._rebuilt_at = len(ended)
        for opened in list(self._open.values()):
            self._ask(opened.trial)

    def frozen(self, trial: Trial) -> FrozenTrial:
        return optuna.trial.create_trial(
            state=_STATES.get(trial.state, TrialState.FAIL),
            value=trial.score,
            params=trial.settings,
            distributions=self._distributions,
            intermediate_values=dict(enumerate(trial.curve, start=1)),
            user_attrs={"trial": trial.number, "seconds": trial.seconds, "cause": trial.cause},
        )


def export_studies(studies: Iterable[ModelStudy], log: TrialLog) -> bytes:
    """Return the ended trials as an SQLite file that optuna-dashboard opens."""
    with closing(sqlite3.connect(":memory:")) as database:
        options = {"creator": lambda: database, "poolclass": StaticPool}
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=options)
        for study in studies:
            name = study.model.name
            copy = optuna.create_study(storage=storage, study_name=name, direction="minimize")
            ended = sorted(log.histories[name].ended, key=lambda trial: trial.number)
            copy.add_trials(map(study.frozen, ended))
        storage.remove_session()
        return database.serialize()


def importance(model: ModelPlan, trials: Iterable[Trial]) -> dict[str, float]:
    """Return each searched setting's share in what sets the best quarter of the trials apart."""
    study = optuna.create_study(direction="minimize")
    study.add_trials(map(ModelStudy(model, Search(), TrialHistory()).frozen, trials))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _distribution(span: Range | list[Any]) -> BaseDistribution:
    if isinstance(span, list):
        return CategoricalDistribution(span)
    if isinstance(span.low, int) and isinstance(span.high, int):
        return IntDistribution(span.low, span.high, log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)
