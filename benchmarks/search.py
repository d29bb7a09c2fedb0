"""Compare the search with random search, in validation error against CPU time.

python benchmarks/search.py FOLDER [TASK ...] [--searches N] [--trials N]

Both get the defaults first. A result is the chosen settings' error with seeds that no search saw.
Time is that of all trainings but those that become final models. FOLDER keeps every training, so
a second run costs only what has changed. The four tasks take about an hour on one core.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
import optuna
from search_tables import TASKS, Table

from shiftlab.execution.search.halving import Halving
from shiftlab.execution.search.study import distributions_of
from shiftlab.storage.trials import TrainingResult, Trial, TrialHistory

POOL, ORDERS = 36, 2000
"""Random settings that are trained once, and how many orders of them stand for random searches."""


def error_of(table, settings):
    """The defaults are chosen most often, so their error is measured with more seeds."""
    seeds = (3, 4, 5) if settings == table.plan.defaults else (3,)
    scores = [table.training(settings, seed=seed)["score"] for seed in seeds]
    return fmean(np.inf if score is None else score for score in scores)


def pool_of(table):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    pool = [table.plan.defaults]
    while len(pool) <= POOL:
        if (settings := study.ask(distributions_of(table.plan)).params) not in pool:
            pool.append(settings)
    return pool


def random_searches(table):
    """Return the mean seconds and error after 1, 2, ... trials."""
    pool, rng = pool_of(table), np.random.default_rng(0)
    rows = [table.training(settings) for settings in pool]
    scores = np.array([np.inf if row["score"] is None else row["score"] for row in rows])
    seconds = np.array([row["seconds"] for row in rows])
    error = cache(lambda index: error_of(table, pool[index]))
    orders = np.array([[0, *1 + rng.permutation(POOL)] for _ in range(ORDERS)])
    for count in range(1, POOL + 2):
        tried = orders[:, :count]
        best = tried[np.arange(ORDERS), scores[tried].argmin(1)]
        yield (seconds[tried].sum(1) - seconds[best]).mean(), fmean(map(error, best.tolist()))


def our_search(table, plan, seed):
    """Return the seconds, the error, and whether the defaults stayed."""
    history, spent = TrialHistory(), 0.0

    def add_trial(settings, divisor):
        trial = Trial(len(history.trials), plan.name, settings, first_divisor=divisor)
        history.add(trial)
        return trial

    options = table.experiment.file.search.model_copy(update={"seed": seed})
    search = Halving(plan, options, history, add_trial)
    while task := search.next_training():
        row = table.training(task.trial.settings, task.divisor, task.seed)
        spent += row["seconds"]
        result = TrainingResult(task.divisor, task.seed, **row)
        search.ended(task, "diverged" if row["score"] is None else result)
    chosen = history.trials[search.choice.trial]
    finals = sum(each.seconds for each in chosen.full_trainings())
    return spent - finals, error_of(table, chosen.settings), chosen.number == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", choices=TASKS)
    parser.add_argument("--searches", type=int, default=6)
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    for task in options.tasks or TASKS:
        table = Table(task, options.folder)
        plan = replace(table.plan, trials=options.trials or table.plan.trials)
        ours = np.array([our_search(table, plan, seed) for seed in range(options.searches)])
        (seconds, error, stayed), curve = ours.mean(0), np.array(list(random_searches(table)))
        unit = table.training(plan.defaults)["seconds"]
        print(f"{task}: the defaults have {curve[0, 1]:.4f}, and a training takes {unit:.1f} s")
        print(
            f"  ours    {error:.4f} ± {ours[:, 1].std(ddof=1) / len(ours) ** 0.5:.4f} after "
            f"{seconds:.0f} s. The defaults stayed in {stayed:.0%} of the searches"
        )
        for factor in (1, 2, 3):
            found = np.interp(factor * seconds, *curve.T)
            print(f"  random  {found:.4f} after {factor * seconds:.0f} s")
        level = curve[curve[:, 1] <= error, 0]
        needed = f"{level[0] / seconds:.1f}" if len(level) else f"over {curve[-1, 0] / seconds:.1f}"
        print(f"  Random search needs {needed} times our time for our error", flush=True)


if __name__ == "__main__":
    main()
