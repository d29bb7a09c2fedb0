"""What the verbs that work on a finished run have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from shiftlab.config.paths import model_name
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.envs.dataset import LATE, LEFT_OUT, Dataset
from shiftlab.rendering.terminal.console import say, terminal
from shiftlab.storage.added import Added
from shiftlab.storage.finding import latest_run
from shiftlab.storage.folder import Run
from shiftlab.storage.migrations import OLD
from shiftlab.storage.splits import Splits

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.storage.intake import Data

T = TypeVar("T")


def listed(names: str | Sequence[str]) -> list[str]:
    """Return one name or several as a list without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def open_run(path: str | Path | None, trust_code: bool = False) -> Run:
    run = latest_run(trust_code) if path is None else Run(path, trust_code)
    if run is None:
        raise ShiftlabError("There is no run here yet. Give --run, or start `shiftlab sweep ood`")
    return run


def choose_models(run: Run, names: str | Sequence[str]) -> dict[str, list[int]]:
    """Return the trained seeds of the named models, or of all."""
    trained = run.trained()
    if not trained:
        raise ShiftlabError(f"{run.location} has no trained model yet. Resume its sweep first")
    names = listed([model_name(name).lower() for name in listed(names)])
    for name in names:
        if name not in trained:
            raise ShiftlabError(f"--model: {unknown('model', name, trained)}")
    return {name: trained[name] for name in names or trained}


def model_paths(
    run: Run, models: dict[str, list[int]], domain: str | None = None
) -> dict[tuple[str, str, int], Path]:
    """Return weights by model, its name in tables, and seed.

    With a domain, they are those that were adapted to it on the most scenes.
    """
    if domain is None:
        return {(m, m, s): run.model_path(m, s) for m, seeds in models.items() for s in seeds}
    table = run.adaptation.read()
    table = table[(table.method == "default") & (table.shots > 0)]
    known, paths = ", ".join(table.domain.str.removesuffix(OLD).unique()), {}
    # Models that were adapted on scenes that have since changed serve until there are new ones.
    table = table[table.domain == (domain if (table.domain == domain).any() else domain + OLD)]
    for name, seeds in models.items():
        if shots := max(table.shots[table.model == name], default=0):
            for seed in seeds:
                if (path := run.adapted_path(name, seed, domain, shots)).is_file():
                    paths[name, f"{name}@{domain}@{shots}", seed] = path
    if not paths:
        others = f". The run has models for {known}" * bool(known)
        raise ShiftlabError(
            f"No model has been adapted to {domain}. Run `shiftlab adapt` first{others}"
        )
    return paths


def load_data(run: Run) -> Dataset:
    dataset = run.experiment.source.load()
    run.check_data(dataset)
    return dataset


def check_reading(data: Data | None, read: Mapping[str, Any] | None) -> None:
    if read and data is None:
        raise ShiftlabError(f"{next(iter(read))} says how to read a file, and there is no --data")


def added_file(run: Run, data: Data, read: Mapping[str, Any] | None) -> Added:
    """Read a file as a new domain of the run, and say what it gave."""
    added, console = Added.of(run, data, read), terminal()
    facts = added.facts
    say(console, f"{facts['file']} is the domain {added.name}: {facts['scenes']:,} scenes")
    for reason, count in added.dataset.splits.left_out.items():
        say(console, f"Left out {count:,} {LEFT_OUT[reason]}", "dim")
    if original := facts.get("version_of"):
        say(console, f"It is a later version of {original}", "dim")
    if facts["seen"]:
        say(console, "The models were trained on these tracks, so this is no test", "yellow")
    return added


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
