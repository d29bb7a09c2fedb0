"""The verb `adapt`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.commands.experiment import conduct
from shiftlab.commands.opening import choose_models, listed, load_data
from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import shipped_sweeps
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
) -> pd.DataFrame:
    """Adapt a run's models to a domain on a few scenes, and score them on its test scenes.

    `run` defaults to the latest run; with none, the default sweep is trained first. `shots` are the
    numbers of scenes to try. By default each trained model but `blind` is adapted in its usual
    way. Models from the method `default` are saved. Returns the new rows of `adaptation.csv`.
    """
    if any(count < 0 for count in shots):
        raise ShiftlabError("--shots: a number of scenes cannot be negative")
    console = terminal()
    folder = latest_run() if run is None else Run(run)
    if folder is None:
        experiment = Experiment.load(shipped_sweeps()["ood"], search=False)
        experiment.source.load().domain(domain)
        say(console, "There is no run here yet, so the default one is trained first.")
        folder = conduct(experiment, None)

    models = _adaptable(folder, model)
    dataset = load_data(folder)
    target = dataset.domain(domain)
    spare = len(dataset.spare(target))
    if max(shots, default=0) > spare:
        raise ShiftlabError(f"--shots: {target} has only {spare} scenes to adapt on")
    counts = sorted({0, *(shots or (min(count, spare) for count in SHOTS))})
    methods = listed(method)

    from shiftlab.adaptation.curves import adaptation_curves
    from shiftlab.dashboard.adaptation import follow_adaptation, show_adaptation

    with folder.store.locked():
        curves = adaptation_curves(folder, dataset, target, models, methods, counts)
        points = follow_adaptation(console, curves)
    table = folder.adaptation.frame([row for point in points for row in point.rows])
    show_adaptation(console, folder, target, table, points)
    return table


def _adaptable(run: Run, names: str | Sequence[str]) -> dict[str, list[int]]:
    chosen, plans = choose_models(run, names), run.experiment.models
    models = {n: seeds for n, seeds in chosen.items() if plans[n].trainable}
    if not models or (names and models != chosen):
        fixed = ", ".join(name for name in chosen if name not in models)
        raise ShiftlabError(f"{fixed} has no weights to adapt")
    if names:
        return models
    return {name: seeds for name, seeds in models.items() if plans[name].kind != "blind"} or models
