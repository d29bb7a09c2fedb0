"""Connects Ray Tune to a sweep's schedule: jobs become trials, and results become events."""

import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.gpus import Device
from shiftlab.core.logging import log
from shiftlab.execution.cluster import ray_internals
from shiftlab.execution.cluster.process import OutputRedirect
from shiftlab.execution.cluster.resources import ResourceRequest, Slots
from shiftlab.execution.cluster.worker import JobHandle, WorkerConfig
from shiftlab.execution.jobs import WorkerLost
from shiftlab.execution.sweep import SweepSchedule
from shiftlab.execution.tasks import TaskEvent

COUNT_INTERVAL_S = 5
PATIENCE_S = 180
"""The user is told if no job has a worker for this long, and again whenever that time doubles."""


@dataclass(eq=False)
class ScheduleAdapter(tune.Stopper, tune.Callback):
    """Passes Tune's results and errors to the schedule, which Tune must never copy or pickle."""

    sweep: SweepSchedule
    output: OutputRedirect
    slots: Slots
    configure: Callable[[ResourceRequest, Device], WorkerConfig]
    signals: list[int]
    error: Exception | None = None
    jobs: dict[str, JobHandle] = field(default_factory=dict)
    """The jobs that have not ended, by their trial's id."""
    _placed: set[str] = field(default_factory=set)
    """Those of them that have a worker."""
    _datasets: dict[str, Any] = field(default_factory=dict)
    """A reference to the data of each open split. Ray copies it once to each node that needs it."""
    _counted_at: float = -float("inf")
    _waiting_since: float | None = None
    _patience: float = 0.0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()

    def __deepcopy__(self, memo: object) -> ScheduleAdapter:
        return self

    def start(self, trial_id: str) -> JobHandle | None:
        """Return the job for a new Tune trial, or None if there is no job or no free slot."""
        taken = Counter(handle.config.request for handle in self.jobs.values())
        placed = Counter(self.jobs[each].config.request for each in self._placed)
        if request := self.slots.free(taken, placed):
            task = self._call(lambda: self.sweep.next_task(max(1, self.slots.total)), None)
            self._datasets = {p: data for p, data in self._datasets.items() if p in self.sweep.open}
            if task:
                if task.place not in self._datasets:
                    self._datasets[task.place] = ray.put(self.sweep.dataset(task.place))
                config = self.configure(request, request.device)
                self.jobs[trial_id] = JobHandle(task, self._datasets[task.place], config)
        return self.jobs.get(trial_id)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Record a result, and tell whether Tune should stop the trial."""
        return self._record(trial_id, result.pop("event"))  # or Tune would keep the weights

    def stop_all(self) -> bool:
        return bool(self.error or self.signals)

    def on_step_begin(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        """Count the slots every few seconds, as nodes join and leave."""
        if (now := time.monotonic()) - self._counted_at > COUNT_INTERVAL_S:
            self._counted_at, request, had_room = now, self.slots.request, self.slots.total
            self.slots.count()
            if self.slots.request != request:
                self._warn(f"GPUs have joined the cluster: {self.slots}")
            if had_room and not self.slots.total:
                self._warn("The nodes that are left hold no job. Waiting for more")
            self._report_long_wait(now)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        """Record a lost process, node or GPU. A worker that cannot start ends the whole run."""
        details = Path(trial.error_file).read_text(errors="replace")
        self._counted_at = -float("inf")  # the retry must not wait for a node that is gone
        if failure := _message_of("DeviceError", details):
            cause = f"its GPU failed ({failure})"
        elif "OutOfMemoryError" in details or ray_internals.OUT_OF_MEMORY_MESSAGE in details:
            cause = "its process ran out of memory"
        elif "WorkerSetupError" in details or ray_internals.ACTOR_SETUP_MESSAGE in details:
            print(details)  # to logs/ray.txt
            cause = _message_of("WorkerSetupError", details) or details.strip().splitlines()[-1]
            self.error = ShiftlabError(f"A worker cannot start: {cause}. See logs/ray.txt")
            return
        else:
            cause = "its process was killed or crashed"
        self._record(trial.trial_id, WorkerLost(cause, details))

    def _report_long_wait(self, now: float) -> None:
        if self._placed or self._waiting_since is None:
            self._waiting_since, self._patience = now, PATIENCE_S
        elif (waited := now - self._waiting_since) > self._patience:
            self._patience = 2 * waited
            quota = "GPU quota" if self.slots.request.gpu else "quota"
            self._warn(
                f"No worker has started for {waited / 60:.0f} minutes. A job needs "
                f"{self.slots.request}. A new node can take ten minutes. Otherwise the cloud "
                f"account may lack the {quota} or the right to launch nodes, their setup may fail, "
                "or other work may hold them. `ray status` and `ray monitor` tell which"
            )

    def _record(self, trial_id: str, event: TaskEvent) -> bool:
        if not (handle := self.jobs.get(trial_id)):
            return True
        self._placed.add(trial_id)
        self._waiting_since = None
        if stop := self._call(lambda: self.sweep.record(handle.take()[0], event), True):
            del self.jobs[trial_id]
            self._placed.remove(trial_id)
        return stop

    def _warn(self, text: str) -> None:
        self._call(lambda: log.warning(text), None)

    def _call[T](self, call: Callable[[], T], after_error: T) -> T:
        """Call with the caller's streams. Keep the first error, as Tune would wrap it."""
        try:
            return after_error if self.error else self.output.bypass(call)
        except Exception as error:
            self.error = error
            return after_error


def _message_of(error: str, traceback: str) -> str:
    """Return the one-line message of the last exception of this class in a traceback."""
    found = re.findall(rf"\b{error}: (?!Traceback)(.*)", traceback)
    return found[-1].strip() if found else ""


class JobSearcher(tune.search.Searcher):
    def __init__(self, adapter: ScheduleAdapter) -> None:
        super().__init__()
        self.adapter = adapter

    def suggest(self, trial_id: str) -> Any:
        if handle := self.adapter.start(trial_id):
            return {"job": handle}
        return None if self.adapter.jobs and not self.adapter.error else self.FINISHED

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: the adapter has told the schedule."""
