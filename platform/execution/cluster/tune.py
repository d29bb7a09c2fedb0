"""Runs a sweep's jobs on Ray Tune, each as one Tune trial in a reused actor.

Tune places jobs, streams their events and stops them. Its own restore can repeat or lose trials
after a kill, so its files are temporary and the run folder is the only record.
"""

from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import ray
from ray import tune

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.gpus import usable_gpus
from shiftlab.core.logging import log
from shiftlab.execution.cluster import ray_internals, session
from shiftlab.execution.cluster.adapter import JobSearcher, ScheduleAdapter
from shiftlab.execution.cluster.process import OutputRedirect, deferred_signals, environment
from shiftlab.execution.cluster.reaper import ProcessReaper
from shiftlab.execution.cluster.resources import ONE_CPU, Slots, local_cpus
from shiftlab.execution.cluster.worker import JobTrainable, WorkerConfig, code_digest
from shiftlab.execution.sweep import SweepSchedule
from shiftlab.storage.run import Run


def run_on_tune(sweep: SweepSchedule, max_jobs: int, cluster: str | None) -> None:
    """Run up to `max_jobs` at a time. What Ray prints goes to the run's `logs/ray.txt`."""
    file = sweep.experiment.file
    gpus = 0 if cluster else usable_gpus(file.device)
    with ExitStack() as stack:
        folder = stack.enter_context(ProcessReaper())
        stack.callback(_save_log, sweep.run, folder / "ray.txt")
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
            stack.enter_context(session.private_ray(cpus, gpus, folder))
        elif not ray.is_initialized():
            stack.enter_context(session.joined_ray(cluster))
        else:  # the caller's connection stays open, so Tune must first release its resources
            signals = stack.enter_context(deferred_signals())

        address = ray.get_runtime_context().gcs_address
        scaled_up = ray_internals.autoscaler_nodes(address) if cluster else []
        slots = Slots(session.live_nodes, scaled_up, file.device, file.workers, max_jobs)
        if cluster or slots.request != ONE_CPU:
            where = f"On the Ray cluster at {cluster}" if cluster else "On this machine"
            output.bypass(lambda: log.warning(f"{where}: {slots}"))
        home, digest = (None, code_digest()) if cluster else (str(Path.home()), None)
        configure = partial(WorkerConfig, home=home, digest=digest)
        _fit(adapter := ScheduleAdapter(sweep, output, slots, configure, signals), folder)
    if adapter.error:
        raise adapter.error


def _fit(adapter: ScheduleAdapter, folder: Path) -> None:
    searcher = JobSearcher(adapter)
    with ray_internals.keeping_actors():
        tune.Tuner(
            JobTrainable,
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


def _save_log(run: Run, printed: Path) -> None:
    with suppress(OSError, ShiftlabError):  # an error here would hide the one that ended the run
        run.store.write(run.path / "logs" / "ray.txt", printed.read_bytes())
