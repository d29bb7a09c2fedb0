"""What the verbs that work on a finished run have in common."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from shiftlab.config.checking import unknown
from shiftlab.envs.dataset import Dataset
from shiftlab.errors import ShiftlabError
from shiftlab.runs.finding import latest_run
from shiftlab.runs.folder import Run


def listed(names: str | Sequence[str]) -> list[str]:
    """Return one name or several as a list without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def open_run(path: str | Path | None) -> Run:
    run = latest_run() if path is None else Run(path)
    if run is None:
        raise ShiftlabError("There is no run here yet. Give --run, or start `shiftlab sweep ood`")
    return run


def choose_models(run: Run, names: str | Sequence[str]) -> dict[str, list[int]]:
    """Return the trained seeds of the named models, or of all."""
    trained = run.trained()
    if not trained:
        raise ShiftlabError(f"{run.location} has no trained model yet. Resume its sweep first")
    names = listed(names)
    for name in names:
        if name not in trained:
            raise ShiftlabError(f"--model: {unknown('model', name, trained)}")
    return {name: trained[name] for name in names or trained}


def load_data(run: Run) -> Dataset:
    dataset = run.experiment.source.load()
    run.check_data(dataset)
    return dataset
