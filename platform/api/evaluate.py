"""`shiftlab.evaluate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.api.opening import (
    added_file,
    check_reading,
    choose_models,
    model_paths,
    open_run,
)
from shiftlab.core.errors import DataError
from shiftlab.core.text import listed
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import Domain
from shiftlab.storage.added import AddedDomain, latest_adapted
from shiftlab.storage.fingerprints import load_fingerprint
from shiftlab.storage.run import Run
from shiftlab.storage.scores import store_scores
from shiftlab.storage.splits import RunSplits
from shiftlab.storage.tables import Row

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.storage.reader import Data


def evaluate(
    run: str | Path | None = None,
    *,
    domain: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    adapted: str | None = None,
    data: Data | None = None,
    read: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Score a run's stored models. Each one's MMD² is tested against the first one's.

    Args:
        run: A run's folder or `s3://` URI. By default, the latest run.
        domain: Domains, also new ones such as `"alpha=100"`. By default, the run's test domains.
        model: The models to score. By default, all.
        adapted: Use the models that `adapt` saved for this domain, from the most scenes.
        data: A file, a DataFrame, an array, or a list of them, to add as a new domain.
        read: How to read `data`, as in `{"rate": 30}`.
        trust_code: Whether to run the code of own models that came with the run.

    Returns:
        The new rows of `results.csv`.

    Raises:
        ShiftlabError: A model is unknown or not adapted, or the run's data has changed.
        DataError: A domain is unknown, or `data` cannot be read.
    """
    splits = RunSplits(open_run(run, trust_code))
    check_reading(data, read)

    def work(folder: Run, domains: list[str]) -> pd.DataFrame:
        models = choose_models(folder, model)
        with folder.scoring():
            added = None if data is None else added_file(folder, data, read)
            return _evaluate(folder, models, added, domains, adapted)

    return splits.joined(splits.map(work, listed(domain), only=adapted))


def _evaluate(
    folder: Run,
    models: dict[str, list[int]],
    added: AddedDomain | None,
    asked: list[str],
    adapted: str | None,
) -> pd.DataFrame:
    dataset = added.dataset if added else folder.load_data()
    domains = list(map(dataset.domain, asked)) or list(dataset.test_domains)
    if adapted is None:
        paths, cases = model_paths(folder, models), [(dataset, each) for each in domains]
    else:
        target = _target(folder, dataset, added, adapted)
        paths = model_paths(folder, models, str(target))
        cases = [_unseen(folder, dataset, added, each, target) for each in domains]

    from shiftlab.core.devices import default_device
    from shiftlab.evaluation.evaluator import Evaluator
    from shiftlab.storage.weights import open_model

    device, best_of = default_device(), folder.experiment.source.best_of
    results: list[Row] = []
    influences: list[Row] = []
    forecasters = {key[1:]: open_model(folder, key[0], path, device) for key, path in paths.items()}
    for each, source in {domain: source for source, domain in cases}.items():
        evaluator = Evaluator(source, each, best_of, device)
        for (name, seed), forecaster in forecasters.items():
            scores, blocks = evaluator.evaluate(forecaster, name, seed)
            results += scores
            influences += blocks
    if added:
        added.record(folder)
    stored = store_scores(folder, results, influences, reference=next(iter(paths))[1])
    names = {name for name, _ in forecasters}
    return folder.results.frame([row for row in stored if row["model"] in names])


def _target(folder: Run, dataset: Dataset, added: AddedDomain | None, adapted: str) -> Domain:
    name = latest_adapted(folder, adapted)
    try:
        return dataset.target(name)
    except DataError:  # it is in other data than these, or `model_paths` will object
        if not (added or folder.added):
            raise
        return Domain(name) if name in folder.added else Domain.named(name)


def _unseen(
    folder: Run, dataset: Dataset, added: AddedDomain | None, domain: Domain, target: Domain
) -> tuple[Dataset, Domain]:
    """Return the part of a domain that models adapted to `target` have not been tuned on."""
    if added and added.is_same_as(folder, target.place):
        return dataset, dataset.unseen(domain, Domain(added.name))
    if (late := dataset.unseen(domain, target)) != domain:
        return dataset, late
    if added and added.is_version_of(folder, target.place):
        domain = dataset.unseen(domain, Domain(added.name))
    tuned_on = load_fingerprint(folder.tuning_path(str(target)))
    return dataset.apart_from(tuned_on, domain) if tuned_on else (dataset, domain)
