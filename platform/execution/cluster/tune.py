"""Runs a schedule's jobs on Ray Tune, each as one Tune trial in a reused actor.

Tune places jobs, streams their reports and stops them. It stores nothing that lasts: its own
restore can repeat or lose trials after a kill, so the run folder is the only record.
"""

from __future__ import annotations

from contextlib import ExitStack, suppress
from pathlib import Path

import ray
from ray import tune

from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.autoscaler import possible_nodes
from shiftlab.execution.cluster.embedded import embedded_ray
from shiftlab.execution.cluster.hooks import KeepActors, Link, Searcher, Stopper, Watch
from shiftlab.execution.cluster.process import environment, output_to, signals_held
from shiftlab.execution.cluster.reaper import scratch_folder
from shiftlab.execution.cluster.resources import ResourceRequest
from shiftlab.execution.cluster.session import cluster_nodes, joined_ray, local_cpus
from shiftlab.execution.cluster.supplies import Supplies, code_digest
from shiftlab.execution.cluster.worker import Worker
from shiftlab.execution.schedule import Schedule
from shiftlab.storage.run import Run


def run_on_tune(schedule: Schedule, dataset: Dataset, jobs: int, cluster: str | None) -> None:
    """Work through the schedule with up to so many jobs at a time, on a cluster or alone."""
    file = schedule.experiment.file
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.callback(_keep_log, schedule.run, scratch / "ray.txt")
        stack.enter_context(output_to(scratch / "ray.txt"))
        stack.enter_context(
            environment(
                RAY_AIR_NEW_OUTPUT="0",
                TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
                TUNE_DISABLE_SIGINT_HANDLER="1",  # or Ctrl-C looks like a normal end
                TUNE_GLOBAL_CHECKPOINT_S="1000000",
                TUNE_MAX_PENDING_TRIALS_PG=str(jobs),
            )
        )
        signals: list[int] = []
        if cluster is None:
            stack.enter_context(
                embedded_ray(local_cpus(jobs, file.workers, file.parallel), scratch)
            )
        elif not ray.is_initialized():
            stack.enter_context(joined_ray(cluster))
        else:  # the caller's connection stays, so Tune must get to give back what it has taken
            signals = stack.enter_context(signals_held())

        possible = possible_nodes(ray.get_runtime_context().gcs_address) if cluster else []
        request = ResourceRequest.on(cluster_nodes(possible), file.workers, jobs)

        def room() -> int:
            return min(jobs, request.room(cluster_nodes(possible)))

        if cluster or request != ResourceRequest(1, gpu=0):
            where = f"On the Ray cluster at {cluster}" if cluster else "On this machine"
            schedule.on_note(f"{where}: {room()} at a time, each with {request}")
        home, code = (None, code_digest()) if cluster else (str(Path.home()), None)
        best_of = schedule.experiment.source.best_of
        supplies = Supplies(ray.put(dataset), best_of, request, home, code)
        idle = 0 if cluster else jobs  # in a cluster they would keep nodes from others
        _fit(link := Link(schedule, room, signals), supplies, scratch, idle)
    if link.error:
        raise link.error


def _fit(link: Link, supplies: Supplies, scratch: Path, idle: int) -> None:
    workers = [supplies.request.per_worker] * supplies.request.workers
    # With several workers, the trial's own actor only passes on orders and takes no resources.
    resources = tune.PlacementGroupFactory(workers if len(workers) == 1 else [{}, *workers])
    tune.Tuner(
        tune.with_resources(tune.with_parameters(Worker, supplies=supplies), resources),
        tune_config=tune.TuneConfig(
            search_alg=Searcher(link), scheduler=KeepActors(idle), num_samples=-1, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            name="shiftlab",
            storage_path=str(scratch / "tune"),
            stop=Stopper(link),
            callbacks=[Watch(link)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # a notebook's would clear the cell's output
        ),
    ).fit()


def _keep_log(run: Run, log: Path) -> None:
    with suppress(OSError, ShiftlabError):  # an error here would hide the one that ended the run
        run.store.write(run.path / "logs" / "ray.txt", log.read_bytes())
