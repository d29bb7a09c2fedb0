"""The hooks through which Tune asks the schedule for jobs, and hands it their reports."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ray import tune
from ray.tune.experiment import Trial

from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster.worker import Parcel
from shiftlab.execution.jobs import Event, WorkerLost
from shiftlab.execution.schedule import Schedule

T = TypeVar("T")
SECONDS_BETWEEN_COUNTS = 5


class Link:
    """What the hooks share. Tune pickles them, which must not copy the schedule."""

    def __init__(self, schedule: Schedule, room: Callable[[], int], signals: list[int]) -> None:
        self.schedule, self.signals = schedule, signals
        self.error: Exception | None = None
        self._jobs: dict[str, Parcel] = {}
        self._count_room, self._room, self._counted = room, 0, -float("inf")

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()

    def __deepcopy__(self, memo: object) -> Link:
        return self

    def count_room(self) -> None:
        """Nodes come and go, so it is counted anew every few seconds."""
        if (now := time.monotonic()) - self._counted > SECONDS_BETWEEN_COUNTS:
            before, self._room, self._counted = self._room, self._count_room(), now
            if before and not self._room:
                self.schedule.on_note("The nodes that are left hold no job. Waiting for more")

    def start(self, trial_id: str) -> Parcel | None:
        """Start a job if there is room."""
        free = len(self.schedule.running) < max(1, self._room)
        if free and (job := self._guarded(self.schedule.next_job, None)):
            self._jobs[trial_id] = Parcel(job)
        return self._jobs.get(trial_id)

    def record(self, trial_id: str, event: Event) -> bool:
        """Tell whether Tune's trial is over."""
        if not (parcel := self._jobs.get(trial_id)):
            return True
        if over := self._guarded(lambda: self.schedule.record(parcel.take(), event), True):
            del self._jobs[trial_id]
        return over

    def _guarded(self, action: Callable[[], T], otherwise: T) -> T:
        """Keep an error such as a full disk, which Tune would bury in its own, and do no more."""
        try:
            return otherwise if self.error else action()
        except Exception as error:
            self.error = error
            return otherwise


class Searcher(tune.search.Searcher):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self.link = link

    def suggest(self, trial_id: str) -> Any:
        if parcel := self.link.start(trial_id):
            return {"parcel": parcel}
        return None if self.link.schedule.running and not self.link.error else self.FINISHED

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """The schedule has heard of it from `Stopper` or `Watch`."""


class Stopper(tune.Stopper):
    def __init__(self, link: Link) -> None:
        self.link = link

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self.link.record(trial_id, result.pop("event"))  # or Tune would keep the weights

    def stop_all(self) -> bool:
        return bool(self.link.error or self.link.signals)


class Watch(tune.Callback):
    """Notices lost nodes and processes. If a worker cannot even start, no trial is to blame."""

    def __init__(self, link: Link) -> None:
        self.link = link

    def on_step_begin(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        self.link.count_room()

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        details = Path(trial.error_file).read_text(errors="replace")
        if "OutOfMemoryError" in details or "running low on memory" in details:
            self.link.record(trial.trial_id, WorkerLost("its process ran out of memory", details))
        elif "raised in its creation task" in details or "CannotStart" in details:
            print(details)
            cause = details.strip().splitlines()[-1].rpartition("CannotStart: ")[2]
            self.link.error = ShiftlabError(f"A worker cannot start: {cause}. See logs/ray.txt")
        else:
            self.link.record(
                trial.trial_id, WorkerLost("its process was killed or crashed", details)
            )


class KeepActors(tune.schedulers.FIFOScheduler):
    """Keeps idle actors for the final models, which wait for a search's last trial.

    Tune would end all but one, and starting them again takes seconds.
    """

    def __init__(self, count: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._count = count

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        controller = tune_controller.get_trials.__self__  # it comes in a wrapper
        controller._actor_cache.increase_max(trial.placement_group_factory, self._count)
        self._count = 0
