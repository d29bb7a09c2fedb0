"""Test error against the number of scenes that a model is adapted on."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from shiftlab.adaptation.adapter import Adapter
from shiftlab.adaptation.processes import map_in_forks
from shiftlab.adaptation.records import AdaptationRequest, CurvePoint
from shiftlab.core.devices import default_device
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.core.logging import PROGRESS, log
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.evaluation.regions import score_regions
from shiftlab.evaluation.scoring import score, score_samplers
from shiftlab.evaluation.site import holds_memory, recalled_for
from shiftlab.metrics.regions import AREA, COVERED, END_NLL
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.plugins.loading import as_model_error
from shiftlab.storage.added import inherit_fingerprints
from shiftlab.storage.metadata import dump_fingerprint
from shiftlab.storage.run import Run
from shiftlab.storage.tables import rows
from shiftlab.storage.weights import dump_model, open_model

SOURCE_AGENTS = 1000
"""The error in each training domain is measured on about this many agents."""
REGION_METRICS = COVERED, AREA, END_NLL


class _Task(NamedTuple):
    name: str
    seed: int
    method: str
    shots: int


class _Measured(NamedTuple):
    scores: dict[str, float]
    """Empty if adapting has changed nothing."""
    holds_tracks: bool
    tuned: bool = False
    standardised: bool = False
    seconds: float = 0.0
    weights: bytes = b""
    """The model's file, if it is to be stored."""


def adaptation_curves(
    run: Run,
    models: Mapping[tuple[str, int], Path],
    dataset: Dataset,
    target: Domain,
    pool: Scenes,
    request: AdaptationRequest,
    cores: int,
) -> Iterator[CurvePoint]:
    """Adapt, score and store the weights of each name and seed. A seed picks the scenes."""
    device, best_of = default_device(), run.experiment.source.best_of
    scorer = run.experiment.scorer
    one_site = dataset.is_site(target)
    adapters = {
        (name, seed): Adapter(
            open_model(run, name, path, device), best_of, device, seed, scorer, one_site
        )
        for (name, seed), path in models.items()
    }
    offered = dict.fromkeys(method for each in adapters.values() for method in each.methods(pool))
    for method in request.methods:
        if method not in offered:
            raise ShiftlabError(f"--method: {unknown('method', method, offered)}")
    tested = dataset.test(dataset.unseen(target, target))
    test = Batch.of([tested], device)
    training = {n: Batch.of([each], device) for n, each in source_scenes(dataset, pool).items()}

    if tracks := dataset.adaptation_fingerprint(target):
        run.store.write(run.adaptation_fingerprint_path(str(target)), dump_fingerprint(tracks))
    if request.adapted:
        inherit_fingerprints(run, request.adapted, str(target))

    # Unadapted, a model has its scores in the sweep's own domains already.
    scored = {} if request.adapted else _sweep_scores(run, str(dataset.unseen(target, target)))

    def in_target(model: Forecaster, seed: int) -> dict[str, float]:
        batch = Batch.of([recalled_for(model, tested)], device) if holds_memory(model) else test
        found = score_samplers(model, batch, best_of, seed, groups=False)
        regions = score_regions(model, tested, batch, best_of, seed)
        return found | {name: regions[name] for name in REGION_METRICS if name in regions}

    def in_source(model: Forecaster, seed: int) -> dict[str, float]:
        sample, k, family = scorer.method(model), scorer.sampler.count(best_of), scorer.family()
        metrics, found = [each.metric for each in family], dict[str, float]()
        means = {n: score(sample, b, k, seed, metrics=metrics) for n, b in training.items()}
        for each in family if training else ():
            errors = {name: own[each.metric.name] for name, own in means.items()}
            found[f"{each}@source"] = fmean(errors.values())
            found |= {f"{each}@source:{name}": error for name, error in errors.items()}
        return found

    def measure(task: _Task) -> _Measured:
        name, seed, method, count = task
        adapter, plan = adapters[name, seed], run.experiment.models[name]
        if not count:
            scores = scored.get((name, seed)) or in_target(adapter.source, seed)
            return _Measured(scores | in_source(adapter.source, seed), holds_memory(adapter.source))
        scenes = pool.select(np.random.default_rng(seed).permutation(len(pool))[:count])
        started = time.monotonic()
        # An error in a user's loss may only be raised in the backward pass.
        with as_model_error(None, name) if plan.code_reference() else nullcontext():
            model, tuned, standardised = adapter.adapt(scenes, method)
        seconds = time.monotonic() - started
        scores = {} if model is adapter.source else in_target(model, seed) | in_source(model, seed)
        weights = dump_model(model, plan.kind) if method == "default" else b""
        return _Measured(scores, holds_memory(model), tuned, standardised, seconds, weights)

    methods = {key: _methods(adapter.methods(pool), request) for key, adapter in adapters.items()}
    tasks = [
        _Task(*key, method, count)
        for key in adapters
        for method, count in [("", 0), *product(methods[key], filter(None, request.shots))]
    ]
    with closing(map_in_forks(measure, tasks, cores if device.type == "cpu" else 1)) as results:
        for (name, seed), own in methods.items():
            unadapted = next(results)
            for method, count in product(own, request.shots):
                if method == "scratch" and not count:
                    continue
                point = next(results) if count else unadapted
                if point.weights:
                    run.store.write(run.adapted_path(name, seed, str(target), count), point.weights)
                key = {"model": name, "seed": seed, "method": method, "shots": count}
                found = rows(point.scores or unadapted.scores, domain=str(target), **key)
                run.adaptation.update(found)
                log.info(f"{name} seed {seed}, {method}: {count} scenes done", extra=PROGRESS)
                changes = point.tuned, point.standardised, point.holds_tracks
                yield CurvePoint(name, method, count, found, point.seconds, *changes)


def _sweep_scores(run: Run, domain: str) -> dict[tuple[str, int], dict[str, float]]:
    """Return the stored scores in a test domain of the sweep, of the models that have them all."""
    if domain not in run.manifest["test_domains"]:
        return {}
    wanted = [*map(str, Scorer.every()), *REGION_METRICS]
    table, found = run.results.read(), defaultdict[tuple[str, int], dict[str, float]](dict)
    for model, seed, _, metric, value in table[table.domain == domain].itertuples(index=False):
        found[model, seed][metric] = value
    complete = {key: own for key, own in found.items() if own.keys() >= set(wanted)}
    return {key: {metric: own[metric] for metric in wanted} for key, own in complete.items()}


def source_scenes(dataset: Dataset, pool: Scenes) -> dict[str, Scenes]:
    """Return scenes of each training domain that have no frame in common with `pool`.

    They are validation scenes, or training scenes where `pool` is cut from the validation part.
    """
    shared = any(
        np.isin(np.unique(each.recording), pool.recording).any()
        for each in dataset.validation.values()
    )
    part = dataset.train if shared else dataset.validation
    return {name: scenes.subsample(SOURCE_AGENTS) for name, scenes in part.items()}


def _methods(offered: list[str], request: AdaptationRequest) -> list[str]:
    """Return the requested methods that a model offers, or else `default` and its first."""
    asked = offered if request.compare else [each for each in request.methods if each in offered]
    return asked or list(dict.fromkeys(["default", offered[0]]))
