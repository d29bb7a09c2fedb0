"""Executors run a schedule's jobs. Importing this module loads neither Ray nor torch."""

from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec

from shiftlab.config.experiment import MAX_PARALLEL
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.resources import cores
from shiftlab.execution.schedule import Schedule


class Executor(ABC):
    @abstractmethod
    def run(self, schedule: Schedule, dataset: Dataset) -> None:
        """Run the schedule's jobs and record their events in it, until no job is left."""


class LocalExecutor(Executor):
    """Runs one job at a time, in this process."""

    def run(self, schedule: Schedule, dataset: Dataset) -> None:
        from shiftlab.execution.runner import JobRunner

        runner = JobRunner(dataset, schedule.experiment.source.best_of)
        while job := schedule.next_job():
            with closing(runner.run(job)) as events:
                while not schedule.record(job, next(events)):
                    pass


@dataclass(frozen=True)
class RayExecutor(Executor):
    """Runs up to `max_jobs` at a time, on the `cluster` at HOST:PORT or else on a private Ray."""

    max_jobs: int
    cluster: str | None = None

    def run(self, schedule: Schedule, dataset: Dataset) -> None:
        from shiftlab.execution.cluster.tune import run_on_tune

        run_on_tune(schedule, dataset, self.max_jobs, self.cluster)


def choose_executor(schedule: Schedule, cluster: str | None) -> Executor:
    """A cluster or several workers need Ray. Searches and parallel jobs use it if installed."""
    file, models = schedule.experiment.file, schedule.experiment.models
    trainings = round(schedule.trainings_left())
    searches = any(models[name].trials for name in schedule.waiting())
    # A resumed search may find a better trial, and then every seed is trained again.
    max_jobs = min(file.parallel or MAX_PARALLEL, max(trainings, searches * file.seeds, 1))
    parallel = max_jobs > 1 and (file.parallel or cores() > 1)
    needs_ray = cluster or (file.workers > 1 and trainings)
    if (needs_ray or searches or parallel) and find_spec("ray"):
        return RayExecutor(max_jobs, cluster)
    if needs_ray:
        raise ShiftlabError("Several workers, and clusters, need Ray, which is not installed")
    return LocalExecutor()


def execute(schedule: Schedule, dataset: Dataset, cluster: str | None) -> None:
    """Run the jobs that are left.

    Args:
        schedule: Provides the jobs. It is called in this thread, with the caller's output streams.
        dataset: The data of every job.
        cluster: HOST:PORT of a Ray cluster, or None for this machine.

    Raises:
        ShiftlabError: Ray is needed and missing, resources are too few, or a worker cannot start.
    """
    if schedule.waiting():
        choose_executor(schedule, cluster).run(schedule, dataset)
