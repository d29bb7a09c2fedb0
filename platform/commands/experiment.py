"""The verbs `sweep` and `train`."""

from __future__ import annotations

from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.cluster.address import cluster_to_join
from shiftlab.cluster.resources import cores
from shiftlab.config.experiment import MOST_AT_ONCE, Experiment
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


def sweep(
    file: str | Path, *overrides: str, out: str | Path | None = None, address: str | None = None
) -> pd.DataFrame:
    """Search each model's settings, train the winners over seeds, and test them in every domain.

    `file` is a sweep file or the name of a shipped one. Overrides are dotted, as in
    `"search.trials=4"`. `out` is a folder or an `s3://` URI, and `address` a Ray cluster's. The
    same call again resumes the run. Returns `results.csv`.
    """
    return conduct(Experiment.load(file, overrides), out, address).results.read()


def train(
    file: str | Path, *overrides: str, out: str | Path | None = None, address: str | None = None
) -> pd.DataFrame:
    """Do as `sweep` does, without the search."""
    return conduct(Experiment.load(file, overrides, search=False), out, address).results.read()


def preview(experiment: Experiment, out: str | Path | None) -> None:
    """Show what would run, on what data, without training or making a run folder."""
    console = terminal()
    show_plan(console, experiment, folder_for(experiment, out))
    show_data(console, experiment.source.load())


def conduct(experiment: Experiment, out: str | Path | None, address: str | None = None) -> Run:
    console, cluster, run = terminal(), cluster_to_join(address), folder_for(experiment, out)
    with Dashboard(console, experiment, run) as dashboard:
        dataset = experiment.source.load()
        with run.store.locked():
            run.begin(experiment, dataset)
            remember(run)
            schedule = Schedule(experiment, run)
            dashboard.follow(schedule)
            try:
                _work_through(schedule, dataset, cluster)
            except BaseException:
                with suppress(ShiftlabError):  # or it would hide the first cause
                    schedule.export()
                raise
            schedule.export()

    from shiftlab.dashboard.summary import show_summary

    show_summary(console, run)
    if problems := schedule.problems():
        raise ShiftlabError("\n".join(problems))
    return run


def _work_through(schedule: Schedule, dataset: Dataset, cluster: str | None) -> None:
    file, models = schedule.experiment.file, schedule.experiment.models
    if not (waiting := schedule.waiting()):
        return
    trainings = round(schedule.trainings_left())
    searches = any(models[name].trials for name in waiting)
    # A search that goes on may beat its winner, whose final models are then trained again.
    jobs = min(file.parallel or MOST_AT_ONCE, max(trainings, searches * file.seeds, 1))
    side_by_side = jobs > 1 and bool(file.parallel or cores() > 1)
    needed = cluster or (file.workers > 1 and trainings)
    if needed or ((searches or side_by_side) and find_spec("ray")):
        if not find_spec("ray"):
            raise ShiftlabError("Several workers, and clusters, need Ray, which is not installed")
        from shiftlab.cluster.tune import run_on_tune

        run_on_tune(schedule, dataset, jobs, cluster)
        return

    from shiftlab.training.workbench import Workbench

    bench = Workbench(dataset, schedule.experiment.source.best_of)
    while job := schedule.next_job():
        with closing(bench.work(job)) as events:
            while not schedule.record(job, next(events)):
                pass
