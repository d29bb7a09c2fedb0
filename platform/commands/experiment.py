"""The verbs `sweep` and `train`."""

from __future__ import annotations

import os
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.config.experiment import Experiment
from shiftlab.dashboard.live import Dashboard
from shiftlab.dashboard.plan import show_data, show_plan
from shiftlab.dashboard.terminal import terminal
from shiftlab.envs.dataset import Dataset
from shiftlab.errors import ShiftlabError
from shiftlab.runs.finding import folder_for, remember
from shiftlab.runs.folder import Run
from shiftlab.search.schedule import Schedule

if TYPE_CHECKING:
    import pandas as pd


def sweep(file: str | Path, *overrides: str, out: str | Path | None = None) -> pd.DataFrame:
    """Search each model's settings, train the winners over seeds, and test them in every domain.

    `file` is a sweep file or the name of a shipped one. Overrides are dotted, as in
    `"search.trials=4"`. The same call again resumes the run. Returns `results.csv`.
    """
    return conduct(Experiment.load(file, overrides), out).results.read()


def train(file: str | Path, *overrides: str, out: str | Path | None = None) -> pd.DataFrame:
    """Do as `sweep` does, without the search."""
    return conduct(Experiment.load(file, overrides, search=False), out).results.read()


def preview(experiment: Experiment, out: str | Path | None) -> None:
    """Show what would run, on what data, without training or making a run folder."""
    console = terminal()
    show_plan(console, experiment, folder_for(experiment, out))
    show_data(console, experiment.source.load())


def conduct(experiment: Experiment, out: str | Path | None) -> Run:
    console, run = terminal(), folder_for(experiment, out)
    with Dashboard(console, experiment, run) as dashboard:
        dataset = experiment.source.load()
        with run.locked():
            run.begin(experiment, dataset)
            remember(run)
            schedule = Schedule(experiment, run)
            dashboard.follow(schedule)
            try:
                _work_through(schedule, dataset)
            finally:
                schedule.export()

    from shiftlab.dashboard.summary import show_summary

    show_summary(console, run)
    if problems := schedule.problems():
        raise ShiftlabError("\n".join(problems))
    return run


def _work_through(schedule: Schedule, dataset: Dataset) -> None:
    waiting = schedule.waiting()
    if not waiting:
        return
    trainings = sum(model.trainable for model in waiting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parallel = min(schedule.experiment.file.parallel or cores or 1, max(trainings, 1))
    searches = any(model.trials for model in waiting)
    if (searches or parallel > 1) and find_spec("ray"):
        from shiftlab.search.tune import run_on_tune

        run_on_tune(schedule, dataset, parallel)
        return

    from shiftlab.training.workbench import Workbench

    bench = Workbench(dataset, schedule.experiment.source.best_of)
    while job := schedule.next_job():
        with closing(bench.work(job)) as events:
            while not schedule.record(job, next(events)):
                pass
