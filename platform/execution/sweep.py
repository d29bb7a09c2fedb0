"""Scheduling the jobs of all splits of a sweep together."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import USER_ERRORS, ShiftlabError
from shiftlab.core.logging import log
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.schedule import Schedule
from shiftlab.execution.tasks import Started, Task, TaskEvent, in_split
from shiftlab.storage.devices import record_device
from shiftlab.storage.finding import record_as_latest
from shiftlab.storage.splits import RunSplits


@dataclass(frozen=True)
class OpenSplit:
    dataset: Dataset
    resources: ExitStack
    """Closing it exports the split's search and releases its lock."""


class SweepSchedule:
    """Hands out the jobs of each split's `Schedule`.

    A split is opened, which loads its data and locks its folder, only when the open ones have no
    job to give. It is closed after its last job. So no more are open than jobs run at a time.

    Args:
        experiment: The whole sweep.
        runs: Its run folders.
        load: Returns the data of one split.
        on_schedule: Called with each new schedule and its split's place.
    """

    def __init__(
        self,
        experiment: Experiment,
        runs: RunSplits,
        load: Callable[[Experiment], Dataset] = Experiment.load_data,
        on_schedule: Callable[[Schedule, str], None] = lambda schedule, place: None,
    ) -> None:
        self.experiment, self.run = experiment, runs.parent
        self.open: dict[str, OpenSplit] = {}
        self._runs, self._load, self._on_schedule = runs, load, on_schedule
        self._splits = experiment.splits()
        self._unopened = list(self._splits)
        self._schedules: dict[str, Schedule] = {}
        self._last_ended = ""
        self._error: Exception | None = None

    @contextmanager
    def started(self) -> Iterator[None]:
        """Start or resume the run, and hold its lock. Afterwards close the splits."""
        with ExitStack() as stack:
            dataset = self._load(self._splits[self._unopened[0]])  # fail before creating a folder
            stack.enter_context(self._runs.training())
            stack.push(self._close_all)
            self._open_next(dataset)
            del dataset
            record_as_latest(self.run)
            for place in self._unopened:  # to know how much is left of them
                if (run := self._runs.runs[place]).exists():
                    with run.store.locked():
                        self._new_schedule(place)
            yield
        if self._error:
            raise self._error

    def waiting(self) -> Counter[str]:
        """Count each model's jobs that have not started, in all splits."""
        seeds, models = self.experiment.file.seeds, self.experiment.models
        unbegun = len(self._splits) - len(self._schedules)
        waiting = Counter({name: unbegun * (each.budget + seeds) for name, each in models.items()})
        return sum((each.waiting() for each in self._schedules.values()), +waiting)

    def next_task(self, capacity: int = 1) -> Task | None:
        """Start the next of `capacity` jobs at a time. There may be none until one ends."""
        # The worker that has just become free holds the data of its last job's split.
        for place in sorted(self.open, key=lambda place: place != self._last_ended):
            if task := self._next_of(place, capacity):
                return task
        while self._unopened and not self._error:
            place = self._unopened[0]
            try:
                self._open_next(self._load(self._splits[place]))
            except USER_ERRORS as error:  # raised once the earlier splits are finished
                self._error = error
                return None
            if task := self._next_of(place, capacity):
                return task
        return None

    def dataset(self, place: str) -> Dataset:
        return self.open[place].dataset

    def record(self, task: Task, event: TaskEvent) -> bool:
        """Record a task's event, and return whether its worker should stop running it."""
        schedule, job = self._schedules[task.place], task.job
        if isinstance(event, Started):
            training = job.model, job.seed, job.trial, 1 / job.divisor
            record_device(schedule.run.store, *training, event.device)
            return False
        if ended := schedule.record(job, event):
            self._last_ended = task.place
        return ended

    def problems(self) -> list[str]:
        """Describe each model that is missing from a split's results."""
        known = (place for place in self._splits if place in self._schedules)
        return [in_split(p, each) for p in known for each in self._schedules[p].problems()]

    def _next_of(self, place: str, capacity: int) -> Task | None:
        schedule = self._schedules[place]
        if job := schedule.next_job(capacity):
            return Task(place, job, schedule.experiment.source.best_of)
        if not schedule.running:
            self.open.pop(place).resources.close()
        return None

    def _open_next(self, dataset: Dataset) -> None:
        run = self._runs.runs[place := self._unopened.pop(0)]
        with ExitStack() as stack:
            stack.enter_context(nullcontext() if run is self.run else run.store.locked())
            run.begin(self._splits[place], dataset)
            schedule = self._new_schedule(place)
            self._runs.write_joined_tables()
            stack.callback(schedule.export)
            self.open[place] = OpenSplit(dataset, stack.pop_all())

    def _new_schedule(self, place: str) -> Schedule:
        self._schedules[place] = schedule = Schedule(self._splits[place], self._runs.runs[place])
        schedule.on_stored = self._runs.write_joined_tables
        schedule.on_warning = partial(_warn, place)
        self._on_schedule(schedule, place)
        return schedule

    def _close_all(self, kind: type[BaseException] | None, *_: object) -> None:
        hidden = [ShiftlabError] if kind else []  # a failed export must not hide the original error
        with suppress(*hidden), ExitStack() as stack:
            while self.open:
                stack.push(self.open.popitem()[1].resources)


def _warn(place: str, text: str) -> None:
    log.warning(in_split(place, text))
