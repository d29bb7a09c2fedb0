"""The Optuna study of a search: sampling settings and pruning trials."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import StaticPool

from shiftlab.config.experiment import Search
from shiftlab.config.models import Dimension, ModelPlan
from shiftlab.storage.trials import Trial, TrialHistory

RANDOM_TRIALS = 5
"""TPE samples at random until this many trials have ended."""
PRUNING_STEPS = range(3, 6)
"""The validations at which a trial can be pruned. Earlier scores are noisy; later saves little."""
KEEP_BEST, KEEP_LATEST = 25, 100
"""How many of the best and of the latest trials a rebuilt study keeps."""
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class _RunningTrial:
    trial: Trial
    optuna_trial: optuna.Trial
    reported: int = 0


class ModelStudy:
    """One model's study. It lives in memory, and is rebuilt from the run's trial records."""

    def __init__(self, model: ModelPlan, search: Search, history: TrialHistory) -> None:
        self.model, self._search, self.history = model, search, history
        self._distributions = {key: _distribution(each) for key, each in model.space.items()}
        self._running: dict[int, _RunningTrial] = {}
        self._rebuild()

    def start(self, trial: Trial) -> None:
        """Start a trial. A new one gets the defaults if it is the first, or else a TPE sample."""
        if len(self.history.ended) >= self._rebuilt_at + KEEP_LATEST:
            self._rebuild()
        earlier = len(self.history.ended) + len(self._running)
        if not trial.settings and not earlier:
            trial.settings = {key: getattr(self.model.settings, key) for key in self._distributions}
        # A seed for each trial keeps a resumed search from proposing its first settings again.
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=(self._search.seed * 1_000_003 + earlier) % 2**32
        )
        self._ask(trial)

    def should_prune(self, trial: Trial) -> bool:
        """Report the trial's new scores, and return whether to prune it."""
        running = self._running[trial.number]
        if len(trial.curve) <= running.reported:
            return False
        for step in range(running.reported, len(trial.curve)):
            running.optuna_trial.report(trial.curve[step], step + 1)
        running.reported = len(trial.curve)
        return len(trial.curve) in PRUNING_STEPS and running.optuna_trial.should_prune()

    def finish(self, trial: Trial) -> None:
        score = trial.score if trial.state == "complete" else None
        state = _STATES.get(trial.state, TrialState.FAIL)
        self._study.tell(self._running.pop(trial.number).optuna_trial, score, state)

    def _ask(self, trial: Trial) -> None:
        if trial.settings:
            self._study.enqueue_trial(trial.settings)
        optuna_trial = self._study.ask(self._distributions)
        trial.settings = optuna_trial.params
        self._running[trial.number] = _RunningTrial(trial, optuna_trial)

    def _rebuild(self) -> None:
        """Rebuild the study from the best and latest trials, as Optuna slows down with size."""
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
        self._study = optuna.create_study(
            direction="minimize",
            pruner=pruner if self._search.early_stopping else optuna.pruners.NopPruner(),
        )
        ended = self.history.ended
        kept = {t.number: t for t in (*self.history.ranking[:KEEP_BEST], *ended[-KEEP_LATEST:])}
        self._study.add_trials(_frozen(self.model, kept.values()))
        self._rebuilt_at = len(ended)
        for running in list(self._running.values()):
            self._ask(running.trial)


def export_studies(studies: Iterable[ModelStudy]) -> bytes:
    """Return the ended trials as an SQLite file that optuna-dashboard opens."""
    with closing(sqlite3.connect(":memory:")) as database:
        options = {"creator": lambda: database, "poolclass": StaticPool}
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=options)
        for study in studies:
            name = study.model.name
            copy = optuna.create_study(storage=storage, study_name=name, direction="minimize")
            copy.add_trials(_frozen(study.model, study.history.ended))
        storage.remove_session()
        return database.serialize()


def importance(model: ModelPlan, trials: Iterable[Trial]) -> dict[str, float]:
    """Return each searched setting's PED-ANOVA importance for the best quarter of the trials."""
    study = optuna.create_study(direction="minimize")
    study.add_trials(_frozen(model, trials))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _frozen(model: ModelPlan, trials: Iterable[Trial]) -> Iterator[FrozenTrial]:
    """Convert ended trials to Optuna's, in the order of their numbers."""
    distributions = {key: _distribution(each) for key, each in model.space.items()}
    for trial in sorted(trials, key=lambda trial: trial.number):
        yield optuna.trial.create_trial(
            state=_STATES.get(trial.state, TrialState.FAIL),
            value=trial.score,
            params=trial.settings,
            distributions=distributions,
            intermediate_values=dict(enumerate(trial.curve, start=1)),
            user_attrs={"trial": trial.number, "seconds": trial.seconds, "cause": trial.cause},
        )


def _distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
    if isinstance(dimension, list):
        return optuna.distributions.CategoricalDistribution(dimension)
    low, high = dimension.low, dimension.high
    if isinstance(low, int) and isinstance(high, int):
        return optuna.distributions.IntDistribution(low, high, log=dimension.log)
    return optuna.distributions.FloatDistribution(low, high, log=dimension.log)
