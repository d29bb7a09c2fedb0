"""Runs a schedule's jobs on Ray Tune, each as one Tune trial in a reused actor.

Tune places jobs, streams their events and stops them. Its own restore can repeat or lose trials
after a kill, so its files are temporary and the run folder is the only record.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial

from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster import ray_internals, session
from shiftlab.execution.cluster.process import OutputRedirect, deferred_signals, environment
from shiftlab.execution.cluster.reaper import ProcessReaper
from shiftlab.execution.cluster.resources import ResourceRequest, local_cpus
from shiftlab.execution.cluster.worker import JobHandle, JobTrainable, WorkerConfig, code_digest
from shiftlab.execution.jobs import Event, WorkerLost
from shiftlab.execution.schedule import Schedule

CAPACITY_INTERVAL_S = 5


def run_on_tune(schedule: Schedule, dataset: Dataset, max_jobs: int, cluster: str | None) -> None:
    """Run up to `max_jobs` at a time. What Ray prints goes to the run's `logs/ray.txt`."""
    file = schedule.experiment.file
    with ExitStack() as stack:
        folder = stack.enter_context(ProcessReaper())
        stack.callback(_save_log, schedule, folder / "ray.txt")
        output = stack.enter_context(OutputRedirect(folder / "ray.txt"))
        stack.enter_context(
            environment(
                RAY_AIR_NEW_OUTPUT="0",
                TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
                TUNE_DISABLE_SIGINT_HANDLER="1",  # or Ctrl-C looks like a normal end
                TUNE_GLOBAL_CHECKPOINT_S="1000000",
                TUNE_MAX_PENDING_TRIALS_PG=str(max_jobs),
            )
        )
        signals: list[int] = []
        if cluster is None:
            cpus = local_cpus(max_jobs, file.workers, file.parallel)
            stack.enter_context(session.private_ray(cpus, folder))
        elif not ray.is_initialized():
            stack.enter_context(session.joined_ray(cluster))
        else:  # the caller's connection stays open, so Tune must first release its resources
            signals = stack.enter_context(deferred_signals())

        address = ray.get_runtime_context().gcs_address
        scaled_up = ray_internals.autoscaler_nodes(address) if cluster else []
        request = ResourceRequest.on(session.cluster_nodes(scaled_up), file.workers, max_jobs)

        def capacity() -> int:
            return min(max_jobs, request.capacity(session.cluster_nodes(scaled_up)))

        if cluster or request != ResourceRequest(1, gpu=0):
            where = f"On the Ray cluster at {cluster}" if cluster else "On this machine"
            note = f"{where}: {capacity()} at a time, each with {request}"
            output.bypass(lambda: schedule.on_warning(note))
        home, digest = (None, code_digest()) if cluster else (str(Path.home()), None)
        best_of = schedule.experiment.source.best_of
        adapter = ScheduleAdapter(schedule, output, capacity, signals)
        _fit(adapter, WorkerConfig(ray.put(dataset), best_of, request, home, digest), folder)
    if adapter.error:
        raise adapter.error


def _fit(adapter: ScheduleAdapter, config: WorkerConfig, folder: Path) -> None:
    searcher = JobSearcher(adapter)
    bundles = [config.request.per_worker] * config.request.workers
    # With several workers, the trial's own actor only forwards messages and needs no resources.
    resources = tune.PlacementGroupFactory(bundles if len(bundles) == 1 else [{}, *bundles])
    tune.Tuner(
        tune.with_resources(tune.with_parameters(JobTrainable, worker_config=config), resources),
        tune_config=tune.TuneConfig(search_alg=searcher, num_samples=-1, reuse_actors=True),
        run_config=tune.RunConfig(
            name="shiftlab",
            storage_path=str(folder / "tune"),
            stop=adapter,
            callbacks=[adapter],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # a notebook's would clear the cell's output
        ),
    ).fit()


def _save_log(schedule: Schedule, log: Path) -> None:
    with suppress(OSError, ShiftlabError):  # an error here would hide the one that ended the run
        schedule.run.store.write(schedule.run.path / "logs" / "ray.txt", log.read_bytes())


@dataclass(eq=False)
class ScheduleAdapter(tune.Stopper, tune.Callback):
    """Passes Tune's results and errors to the schedule, which Tune must never copy or pickle."""

    schedule: Schedule
    output: OutputRedirect
    count_capacity: Callable[[], int]
    signals: list[int]
    error: Exception | None = None
    _jobs: dict[str, JobHandle] = field(default_factory=dict)
    _capacity: int = 0
    _counted_at: float = -float("inf")

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()

    def __deepcopy__(self, memo: object) -> ScheduleAdapter:
        return self

    def start(self, trial_id: str) -> JobHandle | None:
        """Return the job for a new Tune trial, or None if there is no job or no capacity."""
        fits = len(self.schedule.running) < max(1, self._capacity)
        if fits and (job := self._call_schedule(self.schedule.next_job, None)):
            self._jobs[trial_id] = JobHandle(job)
        return self._jobs.get(trial_id)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Record a result, and tell whether Tune should stop the trial."""
        return self._record(trial_id, result.pop("event"))  # or Tune would keep the weights

    def stop_all(self) -> bool:
        return bool(self.error or self.signals)

    def on_step_begin(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        """Count every few seconds how many jobs fit, as nodes join and leave."""
        if (now := time.monotonic()) - self._counted_at > CAPACITY_INTERVAL_S:
            before, self._capacity, self._counted_at = self._capacity, self.count_capacity(), now
            if before and not self._capacity:
                note = "The nodes that are left hold no job. Waiting for more"
                self._call_schedule(lambda: self.schedule.on_warning(note), None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        """Record a lost process or node. A worker that cannot start ends the whole run."""
        details = Path(trial.error_file).read_text(errors="replace")
        if "OutOfMemoryError" in details or ray_internals.OUT_OF_MEMORY_MESSAGE in details:
            self._record(trial.trial_id, WorkerLost("its process ran out of memory", details))
        elif "WorkerSetupError" in details or ray_internals.ACTOR_SETUP_MESSAGE in details:
            print(details)  # to logs/ray.txt
            cause = details.strip().splitlines()[-1].rpartition("WorkerSetupError: ")[2]
            self.error = ShiftlabError(f"A worker cannot start: {cause}. See logs/ray.txt")
        else:
            self._record(trial.trial_id, WorkerLost("its process was killed or crashed", details))

    def _record(self, trial_id: str, event: Event) -> bool:
        if not (handle := self._jobs.get(trial_id)):
            return True
        if stop := self._call_schedule(lambda: self.schedule.record(handle.take(), event), True):
            del self._jobs[trial_id]
        return stop

    def _call_schedule[T](self, call: Callable[[], T], after_error: T) -> T:
        """Call with the caller's streams. Keep the first error, as Tune would wrap it."""
        try:
            return after_error if self.error else self.output.bypass(call)
        except Exception as error:
            self.error = error
            return after_error


class JobSearcher(tune.search.Searcher):
    def __init__(self, adapter: ScheduleAdapter) -> None:
        super().__init__()
        self.adapter = adapter

    def suggest(self, trial_id: str) -> Any:
        if handle := self.adapter.start(trial_id):
            return {"job": handle}
        return None if self.adapter.schedule.running and not self.adapter.error else self.FINISHED

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: the adapter has told the schedule."""
