"""The verb `adapt`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.commands.experiment import conduct
from shiftlab.commands.opening import choose_models, in_each_split, listed, load_data, one_table
from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import shipped_sweeps
from shiftlab.config.selection import rule_of
from shiftlab.dashboard.terminal import say, terminal
from shiftlab.errors import ShiftlabError
from shiftlab.runs.finding import latest_run
from shiftlab.runs.folder import Run

if TYPE_CHECKING:
    import pandas as pd

SHOTS = (0, 16, 64, 256)


def adapt(
    domain: str,
    run: str | Path | None = None,
    *,
    shots: Sequence[int] = (),
    model: str | Sequence[str] = (),
    method: str | Sequence[str] = (),
    compare: bool = False,
) -> pd.DataFrame:
    """Adapt a run's models to a domain on a few scenes, and score them on its test scenes.

    `run` defaults to the latest run; with none, the default sweep is trained first. `shots` are the
    numbers of scenes to try. By default each trained model but `blind` and an oracle is adapted
    in its usual ways, and with `compare` in all that it has. Models from the method `default` are
    saved. Returns the new rows of `adaptation.csv`.
    """
    if any(count < 0 for count in shots):
        raise ShiftlabError("--shots: a number of scenes cannot be negative")
    if shots and not any(shots) and "scratch" in listed(method):
        raise ShiftlabError("--shots: training from scratch takes at least one scene")
    if compare and method:
        raise ShiftlabError("--compare takes every method. Give it or --method, not both")
    console = terminal()
    whole = latest_run() if run is None else Run(run)
    if whole is None:
        experiment = Experiment.load(shipped_sweeps()["ood"], search=False)
        dataset = experiment.source.load()
        dataset.spare(dataset.target(domain))
        say(console, "There is no run here yet, so the default one is trained first.")
        whole = conduct(experiment, None)

    def work(folder: Run, domains: list[str]) -> pd.DataFrame:
        models, dataset = _adaptable(folder, model), load_data(folder)
        target = dataset.target(domains[0])
        spare = dataset.spare(target)
        if max(shots, default=0) > len(spare):
            raise ShiftlabError(f"--shots: {target} has only {len(spare)} scenes to adapt on")
        counts = sorted({0, *(shots or (min(count, len(spare)) for count in SHOTS))})

        from shiftlab.adaptation.curves import Request, adaptation_curves
        from shiftlab.dashboard.adaptation import follow_adaptation, show_adaptation
        from shiftlab.pictures.curves import save_curves

        request = Request(models, listed(method), compare, counts)
        with folder.store.locked():
            curves = adaptation_curves(folder, dataset, target, spare, request)
            points = follow_adaptation(console, curves)
            pictures = [save_curves(folder, name, str(target)) for name in models]
        table = folder.adaptation.frame([row for point in points for row in point.rows])
        show_adaptation(
            console, folder, target, dataset.unseen(target, target), table, points, pictures
        )
        return table

    return one_table(whole, in_each_split(whole, [domain], work))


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
