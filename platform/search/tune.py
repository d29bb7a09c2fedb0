"""Runs a schedule's jobs on Ray Tune, each as one Tune trial in a reused actor.

Tune places jobs, streams their reports and stops them. It stores nothing that lasts: its own
restore can repeat or lose trials after a kill, so the run folder is the only record.
"""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial

from shiftlab.envs.dataset import Dataset
from shiftlab.search.embedded import embedded_ray, environment, output_to
from shiftlab.search.schedule import Schedule
from shiftlab.training.jobs import Broken, Event, Job

JOBS_PER_GPU = 4


def run_on_tune(schedule: Schedule, dataset: Dataset, parallel: int) -> None:
    """Work through the schedule, with up to `parallel` jobs at a time."""
    tune_settings = environment(
        RAY_AIR_NEW_OUTPUT="0",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",  # or Ctrl-C looks like a normal end
        TUNE_GLOBAL_CHECKPOINT_S="1000000",
        TUNE_MAX_PENDING_TRIALS_PG=str(parallel),
    )
    log = output_to(schedule.run.path / "logs" / "ray.txt")
    asked = schedule.experiment.file.parallel is not None
    with log, tune_settings, embedded_ray(parallel, exact=asked) as scratch:
        resources, parallel = share_resources(ray.cluster_resources(), parallel)
        worker = tune.with_parameters(
            _Worker, dataset=dataset, best_of=schedule.experiment.source.best_of, home=Path.home()
        )
        link = _Link(schedule, parallel)
        tune.Tuner(
            tune.with_resources(worker, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(link), num_samples=-1, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                name="jobs",
                storage_path=str(scratch / "tune"),
                stop=_Stopper(link),
                callbacks=[_Deaths(link)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if link.error:
        raise link.error


def share_resources(cluster: dict[str, float], parallel: int) -> tuple[dict[str, float], int]:
    """Return what each job asks of Ray, and how many run at a time. Jobs share GPUs evenly.

    >>> share_resources({"CPU": 16, "GPU": 2}, parallel=16)
    ({'cpu': 1, 'gpu': 0.25}, 8)
    """
    gpus, parallel = int(cluster.get("GPU", 0)), max(1, min(parallel, int(cluster.get("CPU", 1))))
    if not gpus:
        return {"cpu": 1}, parallel
    sharing = min(math.ceil(parallel / gpus), JOBS_PER_GPU)
    return {"cpu": 1, "gpu": math.floor(100 / sharing) / 100}, min(parallel, gpus * sharing)


class _Worker(tune.Trainable):
    """Lives in a Ray actor. Each step is the next report of its job."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        os.environ["HOME"] = os.environ["USERPROFILE"] = str(shared["home"])
        from shiftlab.training.workbench import Workbench

        self._bench = Workbench(shared["dataset"], shared["best_of"])
        self._events = self._bench.work(config["job"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._events.close()
        self._events = self._bench.work(new_config["job"])
        return True

    def step(self) -> dict[str, Any]:
        return {"event": next(self._events)}


class _Link:
    """Connects Tune's hooks to the schedule. Tune pickles its hooks, which must not copy it."""

    def __init__(self, schedule: Schedule, parallel: int) -> None:
        self.schedule, self.parallel = schedule, parallel
        self.jobs: dict[str, Job] = {}
        self.error: Exception | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()

    def __deepcopy__(self, memo: object) -> _Link:
        return self

    def record(self, trial_id: str, event: Event) -> bool:
        try:
            return self.schedule.record(self.jobs[trial_id], event)
        except Exception as error:  # Tune would bury a full disk in its own error
            self.error = error
            return True


class _Searcher(tune.search.Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self.link = link

    def suggest(self, trial_id: str) -> Any:
        schedule = self.link.schedule
        if len(schedule.running) >= self.link.parallel:
            return None
        if job := schedule.next_job():
            self.link.jobs[trial_id] = job
            return {"job": job}
        return None if schedule.running else self.FINISHED

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """The schedule has heard of it from `_Stopper` or `_Deaths`."""


class _Stopper(tune.Stopper):
    def __init__(self, link: _Link) -> None:
        self.link = link

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self.link.record(trial_id, result.pop("event"))  # or Tune would keep the weights

    def stop_all(self) -> bool:
        return self.link.error is not None


class _Deaths(tune.Callback):
    """Reports jobs whose process ended, as when the system runs out of memory."""

    def __init__(self, link: _Link) -> None:
        self.link = link

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        details = str(trial.get_error())
        if self.link.jobs[trial.trial_id] in self.link.schedule.running:
            memory = "ran out of memory" if "OutOfMemory" in details else "was killed or crashed"
            self.link.record(trial.trial_id, Broken("failed", f"its process {memory}", details))
