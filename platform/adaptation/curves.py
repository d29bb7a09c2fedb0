"""Test error against the number of scenes that a model is adapted on."""

import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

from shiftlab.adaptation.adapter import Adapter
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


def adaptation_curves(
    run: Run,
    models: Mapping[tuple[str, int], Path],
    dataset: Dataset,
    target: Domain,
    pool: Scenes,
    request: AdaptationRequest,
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

    def measure(model: Forecaster, seed: int) -> dict[str, float]:
        batch = Batch.of([recalled_for(model, tested)], device) if holds_memory(model) else test
        found = score_samplers(model, batch, best_of, seed, groups=False)
        regions = score_regions(model, tested, batch, best_of, seed)
        found |= {name: regions[name] for name in (COVERED, AREA, END_NLL) if name in regions}
        sample, k, family = scorer.method(model), scorer.sampler.count(best_of), scorer.family()
        metrics = [each.metric for each in family]
        means = {n: score(sample, b, k, seed, metrics=metrics) for n, b in training.items()}
        for each in family if training else ():
            errors = {name: own[each.metric.name] for name, own in means.items()}
            found[f"{each}@source"] = fmean(errors.values())
            found |= {f"{each}@source:{name}": error for name, error in errors.items()}
        return found

    for (name, seed), adapter in adapters.items():
        source, unadapted = adapter.source, measure(adapter.source, seed)
        order = np.random.default_rng(seed).permutation(len(pool))
        plan = run.experiment.models[name]
        for method, count in product(_methods(adapter.methods(pool), request), request.shots):
            if method == "scratch" and not count:
                continue
            started = time.monotonic()
            # An error in a user's loss may only be raised in the backward pass.
            with as_model_error(None, name) if plan.code_reference() else nullcontext():
                model, tuned = adapter.adapt(pool.select(order[:count]), method)
            seconds = time.monotonic() - started
            if count and method == "default":
                path = run.adapted_path(name, seed, str(target), count)
                run.store.write(path, dump_model(model, plan.kind))
            key = {"model": name, "seed": seed, "method": method, "shots": count}
            scores = unadapted if model is source else measure(model, seed)
            run.adaptation.update(found := rows(scores, domain=str(target), **key))
            log.info(f"{name} seed {seed}, {method}: {count} scenes done", extra=PROGRESS)
            yield CurvePoint(name, method, count, found, seconds, tuned, holds_memory(model))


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
