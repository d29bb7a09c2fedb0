"""`shiftlab.adapt`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.adaptation.records import AdaptationRequest, AdaptationResult
from shiftlab.api.experiment import run_experiment
from shiftlab.api.opening import added_file, check_reading, choose_models, open_run
from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import shipped_sweeps
from shiftlab.core.errors import USER_ERRORS, ShiftlabError
from shiftlab.core.logging import log
from shiftlab.core.text import listed
from shiftlab.envs.dataset import Dataset
from shiftlab.storage.added import AddedDomain
from shiftlab.storage.finding import latest_run
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.storage.reader import Data


def adapt(
    domain: str | None = None,
    run: str | Path | None = None,
    *,
    shots: Sequence[int] = (),
    model: str | Sequence[str] = (),
    method: str | Sequence[str] = (),
    compare: bool = False,
    data: Data | None = None,
    read: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Adapt a run's models to a domain on a few scenes, and score them on its test scenes.

    Models from the method `default` are saved in the run.

    Args:
        domain: The new domain, as in `"alpha=64"`.
        run: A run's folder or `s3://` URI. By default, the latest run. If there is none,
            and no `data`, the default sweep is trained first.
        shots: The numbers of scenes to adapt on. By default, 16, 64 and 256.
        model: The models to adapt. By default, each trained one but `blind` and oracles.
        method: The methods to use. By default, each model's usual ones.
        compare: Whether to use every method that a model has.
        data: Tracks of the new domain. Their earlier half is adapted on, and the rest scored.
        read: How to read `data`, as in `{"rate": 30}`.
        trust_code: Whether to run the code of own models that came with the run.

    Returns:
        The new rows of `adaptation.csv`.

    Raises:
        ShiftlabError: A model or a method is unknown, or there are fewer scenes than `shots`.
        DataError: The domain is unknown, or `data` cannot be read.
    """
    request = AdaptationRequest(shots, listed(method), compare)
    if experiment := first_experiment(domain, run, data, read):
        run = run_experiment(experiment).checked().location
    whole = open_run(run, trust_code)
    found = adapt_run(whole, domain, model, request, data, read)
    return RunSplits(whole).joined({place: each.table for place, each in found.items()})


def first_experiment(
    domain: str | None, run: str | Path | None, data: Data | None, read: Mapping[str, Any] | None
) -> Experiment | None:
    """Check what to adapt to. Return the default sweep, if there is no run to adapt yet."""
    check_reading(data, read)
    if domain is None and data is None:
        raise ShiftlabError("Say what to adapt to: --domain NAME, or --data FILE")
    if domain is None or data is not None or run is not None or latest_run():
        return None
    experiment = Experiment.load(shipped_sweeps()["ood"], search=False)
    dataset = experiment.load_data()
    dataset.spare(dataset.target(domain))
    log.info("There is no run here yet, so the default one is trained first.")
    return experiment


def adapt_run(
    whole: Run,
    domain: str | None,
    model: str | Sequence[str],
    request: AdaptationRequest,
    data: Data | None,
    read: Mapping[str, Any] | None,
) -> dict[str, AdaptationResult]:
    """Adapt each split that the domain concerns. Returns the results by held-out place."""

    def work(run: Run, domains: list[str]) -> AdaptationResult:
        models = _adaptable(run, model)
        with run.scoring():
            added = None if data is None else added_file(run, data, read)
            return _adapt(run, models, added, domains, request)

    return RunSplits(whole).map(work, [] if domain is None else [domain])


def _adapt(
    run: Run,
    models: dict[str, list[int]],
    added: AddedDomain | None,
    domains: list[str],
    request: AdaptationRequest,
) -> AdaptationResult:
    dataset = _with_training_domains(added, run) if added else run.load_data()
    target = dataset.target(domains[0]) if domains else dataset.test_domains[0]
    spare = dataset.spare(target)
    request = replace(request, shots=request.counts(target, len(spare)))

    from shiftlab.adaptation.curves import adaptation_curves
    from shiftlab.analysis.results import Results
    from shiftlab.rendering.figures.adaptation import model_curves
    from shiftlab.rendering.figures.canvas import save

    if added:
        added.record(run, adapted=True)
    points = list(adaptation_curves(run, models, dataset, target, spare, request))
    figures = {name: model_curves(Results.of(run), name, str(target)) for name in models}
    pictures = [save(run, each, str(target), f"{n}-adaptation") for n, each in figures.items()]
    return AdaptationResult(run, target, dataset.unseen(target, target), points, pictures)


def _with_training_domains(added: AddedDomain, run: Run) -> Dataset:
    """A run from elsewhere comes without its data, which only the cost of adapting needs."""
    try:
        return added.beside(run.load_data())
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
    usual = [
        name for name in models if plans[name].kind != "blind" and not plans[name].rule.is_oracle
    ]
    return {name: models[name] for name in usual} or models
