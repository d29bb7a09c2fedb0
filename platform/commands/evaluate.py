"""The verb `evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.commands.opening import (
    choose_models,
    in_each_split,
    listed,
    load_data,
    one_table,
    open_run,
)
from shiftlab.dashboard.terminal import terminal
from shiftlab.errors import ShiftlabError
from shiftlab.evaluation.comparing import store_scores
from shiftlab.runs.folder import Run
from shiftlab.runs.tables import Row

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    run: str | Path | None = None,
    *,
    domain: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    adapted: str | None = None,
) -> pd.DataFrame:
    """Score a run's stored models, by default all of them in all of its test domains.

    A domain need not have been part of the sweep, as with `"alpha=100"`. With `adapted`, the models
    are those that `adapt` saved for that domain, from the most scenes. Each model's MMD² is tested
    against the first one's. Returns the new rows of `results.csv`.
    """
    whole = open_run(run)
    tables = in_each_split(
        whole,
        listed(domain),
        lambda folder, domains: _evaluate(folder, domains, model, adapted),
        only=adapted,
    )
    return one_table(whole, tables)


def _evaluate(
    folder: Run, asked: list[str], model: str | Sequence[str], adapted: str | None
) -> pd.DataFrame:
    models, dataset = choose_models(folder, model), load_data(folder)
    domains = list(map(dataset.domain, asked)) or list(dataset.test_domains)
    if adapted is None:
        paths = {(m, seed): folder.model_path(m, seed) for m in models for seed in models[m]}
    else:
        paths = _adapted_paths(folder, models, str(target := dataset.target(adapted)))
        domains = [dataset.unseen(each, target) for each in domains]

    from shiftlab.dashboard.summary import show_scores
    from shiftlab.evaluation.exam import Exam
    from shiftlab.runs.weights import load_model
    from shiftlab.training.device import default_device

    device, best_of = default_device(), folder.experiment.source.best_of
    results: list[Row] = []
    influences: list[Row] = []
    with folder.store.locked():
        forecasters = {key: load_model(path, device) for key, path in paths.items()}
        for each in dict.fromkeys(domains):
            exam = Exam(str(each), dataset.test(each), best_of, device)
            for (name, seed), forecaster in forecasters.items():
                scores, blocks = exam.take(forecaster, name, seed)
                results += scores
                influences += blocks
        stored = store_scores(folder, results, influences, reference=next(iter(paths))[0])
    names = {name for name, _ in paths}
    table = folder.results.frame([row for row in stored if row["model"] in names])
    show_scores(terminal(), folder, table)
    return table


def _adapted_paths(
    run: Run, models: dict[str, list[int]], domain: str
) -> dict[tuple[str, int], Path]:
    table = run.adaptation.read()
    table = table[(table.domain == domain) & (table.method == "default") & (table.shots > 0)]
    paths = {}
    for name, seeds in models.items():
        if shots := max(table.shots[table.model == name], default=0):
            for seed in seeds:
                if (path := run.adapted_path(name, seed, domain, shots)).is_file():
                    paths[f"{name}@{domain}@{shots}", seed] = path
    if not paths:
        raise ShiftlabError(f"No model has been adapted to {domain}. Run `shiftlab adapt` first")
    return paths
