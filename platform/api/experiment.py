"""The verbs `sweep` and `train`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.config.experiment import Experiment, Sweep
from shiftlab.config.selection import rule_of
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.address import cluster_to_join
from shiftlab.execution.executors import execute
from shiftlab.execution.schedule import Schedule
from shiftlab.rendering.terminal.console import terminal
from shiftlab.rendering.terminal.live import Dashboard
from shiftlab.rendering.terminal.plan import show_data, show_plan
from shiftlab.storage.finding import folder_for, remember
from shiftlab.storage.folder import Run
from shiftlab.storage.splits import Splits

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    file: Sweep, *overrides: str, out: str | Path | None = None, address: str | None = None
) -> pd.DataFrame:
    """Search each model's settings, train the winners over seeds, and test them in every domain.

    `file` is a sweep file, the name of a shipped one, or a mapping with the same keys, in which a
    DataFrame or an array can take the place of a path. Overrides are dotted, as in
    `"search.trials=4"`. `out` is a folder or an `s3://` URI, and `address` a Ray cluster's. The
    same call again resumes the run. Returns `results.csv`.
    """
    return conduct(Experiment.load(file, overrides), out, address).results.read()


def train(
    file: Sweep, *overrides: str, out: str | Path | None = None, address: str | None = None
) -> pd.DataFrame:
    """Do as `sweep` does, without the search."""
    return conduct(Experiment.load(file, overrides, search=False), out, address).results.read()


def preview(experiment: Experiment, out: str | Path | None) -> None:
    """Show what would run, on what data, without training or making a run folder."""
    console, holdouts = terminal(), experiment.source.holdouts()
    run = folder_for(experiment, out)
    parts = {place: experiment.split(place) for place in holdouts} or {"": experiment}
    datasets = {place: _load(part) for place, part in parts.items()}
    for place, part in (Splits(run).runs or {"": run}).items() if run.exists() else ():
        if part.exists():
            part.check_data(datasets[place])
    show_plan(console, experiment, run)
    for dataset in datasets.values():
        show_data(console, dataset)


def conduct(experiment: Experiment, out: str | Path | None, address: str | None = None) -> Run:
    cluster, run = cluster_to_join(address), folder_for(experiment, out)
    if experiment.source.holdouts():
        problems = _conduct_splits(experiment, run, cluster)
    else:
        problems = _conduct_one(experiment, run, cluster)
    from shiftlab.rendering.terminal.splits import show_run

    show_run(terminal(), run)
    if problems:
        raise ShiftlabError("\n".join(problems))
    return run


def _conduct_splits(experiment: Experiment, run: Run, cluster: str | None) -> list[str]:
    """Each split has a search of its own, as the others train on the place that it holds out."""
    _load(experiment.split(experiment.source.holdouts()[0]))  # no folder is made if that fails
    with run.store.locked():
        run.begin(experiment, None)
        remember(run)
        splits = Splits(run)
        return [
            f"{place}: {problem}"
            for place, part in splits.runs.items()
            for problem in _conduct_one(experiment.split(place), part, cluster, splits)
        ]


def _conduct_one(
    experiment: Experiment, run: Run, cluster: str | None, splits: Splits | None = None
) -> list[str]:
    """Work through a run, and describe each model that is missing from its results."""
    with Dashboard(terminal(), experiment, run) as dashboard:
        dataset = _load(experiment)
        with run.store.locked():
            run.begin(experiment, dataset)
            schedule = Schedule(experiment, run)
            dashboard.follow(schedule)
            if splits:
                splits.gather()
                schedule.on_stored = splits.gather
            else:
                remember(run)
            try:
                execute(schedule, dataset, cluster)
            except BaseException:
                with suppress(ShiftlabError):  # or it would hide the first cause
                    schedule.export()
                raise
            schedule.export()
    return schedule.problems()


def _load(experiment: Experiment) -> Dataset:
    dataset = experiment.source.load()
    for name in experiment.models:
        if rule_of(name) == "lodo" and len(dataset.train) < 2:
            raise ShiftlabError(
                f"{name}: leaving one domain out takes two training domains, and there is only "
                f"{next(iter(dataset.train))}"
            )
    return dataset
