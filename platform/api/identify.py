"""The verb `identify`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.api.opening import choose_models, in_each_split, load_data, open_run
from shiftlab.core.errors import ShiftlabError
from shiftlab.rendering.terminal.console import say, terminal
from shiftlab.storage.folder import Run
from shiftlab.storage.tables import Row

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from shiftlab.models.forecaster import LatentForecaster


def identify(
    run: str | Path | None = None, *, model: str | Sequence[str] = (), trust_code: bool = False
) -> pd.DataFrame:
    """Measure whether seeds find the same latents, what each holds, and what each is worth alone.

    It also draws the latents by domain, and forecasts that have several modes. Returns the new
    rows of `probes.csv`; in a run of several splits, with a column `holdout`.
    """
    tables = in_each_split(
        open_run(run, trust_code), (), lambda folder, _: _identify(folder, model)
    )
    if "" in tables:
        return tables[""]
    import pandas as pd

    return pd.concat([t.assign(holdout=place) for place, t in tables.items()], ignore_index=True)


def _identify(run: Run, asked: str | Sequence[str]) -> pd.DataFrame:
    chosen, dataset = choose_models(run, asked), load_data(run)

    from shiftlab.core.devices import default_device
    from shiftlab.evaluation.identifiability import Cases, examine
    from shiftlab.rendering.figures.canvas import save
    from shiftlab.rendering.figures.forecasts import modes_figure
    from shiftlab.rendering.figures.latents import domains_figure
    from shiftlab.rendering.terminal.identifiability import show_identifiability

    device, best_of = default_device(), run.experiment.source.best_of
    models = _with_latents(run, chosen, device, all_needed=bool(asked))
    known = Cases({dataset.splits.domain(n): s for n, s in dataset.validation.items()}, device)
    tested = Cases({domain: dataset.test(domain) for domain in dataset.test_domains}, device)
    found: list[Row] = []
    pictures = []
    with run.store.locked():
        for name, seeded in models.items():
            found += [{"model": name, **row} for row in examine(seeded, known, tested, best_of)]
            seed, first = next(iter(seeded.items()))
            title = f"{name}, seed {seed}"
            figure = domains_figure(first, {"validation": known, "test": tested}, title)
            pictures.append(save(run, figure, "latents", f"{name}-domains"))
            figure = modes_figure(first.cpu(), dataset.validation, best_of, title)
            pictures.append(save(run, figure, "latents", f"{name}-modes"))
        run.probes.update(found)
    console, table = terminal(), run.probes.frame(found)
    show_identifiability(console, run, table)
    for path in pictures:
        say(console, run.shown(path), "dim")
    return table


def _with_latents(
    run: Run, chosen: dict[str, list[int]], device: torch.device, all_needed: bool
) -> dict[str, dict[int, LatentForecaster]]:
    from shiftlab.models.forecaster import LatentForecaster
    from shiftlab.storage.weights import open_model

    models: dict[str, dict[int, LatentForecaster]] = {}
    for name, seeds in chosen.items():
        for seed in seeds:
            model = open_model(run, name, run.model_path(name, seed), device)
            if isinstance(model, LatentForecaster):
                models.setdefault(name, {})[seed] = model
    others = [name for name in chosen if name not in models]
    if not models or (all_needed and others):
        raise ShiftlabError(f"{', '.join(others)}: no latents to identify")
    return models
