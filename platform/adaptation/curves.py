"""Test error against the number of scenes that a model is adapted on."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shiftlab.adaptation.tuning import Adapter
from shiftlab.config.checking import unknown
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.shifts import Domain
from shiftlab.errors import ShiftlabError
from shiftlab.evaluation.metrics import score_samplers
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.runs.folder import Run
from shiftlab.runs.tables import Row, rows
from shiftlab.runs.weights import dump_model, load_model
from shiftlab.training.device import default_device


@dataclass(frozen=True)
class Point:
    """One model, adapted once."""

    model: str
    seed: int
    method: str
    shots: int
    rows: list[Row]
    seconds: float
    kept_source: bool


def adaptation_curves(
    run: Run,
    dataset: Dataset,
    domain: Domain,
    models: dict[str, list[int]],
    methods: Sequence[str],
    shots: Sequence[int],
) -> Iterator[Point]:
    """Adapt, score and store each model. Under one seed, all models get the same scenes."""
    device, best_of = default_device(), run.experiment.source.best_of
    sources = {
        (name, seed): load_model(run.model_path(name, seed), device)
        for name, seeds in models.items()
        for seed in seeds
    }
    _check_methods(methods, list(sources.values()))
    spare, test = dataset.spare(domain), Batch.of([dataset.test(domain)], device)
    for (name, seed), source in sources.items():
        adapter = Adapter(source, best_of, device, seed)
        order = np.random.default_rng(seed).permutation(len(spare))
        offered = list(source.adaptable())
        for method in [method for method in methods if method in offered] or offered[:1]:
            for count in shots:
                started = time.monotonic()
                model = adapter.adapt(spare.select(order[:count]), method)
                seconds = time.monotonic() - started
                if count and method == "default":
                    weights = dump_model(model, run.experiment.models[name].kind)
                    run.store.write(run.adapted_path(name, seed, str(domain), count), weights)
                key = {"model": name, "seed": seed, "method": method, "shots": count}
                found = rows(score_samplers(model, test, best_of, seed), domain=str(domain), **key)
                run.adaptation.update(found)
                yield Point(name, seed, method, count, found, seconds, model is source)


def _check_methods(methods: Sequence[str], models: list[Forecaster]) -> None:
    offered = dict.fromkeys(method for model in models for method in model.adaptable())
    for method in methods:
        if method not in offered:
            raise ShiftlabError(f"--method: {unknown('method', method, offered)}")
