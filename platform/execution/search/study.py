"""Optuna's part in a search: proposing settings, and exporting the trials."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import product
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import StaticPool

from shiftlab.config.models import ModelPlan
from shiftlab.config.space import Dimension, is_whole
from shiftlab.models.settings import Range
from shiftlab.storage.trials import Trial, TrialHistory

RANDOM_TRIALS = 10
GUIDING_DIVISORS = (1, 3)
"""TPE proposes settings once `RANDOM_TRIALS` have a score at one of these lengths.

Guided by shorter trainings, it homes in on what only they favour, such as too high a learning rate.
"""
KEEP_DEFAULT = 0.5
"""Every other random trial keeps each setting's default with this probability."""
KEEP_BEST, KEEP_LATEST = 25, 100
"""TPE knows this many of the best and of the latest trials, as it slows down with their number."""
MAX_DRAWS = 20
"""After this many proposals that were all tried before, the next untried one is taken."""
_STATES = {"complete": TrialState.COMPLETE, "diverged": TrialState.FAIL, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def propose(model: ModelPlan, history: TrialHistory, seed: int) -> dict[str, Any]:
    """Return settings that no trial has.

    The result depends only on the arguments, so a resumed search proposes what it would have.
    """
    rng = np.random.default_rng([seed, len(history.trials)])
    study = optuna.create_study(direction="minimize")
    guide = next((d for d in GUIDING_DIVISORS if len(history.rungs[d]) >= RANDOM_TRIALS), None)
    if guide:
        best, latest = history.rungs[guide][:KEEP_BEST], history.trials[-KEEP_LATEST:]
        study.add_trials(_scored(model, {t.number: t for t in (*best, *latest)}.values(), guide))
    study.sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_TRIALS, seed=int(rng.integers(2**32)), constant_liar=False
    )
    for _ in range(MAX_DRAWS):
        settings = study.ask(distributions_of(model)).params
        if not guide and len(history.trials) % 2:
            settings |= {k: v for k, v in model.defaults.items() if rng.random() < KEEP_DEFAULT}
        if not history.has_tried(settings):
            return settings
    return next(settings for settings in _grid(model, rng) if not history.has_tried(settings))


def export_studies(models: Iterable[ModelPlan], histories: Mapping[str, TrialHistory]) -> bytes:
    """Return the trials as an SQLite file that optuna-dashboard opens."""
    with closing(sqlite3.connect(":memory:")) as database:
        options = {"creator": lambda: database, "poolclass": StaticPool}
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=options)
        for model in models:
            copy = optuna.create_study(storage=storage, study_name=model.name, direction="minimize")
            copy.add_trials(_ended(model, histories[model.name].trials))
        storage.remove_session()
        return database.serialize()


def _grid(model: ModelPlan, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Yield all settings in turn. A continuous range takes one random value."""

    def values(each: Dimension) -> Iterable[Any]:
        if not isinstance(each, Range):
            return each
        if is_whole(each):  # enough to find an untried one
            return range(int(each.low), int(each.high) + 1)[: model.budget + 1]
        return [rng.uniform(each.low, each.high)]

    for combination in product(*map(values, model.space.values())):
        yield dict(zip(model.space, combination, strict=True))


def _scored(model: ModelPlan, trials: Iterable[Trial], divisor: int) -> Iterator[FrozenTrial]:
    """Yield the trials that have a training of this length. One that failed counts as worst."""
    distributions = distributions_of(model)
    for trial in sorted(trials, key=lambda trial: trial.number):
        if (result := trial.result(divisor)) or trial.has_failed:
            score = result.score if result and not trial.has_failed else np.inf
            yield optuna.trial.create_trial(
                value=score, params=trial.settings, distributions=distributions
            )


def _ended(model: ModelPlan, trials: Iterable[Trial]) -> Iterator[FrozenTrial]:
    distributions = distributions_of(model)
    for trial in (trial for trial in trials if trial.state != "running"):
        notes = {"trial": trial.number, "seconds": trial.seconds, "cause": trial.cause}
        yield optuna.trial.create_trial(
            state=_STATES.get(trial.state, TrialState.PRUNED),
            value=trial.score,
            params=trial.settings,
            distributions=distributions,
            intermediate_values=dict(enumerate(trial.curve, start=1)),
            user_attrs=notes | {"length": 1 / trial.divisor},
        )


def distributions_of(model: ModelPlan) -> dict[str, optuna.distributions.BaseDistribution]:
    return {key: _distribution(each) for key, each in model.space.items()}


def _distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
    if isinstance(dimension, list):
        return optuna.distributions.CategoricalDistribution(dimension)
    low, high = dimension.low, dimension.high
    if is_whole(dimension):
        return optuna.distributions.IntDistribution(int(low), int(high), log=dimension.log)
    return optuna.distributions.FloatDistribution(low, high, log=dimension.log)
