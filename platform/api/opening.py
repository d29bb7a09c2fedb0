"""Opening a run, and choosing its models and added files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.config.paths import model_name
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.core.logging import log
from shiftlab.core.text import listed
from shiftlab.envs.dataset import LEFT_OUT
from shiftlab.storage.added import AddedDomain
from shiftlab.storage.finding import latest_run
from shiftlab.storage.migrations import OLD
from shiftlab.storage.run import Run

if TYPE_CHECKING:
    from shiftlab.storage.reader import Data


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


def check_reading(data: Data | None, read: Mapping[str, Any] | None) -> None:
    if read and data is None:
        raise ShiftlabError(f"{next(iter(read))} says how to read a file, and there is no --data")


def added_file(run: Run, data: Data, read: Mapping[str, Any] | None) -> AddedDomain:
    """Read a file as a new domain of the run, and log what it gave."""
    added = AddedDomain.of(run, data, read)
    facts = added.facts
    log.info(f"{facts['file']} is the domain {added.name}: {facts['scenes']:,} scenes")
    for reason, count in added.dataset.splits.left_out.items():
        log.info(f"Left out {count:,} {LEFT_OUT[reason]}")
    if original := facts.get("version_of"):
        log.info(f"It is a later version of {original}")
    if facts["seen"]:
        log.warning("The models were trained on these tracks, so this is no test")
    return added
