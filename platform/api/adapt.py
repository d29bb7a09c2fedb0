"""`shiftlab.adapt`: few-shot adaptation of a run's models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from shiftlab.adaptation.records import AdaptationRequest, AdaptationResult
from shiftlab.api.experiment import run_experiment
from shiftlab.api.opening import (
    adapted_target,
    add_domain,
    check_read,
    choose_models,
    open_run,
    stored_models,
    warn_of_kinds,
)
from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import shipped_sweeps
from shiftlab.core.errors import USER_ERRORS, ShiftlabError
from shiftlab.core.logging import log
from shiftlab.core.tables import Data
from shiftlab.core.text import as_list
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.resources import cores
from shiftlab.storage.added import AddedDomain, adaptation_fingerprints
from shiftlab.storage.finding import latest_run
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits


def adapt(
    domain: str | None = None,
    run: str | Path | None = None,
    *,
    shots: Sequence[int] = (),
    model: str | Sequence[str] = (),
    method: str | Sequence[str] = (),
    compare: bool = False,
    adapted: str | None = None,
    data: Data | None = None,
    read: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Adapt a run's models to a domain on a few scenes, and score them on its test scenes.

    Models from the method `default` are saved in the run. They may hold tracks of the site.

    Args:
        domain: The new domain, as in `"alpha=64"`.
        run: A run's folder or `s3://` URI. By default, the latest run. If there is none,
            and no `data`, the default sweep is trained first.
        shots: The numbers of scenes to adapt on. By default, 16, 64 and 256, and for a
            site that a model can remember, also all.
        model: The models to adapt. By default, each trained one but `blind` and oracles.
        method: The methods to use. By default, `default` and each model's first method.
        compare: Whether to use every method that a model has.
        adapted: Go on from the models that were adapted to this domain.
        data: Tracks of the new domain. Their earlier half is adapted on, and the rest scored.
        read: How to read `data`, as in `{"rate": 30}`.
        trust_code: Whether to run the code of custom models that came with the run.

    Returns:
        The new rows of `adaptation.csv`.

    Raises:
        ShiftlabError: A model or a method is unknown, or there are fewer scenes than `shots`.
        DataError: The domain is unknown, or `data` cannot be read.
    """
    request = AdaptationRequest(domain, data, read, model, shots, as_list(method), compare, adapted)
    if experiment := default_experiment(run, request):
        run = run_experiment(experiment).checked().location
    results = adapt_run(opened := open_run(run, trust_code), request)
    return RunSplits(opened).joined({place: each.table for place, each in results.items()})


def default_experiment(run: str | Path | None, request: AdaptationRequest) -> Experiment | None:
    """Check what to adapt to, and return the default sweep if there is no run to adapt yet."""
    check_read(request.data, request.read)
    if request.domain is None and request.data is None:
        raise ShiftlabError("Say what to adapt to: --domain NAME, or --data FILE")
    if request.domain is None or request.data is not None or request.adapted:
        return None
    if run is not None or latest_run():
        return None
    experiment = Experiment.load(shipped_sweeps()["ood"], search=False)
    dataset = experiment.load_data()
    dataset.adaptation_scenes(dataset.target(request.domain))  # refuses a bad domain at once
    log.info("There is no run here yet, so the default one is trained first.")
    return experiment


def adapt_run(run: Run, request: AdaptationRequest) -> dict[str, AdaptationResult]:
    """Adapt each split that the domain applies to. Returns the results by held-out place."""
    domains = [] if request.domain is None else [request.domain]
    return RunSplits(run).map(partial(_adapt_split, request), domains, only=request.adapted)


def can_adapt(run: Run, domain: str) -> bool:
    """Tell whether a run has models to adapt, and a domain has scenes to adapt and to score on."""
    try:
        for _, split, _ in RunSplits(run).chosen([domain]):
            _adaptable(split, ())
            target = (dataset := split.load_data()).target(domain)
            dataset.adaptation_scenes(target)
            dataset.test(dataset.unseen(target, target))
    except USER_ERRORS:
        return False
    return True


def _adapt_split(request: AdaptationRequest, run: Run, domains: list[str]) -> AdaptationResult:
    models = _adaptable(run, request.models)
    with run.scoring():
        added = None if request.data is None else add_domain(run, request.data, request.read)
        dataset = _with_training_domains(added, run) if added else run.load_data()
        target = dataset.target(domains[0]) if domains else dataset.test_domains[0]
        earlier = request.adapted and str(adapted_target(run, dataset, added, request.adapted))
        stored = stored_models(run, models, earlier)
        if earlier == str(target):
            raise ShiftlabError(
                f"--adapted: these models have been adapted to {target} already. Give newer data, "
                "or leave out --adapted to start again"
            )
        if earlier and dataset.is_site(target):
            dataset, _ = dataset.excluding(adaptation_fingerprints(run, earlier), target)
        pool = dataset.adaptation_scenes(target)
        replayable = dataset.replay and pool.timeline is not None
        shots = request.counts(target, len(pool), whole=dataset.is_site(target) and replayable)
        request = replace(request, shots=shots, adapted=earlier)
        warn_of_kinds(run, stored[0], [dataset.test(target).kinds], bool(added))

        from shiftlab.adaptation.curves import adaptation_curves
        from shiftlab.analysis.results import Results
        from shiftlab.rendering.figures.canvas import save
        from shiftlab.rendering.figures.charts import adaptation_of_model

        if added:
            added.record(run, adapted=True)
        paths = {(each.name, each.seed): each.path for each in stored}
        points = list(adaptation_curves(run, paths, dataset, target, pool, request, cores()))
        results, names = Results.of(run), dict.fromkeys(each.name for each in stored)
        figures = {name: adaptation_of_model(results, name, str(target)) for name in names}
        pictures = [save(run, each, str(target), f"{n}-adaptation") for n, each in figures.items()]
    return AdaptationResult(run, target, dataset.unseen(target, target), points, pictures)


def _with_training_domains(added: AddedDomain, run: Run) -> Dataset:
    """Return the added domain together with the run's training domains, if those can be loaded."""
    try:
        return added.with_training_data(run.load_data())
    except USER_ERRORS as error:
        log.warning(f"The cost in the training domains is not measured. {error}")
        return added.dataset


def _adaptable(run: Run, names: str | Sequence[str]) -> dict[str, list[int]]:
    chosen, plans = choose_models(run, names), run.experiment.models
    models = {n: seeds for n, seeds in chosen.items() if plans[n].trainable}
    if not models or (names and models != chosen):
        fixed = ", ".join(name for name in chosen if name not in models)
        raise ShiftlabError(f"{fixed} has no weights to adapt")
    if names:
        return models
    skipped = {name for name, plan in plans.items() if plan.kind == "blind" or plan.rule.is_oracle}
    return {name: seeds for name, seeds in models.items() if name not in skipped} or models
