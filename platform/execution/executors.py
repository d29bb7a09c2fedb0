"""Executors run a sweep's jobs. Importing this module loads neither Ray nor torch."""

from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from shiftlab.config.experiment import MAX_PARALLEL
from shiftlab.core.errors import DeviceError, ShiftlabError
from shiftlab.execution.cluster.resources import cores
from shiftlab.execution.sweep import SweepSchedule
from shiftlab.execution.tasks import TaskRunner


class Executor(ABC):
    @abstractmethod
    def run(self, sweep: SweepSchedule) -> None:
        """Run the sweep's jobs and record their events in it, until no job is left."""


class LocalExecutor(Executor):
    """Runs one job at a time, in this process."""

    def run(self, sweep: SweepSchedule) -> None:
        runner = TaskRunner(sweep.experiment.file.device)
        while task := sweep.next_task():
            try:
                with closing(runner.run(task, partial(sweep.dataset, task.place))) as events:
                    while not sweep.record(task, next(events)):
                        pass
            except DeviceError as error:
                raise DeviceError(
                    f"The GPU failed during {task} ({error}). The same command goes on from here "
                    "in a new process, and with device=cpu it needs no GPU"
                ) from error


@dataclass(frozen=True)
class RayExecutor(Executor):
    """Runs up to `max_jobs` at a time, on the `cluster` at HOST:PORT or else on a private Ray."""

    max_jobs: int
    cluster: str | None = None

    def run(self, sweep: SweepSchedule) -> None:
        from shiftlab.execution.cluster.tune import run_on_tune

        run_on_tune(sweep, self.max_jobs, self.cluster)


def choose_executor(sweep: SweepSchedule, cluster: str | None) -> Executor:
    """A cluster or several workers need Ray. Searches and parallel jobs use it if installed."""
    file, models, waiting = sweep.experiment.file, sweep.experiment.models, sweep.waiting()
    trainings = sum(count for name, count in waiting.items() if models[name].trainable)
    searches = any(models[name].trials for name in waiting)
    # A resumed search may find a better trial, and then every seed is trained again.
    max_jobs = min(file.parallel or MAX_PARALLEL, max(trainings, searches * file.seeds, 1))
    parallel = max_jobs > 1 and (file.parallel or cores() > 1)
    needs_ray = cluster or (file.workers > 1 and trainings)
    if (needs_ray or searches or parallel) and find_spec("ray"):
        return RayExecutor(max_jobs, cluster)
    if needs_ray:
        raise ShiftlabError("Several workers, and clusters, need Ray, which is not installed")
    return LocalExecutor()


def execute(sweep: SweepSchedule, cluster: str | None) -> None:
    """Run the jobs that are left.

    Args:
        sweep: Provides the jobs. It is called in this thread, with the caller's output streams.
        cluster: HOST:PORT of a Ray cluster, or None for this machine.

    Raises:
        ShiftlabError: Ray is needed and missing, resources are too few, or a worker cannot start.
    """
    if sweep.waiting():
        choose_executor(sweep, cluster).run(sweep)
    else:
        sweep.next_task()  # there is none, but each split's data is checked and its tables joined
