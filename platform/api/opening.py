"""Helpers of the API: open a run, choose its models, and add a file as a domain."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shiftlab.config.paths import model_name
from shiftlab.core.errors import DataError, ShiftlabError, unknown
from shiftlab.core.logging import log
from shiftlab.core.tables import Data
from shiftlab.core.text import as_list
from shiftlab.envs.dataset import LEFT_OUT, Dataset
from shiftlab.envs.domain import Domain
from shiftlab.forecasting.kinds import warn_of_new_kinds
from shiftlab.storage.added import AddedDomain, latest_adapted
from shiftlab.storage.finding import latest_run
from shiftlab.storage.migrations import OLD
from shiftlab.storage.run import Run


class StoredModel(NamedTuple):
    name: str
    label: str
    """Its name in tables. For an adapted model, that is `name@domain@shots`."""
    seed: int
    path: Path


def open_run(path: str | Path | Run | None, trust_code: bool = False) -> Run:
    """Open the run at `path`, or the latest. A run that is already open is returned as it is."""
    if isinstance(path, Run):
        return path
    run = latest_run(trust_code) if path is None else Run(path, trust_code)
    if run is None:
        raise ShiftlabError("There is no run here yet. Give --run, or start `shiftlab sweep ood`")
    return run


def choose_models(run: Run, names: str | Sequence[str]) -> dict[str, list[int]]:
    """Return the trained seeds of the named models, or of all."""
    trained = run.trained()
    if not trained:
        raise ShiftlabError(f"{run.location} has no trained model yet. Resume its sweep first")
    names = as_list([model_name(name).lower() for name in as_list(names)])
    for name in names:
        if name not in trained:
            raise ShiftlabError(f"--model: {unknown('model', name, trained)}")
    return {name: trained[name] for name in names or trained}


def adapted_target(run: Run, dataset: Dataset, added: AddedDomain | None, adapted: str) -> Domain:
    """Return the domain that the option `adapted` names."""
    name = latest_adapted(run, adapted)
    try:
        return dataset.target(name)
    except DataError:  # it belongs to another added file, or `stored_models` will raise
        if not (added or run.added):
            raise
        return Domain(name) if name in run.added else Domain.named(name)


def stored_models(
    run: Run, models: dict[str, list[int]], domain: str | None = None
) -> list[StoredModel]:
    """Return each seed's weights, or with a domain, those adapted to it on the most scenes."""
    if domain is None:
        return [StoredModel(m, m, s, run.model_path(m, s)) for m in models for s in models[m]]
    table = run.adaptation.read()
    table = table[(table.method == "default") & (table.shots > 0)]
    known, found = ", ".join(table.domain.str.removesuffix(OLD).unique()), []
    # Models that were adapted on outdated scenes are used until there are new ones.
    table = table[table.domain == (domain if (table.domain == domain).any() else domain + OLD)]
    for name, seeds in models.items():
        shots = max(table.shots[table.model == name], default=0)
        for seed in seeds:
            if shots and (path := run.adapted_path(name, seed, domain, shots)).is_file():
                found.append(StoredModel(name, f"{name}@{domain}@{shots}", seed, path))
    if not found:
        hint = "Run `shiftlab adapt` first" + f". The run has models for {known}" * bool(known)
        raise ShiftlabError(f"No model has been adapted to {domain}. {hint}")
    return found


def choose_model(run: Run, model: str | None, seed: int | None, adapted: str | None) -> StoredModel:
    """Return one model's weights. The defaults are the sweep's first model and its first seed."""
    domain = adapted and latest_adapted(run, adapted)
    stored = stored_models(run, choose_models(run, model or ()), domain)
    name = stored[0].name
    seeds = {each.seed: each for each in stored if each.name == name}
    if seed is not None and seed not in seeds:
        raise ShiftlabError(f"{name} has the seeds {', '.join(map(str, seeds))}, and not {seed}")
    return seeds[min(seeds) if seed is None else seed]


def warn_of_kinds(
    run: Run, model: StoredModel, tests: Sequence[Sequence[str]], added: bool
) -> None:
    """Warn if a model treats the kinds of test domains, or of an `added` file, as unknown."""
    from shiftlab.storage.header import read_header

    known = read_header(model.path)["shape"].kinds
    warn_of_new_kinds(known, tests, None if added else run.experiment.source)


def check_read(data: Data | None, read: Mapping[str, Any] | None) -> None:
    if read and data is None:
        raise ShiftlabError(f"{next(iter(read))} says how to read a file, and there is no --data")


def add_domain(run: Run, data: Data, read: Mapping[str, Any] | None) -> AddedDomain:
    """Read a file as a new domain of the run, and log what was read."""
    added = AddedDomain.of(run, data, read)
    facts = added.metadata
    log.info(f"{facts['file']} is the domain {added.name}: {facts['scenes']:,} scenes")
    for reason, count in added.dataset.splits.left_out.items():
        log.info(f"Left out {count:,} {LEFT_OUT[reason]}")
    if original := facts.get("version_of"):
        log.info(f"It is a later version of {original}")
    if facts["seen"]:
        log.warning("The models were trained on these tracks, so this is no test")
    return added
