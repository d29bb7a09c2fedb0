"""The verb `adapt`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.api.experiment import conduct
from shiftlab.api.opening import (
    added_file,
    check_reading,
    choose_models,
    in_each_split,
    listed,
    load_data,
    one_table,
    open_run,
)
from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import shipped_sweeps
from shiftlab.config.selection import rule_of
from shiftlab.core.errors import USER_ERRORS, ShiftlabError
from shiftlab.envs.dataset import Dataset
from shiftlab.rendering.terminal.console import say, terminal
from shiftlab.storage.added import Added
from shiftlab.storage.finding import latest_run
from shiftlab.storage.folder import Run

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.storage.intake import Data

SHOTS = (0, 16, 64, 256)


def adapt(
    domain: str | None = None,
    run: str | Path | None = None,
    *,
    shots: Sequence[int] = (),
    model: str | Sequence[str] = (),
    method: str | Sequence[str] = (),
    compare: bool = False,
    data: Data | None = None,
    read: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Adapt a run's models to a domain on a few scenes, and score them on its test scenes.

    `data` is a file, a DataFrame or an array of the new domain: its earlier half is adapted on, and
    its later half scored. `run` defaults to the latest run; with none and no `data`, the default
    sweep is trained first. `shots` are the numbers of scenes to try. By default each trained model
    but `blind` and an oracle is adapted in its usual ways, and with `compare` in all that it has.
    Models from the method `default` are saved. Returns the new rows of `adaptation.csv`.
    """
    check_reading(data, read)
    if domain is None and data is None:
        raise ShiftlabError("Say what to adapt to: --domain NAME, or --data FILE")
    if any(count < 0 for count in shots):
        raise ShiftlabError("--shots: a number of scenes cannot be negative")
    if shots and not any(shots) and "scratch" in listed(method):
        raise ShiftlabError("--shots: training from scratch takes at least one scene")
    if compare and method:
        raise ShiftlabError("--compare takes every method. Give it or --method, not both")
    console = terminal()
    if domain is not None and data is None and run is None and latest_run() is None:
        experiment = Experiment.load(shipped_sweeps()["ood"], search=False)
        dataset = experiment.source.load()
        dataset.spare(dataset.target(domain))
        say(console, "There is no run here yet, so the default one is trained first.")
        run = conduct(experiment, None).location
    whole = open_run(run, trust_code)

    def work(folder: Run, domains: list[str]) -> pd.DataFrame:
        models = _adaptable(folder, model)
        with folder.scoring():
            added = None if data is None else added_file(folder, data, read)
            return _adapt(folder, added, domains, shots, models, listed(method), compare)

    return one_table(whole, in_each_split(whole, [] if domain is None else [domain], work))


def _adapt(
    folder: Run,
    added: Added | None,
    domains: list[str],
    shots: Sequence[int],
    models: dict[str, list[int]],
    methods: list[str],
    compare: bool,
) -> pd.DataFrame:
    dataset = _with_own_domains(added, folder) if added else load_data(folder)
    target = dataset.target(domains[0]) if domains else dataset.test_domains[0]
    spare = dataset.spare(target)
    if max(shots, default=0) > len(spare):
        raise ShiftlabError(f"--shots: {target} has only {len(spare)} scenes to adapt on")
    counts = sorted({0, *(shots or (min(count, len(spare)) for count in SHOTS))})

    from shiftlab.adaptation.curves import Request, adaptation_curves
    from shiftlab.rendering.figures.adaptation import save_curves
    from shiftlab.rendering.terminal.adaptation import follow_adaptation, show_adaptation

    console, request = terminal(), Request(models, methods, compare, counts)
    if added:
        added.record(folder, adapted=True)
    points = follow_adaptation(console, adaptation_curves(folder, dataset, target, spare, request))
    pictures = [save_curves(folder, name, str(target)) for name in models]
    table = folder.adaptation.frame([row for point in points for row in point.rows])
    show_adaptation(
        console, folder, target, dataset.unseen(target, target), table, points, pictures
    )
    return table


def _with_own_domains(added: Added, run: Run) -> Dataset:
    """A run from elsewhere comes without its data, which only the cost of adapting needs."""
    try:
        return added.beside(load_data(run))
    except USER_ERRORS as error:
        say(terminal(), f"The cost in the training domains is not measured. {error}", "yellow")
        return added.dataset


def _adaptable(run: Run, names: str | Sequence[str]) -> dict[str, list[int]]:
    chosen, plans = choose_models(run, names), run.experiment.models
    models = {n: seeds for n, seeds in chosen.items() if plans[n].trainable}
    if not models or (names and models != chosen):
        fixed = ", ".join(name for name in chosen if name not in models)
        raise ShiftlabError(f"{fixed} has no weights to adapt")
    if names:
        return models
    usual = [name for name in models if plans[name].kind != "blind" and rule_of(name) != "oracle"]
    return {name: models[name] for name in usual} or models
