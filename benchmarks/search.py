"""Compare the search with random search, in validation score against CPU time.

python benchmarks/search.py [KEY=VALUE ...]
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from tempfile import TemporaryDirectory

import numpy as np

from shiftlab.config.experiment import Experiment
from shiftlab.execution import study
from shiftlab.execution.runner import JobRunner
from shiftlab.execution.schedule import Schedule
from shiftlab.storage.run import Run

SETTINGS = (
    "models={gcrl: {}}",
    "baselines=[]",
    "data.scenes=1000",
    "data.validate_on=150",
    "training.steps=300",
)
SEEDS, TRIALS = 6, 16
"""Random search gets `TRIALS` trials, and Shiftlab's search half of their time."""
POOL = 40
"""Random trials that are run once. Each random search is a permutation of them."""


def search(overrides, seconds, random):
    """Return the CPU seconds and the score of each trial. A pruned trial scores infinity."""
    study.RANDOM_TRIALS = 10**6 if random else study.RANDOM_TRIALS
    experiment = Experiment.load("ood", [*SETTINGS, *sys.argv[1:], *overrides])
    runner, found = JobRunner(dataset := experiment.source.load(), experiment.source.best_of), []
    with TemporaryDirectory() as folder:
        (run := Run(folder)).begin(experiment, dataset)
        schedule = Schedule(experiment, run)
        while (job := schedule.next_job()).trial is not None and sum(t for t, _ in found) < seconds:
            started = time.process_time()
            with closing(runner.run(job)) as events:
                while not schedule.record(job, next(events)):
                    pass
            trial = schedule.log.trials[-1]
            score = trial.score if trial.state == "complete" else np.inf
            found.append((time.process_time() - started, score))
    return np.array(found[random:])  # the first trial has the defaults, and is not random


def best_within(trials, seconds):
    return trials[trials[:, 0].cumsum() <= seconds, 1].min(initial=np.inf)


def main():
    def run_searches(seeds, seconds, random, *overrides):
        with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as pool:
            jobs = [([f"search.seed={seed}", *overrides], seconds, random) for seed in seeds]
            return list(pool.map(search, *zip(*jobs, strict=True)))

    unpruned = f"search.trials={POOL // 2 + 1}", "search.early_stopping=false"
    pool = np.concatenate(run_searches([100, 101], np.inf, True, *unpruned))
    trial = pool[:, 0].mean()
    ours = run_searches(range(SEEDS), trial * TRIALS / 2, False, "search.trials=1000")
    shuffled = [np.random.default_rng(seed).permutation(pool) for seed in range(1000)]
    print(f"A full trial takes {trial:.1f} s. The best score after the time of this many:")
    for count in (2, 4, TRIALS // 2, TRIALS):
        for name, searches in (("random", shuffled), ("ours", ours))[: 1 + (count < TRIALS)]:
            best = [best_within(trials, count * trial) for trials in searches]
            print(f"{count:3} {name:7} {np.mean(best):.4f}, deviation {np.std(best):.4f}")


if __name__ == "__main__":
    main()
