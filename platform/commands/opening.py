"""What the verbs that work on a finished run have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from shiftlab.config.checking import unknown
from shiftlab.dashboard.terminal import say, terminal
from shiftlab.envs.dataset import LATE, Dataset
from shiftlab.errors import ShiftlabError
from shiftlab.runs.finding import latest_run
from shiftlab.runs.folder import Run
from shiftlab.runs.splits import Splits

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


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


def in_each_split(
    run: Run, domains: Sequence[str], work: Callable[[Run, list[str]], T], only: str | None = None
) -> dict[str, T]:
    """Do some work on a run with these domains, or in a run of splits on each that they concern.

    A domain without a place concerns every split. Those that the domain `only` does not concern
    are passed over. Returns what the work gave, by held-out place.
    """
    if not run.experiment.source.holdouts():
        return {"": work(run, list(domains))}
    splits = Splits(run)

    def concerns(name: str, place: str) -> bool:
        named = name.partition("/")[0].strip().lower().removesuffix(LATE)
        if "=" not in named and named not in splits.runs:
            raise ShiftlabError(f"--domain: {unknown('split', named, splits.runs)}")
        return "=" in named or named == place

    done = {}
    with run.store.locked():
        for place, part in splits.runs.items():
            own = [name for name in domains if concerns(name, place)]
            wanted = (own or not domains) and (only is None or concerns(only, place))
            if wanted and part.exists() and part.trained():
                say(terminal(), f"With {place} held out", "bold underline")
                done[place] = work(part, own)
                splits.gather()
    if not done:
        raise ShiftlabError(
            f"{run.location} has no trained model there yet. Resume its sweep first"
        )
    return done


def one_table(run: Run, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join what `in_each_split` returned."""
    return tables[""] if "" in tables else Splits(run).joined(tables)
