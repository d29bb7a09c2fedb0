"""Where a schedule's jobs run."""

from __future__ import annotations

from contextlib import closing
from importlib.util import find_spec

from shiftlab.config.experiment import MOST_AT_ONCE
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.resources import cores
from shiftlab.execution.schedule import Schedule


def execute(schedule: Schedule, dataset: Dataset, cluster: str | None) -> None:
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
        from shiftlab.execution.cluster.tune import run_on_tune

        run_on_tune(schedule, dataset, jobs, cluster)
        return

    from shiftlab.execution.runner import JobRunner

    bench = JobRunner(dataset, schedule.experiment.source.best_of)
    while job := schedule.next_job():
        with closing(bench.work(job)) as events:
            while not schedule.record(job, next(events)):
                pass
