"""Time whole sweeps of 10 s trials against the same trainings in bare processes."""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean

from shiftlab.config.experiment import Experiment
from shiftlab.execution.jobs import Job
from shiftlab.execution.runner import JobRunner
from shiftlab.storage.folder import open_store
from shiftlab.storage.trials import TrialLog

SETTINGS = (
    "models={gcrl: {z_dim: 16, s_dim: 16, k: 20, components: 5, lr: {low: 1e-3, high: 1e-2}}}",
    "baselines=[]",
    "data.alpha.test=[64]",
    "training={hidden: 96, zoom: 2, jitter: 0.3, beta: 0.01}",
    "search.early_stopping=false",
)


def bare(steps):
    """Return the seconds of one trial, in a process that is warm and has its data."""
    source = Experiment.load("ood", SETTINGS).source
    runner = JobRunner(source.load(), source.best_of)
    list(runner.run(Job("gcrl", 0, 0, "gcrl", {"steps": 10})))
    started = time.perf_counter()
    for _ in range(3):
        list(runner.run(Job("gcrl", 0, 0, "gcrl", {"steps": steps})))
    return (time.perf_counter() - started) / 3


def in_parallel(steps, processes):
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        return fmean(pool.map(bare, [steps] * processes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=32, help="trials and final models in a sweep")
    jobs = parser.parse_args().jobs
    steps = round(1000 * 10 / bare(1000))
    walls = []
    for parallel in (1, 2):
        before = in_parallel(steps, parallel)
        budget = f"search.trials={jobs - 1}", "seeds=2", f"training.steps={steps}"
        command = [sys.executable, "-m", "shiftlab", "sweep", "ood", *SETTINGS, *budget]
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            options = f"parallel={parallel}", "--address", "local", "--out", "run"
            subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)
            walls.append(wall := time.perf_counter() - started)
            trials = TrialLog(open_store(f"{folder}/run")).trials
            tested = sum(len(trial.trainings) - 1 for trial in trials)  # against the defaults
            trainings = len(trials) + (tested or 1)  # the final models continue the others
        each = (before + in_parallel(steps, parallel)) / 2  # a shared machine's speed drifts
        overhead = 1 - trainings * each / parallel / wall
        print(
            f"parallel={parallel}: {trainings} × {each:.1f} s in {wall:.0f} s, {overhead:.1%} lost"
        )
    print(f"Two cores give {walls[0] / walls[1]:.2f} times the trials of one")


if __name__ == "__main__":
    main()
