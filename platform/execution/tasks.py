"""A job together with its split, and running such jobs in this process."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shiftlab.core.gpus import Device
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.jobs import Event, Job

if TYPE_CHECKING:
    from shiftlab.execution.runner import JobRunner


@dataclass(frozen=True)
class Task:
    """A job of the split `place`, which is "" if the sweep has only one."""

    place: str
    job: Job
    best_of: int

    def __str__(self) -> str:
        return in_split(self.place, self.job)


@dataclass(frozen=True)
class Started:
    """A worker has begun a task."""

    device: str


TaskEvent = Started | Event


def in_split(place: str, text: object) -> str:
    """Put a split's name before a text about it."""
    return f"{place}: {text}" if place else str(text)


class TaskRunner:
    """Runs tasks one after another, and holds the data of the latest one's split only.

    Raises:
        ShiftlabError: `device` is "cuda", and no GPU works.
    """

    def __init__(self, device: Device, rank: int = 0, world_size: int = 1) -> None:
        from shiftlab.core.devices import default_device, device_name
        from shiftlab.core.distributed import DistributedContext

        self.distributed = DistributedContext(rank, world_size)
        self._device, self._started = device, Started(device_name(default_device(device)))
        self._runners: dict[str, JobRunner] = {}

    def run(self, task: Task, fetch: Callable[[], Dataset]) -> Generator[TaskEvent]:
        """Yield `Started`, then the job's events. `fetch` is called if the split has changed."""
        from shiftlab.execution.runner import JobRunner

        if task.place not in self._runners:
            self._runners.clear()
            runner = JobRunner(fetch(), task.best_of, self.distributed, self._device)
            self._runners[task.place] = runner
        yield self._started
        yield from self._runners[task.place].run(task.job)
