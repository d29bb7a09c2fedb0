"""The verb `evaluate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.api.opening import (
    added_file,
    check_reading,
    choose_models,
    in_each_split,
    listed,
    load_data,
    model_paths,
    one_table,
    open_run,
)
from shiftlab.core.errors import DataError
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import Domain
from shiftlab.rendering.terminal.console import terminal
from shiftlab.storage.added import Added, latest_adapted
from shiftlab.storage.fingerprints import load_fingerprint
from shiftlab.storage.folder import Run
from shiftlab.storage.scores import store_scores
from shiftlab.storage.tables import Row

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.storage.intake import Data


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
    """Score a run's stored models, by default all of them in all of its test domains.

    A domain need not have been part of the sweep, as with `"alpha=100"`. `data` is a file, a
    DataFrame or an array to score on instead, and `read` says how to read it. With `adapted`, the
    models are those that `adapt` saved for that domain, from the most scenes. Each model's MMD² is
    tested against the first one's. Returns the new rows of `results.csv`.
    """
    whole = open_run(run, trust_code)
    check_reading(data, read)

    def work(folder: Run, domains: list[str]) -> pd.DataFrame:
        from shiftlab.rendering.terminal.summary import show_scores

        models = choose_models(folder, model)
        with folder.scoring():
            added = None if data is None else added_file(folder, data, read)
            table = _evaluate(folder, models, added, domains, adapted)
        show_scores(terminal(), folder, table)
        return table

    return one_table(whole, in_each_split(whole, listed(domain), work, only=adapted))


def _evaluate(
    folder: Run,
    models: dict[str, list[int]],
    added: Added | None,
    asked: list[str],
    adapted: str | None,
) -> pd.DataFrame:
    dataset = added.dataset if added else load_data(folder)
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
        exam = Evaluator(source, each, best_of, device)
        for (name, seed), forecaster in forecasters.items():
            scores, blocks = exam.take(forecaster, name, seed)
            results += scores
            influences += blocks
    if added:
        added.record(folder)
    stored = store_scores(folder, results, influences, reference=next(iter(paths))[1])
    names = {name for name, _ in forecasters}
    return folder.results.frame([row for row in stored if row["model"] in names])


def _target(folder: Run, dataset: Dataset, added: Added | None, adapted: str) -> Domain:
    name = latest_adapted(folder, adapted)
    try:
        return dataset.target(name)
    except DataError:  # it is in other data than these, or `model_paths` will object
        if not (added or folder.added):
            raise
        return Domain(name)


def _unseen(
    folder: Run, dataset: Dataset, added: Added | None, domain: Domain, target: Domain
) -> tuple[Dataset, Domain]:
    """Return the part of a domain that models adapted to `target` have not been tuned on."""
    place = target.place if target.shifts else target.place.partition("/")[0]
    if added and added.is_same_as(folder, place):
        return dataset, dataset.unseen(domain, Domain(added.name))
    if (late := dataset.unseen(domain, target)) != domain:
        return dataset, late
    if added and added.is_version_of(folder, place):
        domain = dataset.unseen(domain, Domain(added.name))
    tuned_on = load_fingerprint(folder.tuning_path(str(target)))
    return dataset.apart_from(tuned_on, domain) if tuned_on else (dataset, domain)
