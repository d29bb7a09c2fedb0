"""`shiftlab.sweep` and `shiftlab.train`: start or resume an experiment."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from shiftlab.config.experiment import Experiment, Sweep
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.logging import log
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.address import cluster_to_join
from shiftlab.execution.executors import execute
from shiftlab.execution.progress import ProgressLog
from shiftlab.execution.search.earlier import earlier_settings
from shiftlab.execution.sweep import SweepSchedule
from shiftlab.forecasting.kinds import warn_of_new_kinds
from shiftlab.storage import migrations
from shiftlab.storage.finding import folder_for
from shiftlab.storage.run import Run
from shiftlab.storage.settings import differences
from shiftlab.storage.splits import RunSplits


def sweep(
    file: Sweep, *overrides: str, out: str | Path | None = None, address: str | None = None
) -> pd.DataFrame:
    """Search each model's settings, train the best over seeds, and test them in every domain.

    The same call again resumes the run.

    Args:
        file: A sweep file, the name of a shipped one, or a mapping with the same keys, in which
            a DataFrame or an array can take the place of a path.
        *overrides: Dotted keys with values, as in `"search.trials=4"`.
        out: The run's folder or `s3://` URI. By default, `runs/NAME`.
        address: A Ray cluster: `HOST:PORT`, `auto` or `local`.

    Returns:
        The rows of `results.csv`.

    Raises:
        ShiftlabError: The settings are invalid, `out` holds another run, or a model failed.
        DataError: The data is missing or cannot be read.
    """
    return run_experiment(Experiment.load(file, overrides), out, address).checked().results.read()


def train(
    file: Sweep, *overrides: str, out: str | Path | None = None, address: str | None = None
) -> pd.DataFrame:
    """Train each model over seeds and test it in every domain, without a search.

    Args:
        file: A sweep file, the name of a shipped one, or a mapping, as for `sweep`.
        *overrides: Dotted keys with values, as in `"search.trials=4"`.
        out: The run's folder or `s3://` URI. By default, `runs/NAME`.
        address: A Ray cluster: `HOST:PORT`, `auto` or `local`.

    Returns:
        The rows of `results.csv`.

    Raises:
        ShiftlabError: The settings are invalid, `out` holds another run, or a model failed.
        DataError: The data is missing or cannot be read.
    """
    experiment = Experiment.load(file, overrides, search=False)
    return run_experiment(experiment, out, address).checked().results.read()


@dataclass(frozen=True)
class ExperimentResult:
    run: Run
    problems: list[str]
    """A sentence for each model that is missing from the results."""

    def checked(self) -> Run:
        """Return the run, or raise `ShiftlabError` if a model is missing."""
        if self.problems:
            raise ShiftlabError("\n".join(self.problems))
        return self.run


def plan_experiment(experiment: Experiment, out: str | Path | None) -> tuple[Run, list[Dataset]]:
    """Return the run that an experiment would use, and each split's data. Nothing is written."""
    run, experiment = _run_for(experiment, out)
    datasets = {place: split.load_data() for place, split in experiment.splits().items()}
    for place, split in RunSplits(run, experiment).started().items():
        split.check_data(datasets[place])
    return run, list(datasets.values())


def run_experiment(
    experiment: Experiment,
    out: str | Path | None = None,
    address: str | None = None,
    progress: Callable[[Experiment, Run], ProgressLog] = ProgressLog,
) -> ExperimentResult:
    """Start or resume a run. Each split has a search of its own."""
    cluster = cluster_to_join(address)
    run, experiment = _run_for(experiment, out)
    with progress(experiment, run) as monitor:
        schedule = SweepSchedule(experiment, RunSplits(run, experiment), _load, monitor.follow)
        with schedule.started():
            execute(schedule, cluster)
    return ExperimentResult(run, schedule.problems())


def _run_for(experiment: Experiment, out: str | Path | None) -> tuple[Run, Experiment]:
    """Return an experiment's run, and the experiment as that run continues it."""
    resumed = migrations.resumed(run := folder_for(experiment, out), experiment)
    if keys := differences(experiment.resolved(), resumed.resolved()):
        names = ", ".join(dict.fromkeys(key.rpartition(".")[2] for key in keys))
        log.info(
            f"{run} is from an earlier release, and keeps its defaults ({names}). "
            "For today's, give another --out"
        )
    for split in () if run.exists() else resumed.splits().values():
        earlier_settings(split)  # fail before creating a folder
    return run, resumed


def _load(split: Experiment) -> Dataset:
    """Load a split's data, and warn of kinds of agents that only its test scenes have."""
    dataset = split.load_data()
    known = sorted({kind for scenes in dataset.train.values() for kind in scenes.kinds})
    warn_of_new_kinds(
        known, [scenes.kinds for scenes in dataset.splits.test.values()], split.source
    )
    return dataset
