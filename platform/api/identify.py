"""`shiftlab.identify`: the identifiability of a run's latents."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from shiftlab.api.opening import choose_models, open_run
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.logging import log
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits
from shiftlab.storage.tables import Row

if TYPE_CHECKING:
    import torch

    from shiftlab.models.forecaster import LatentForecaster


def identify(
    run: str | Path | Run | None = None,
    *,
    model: str | Sequence[str] = (),
    trust_code: bool = False,
) -> pd.DataFrame:
    """Measure whether seeds find the same latents, what each encodes, and how each forecasts.

    It also draws the latents by domain, and forecasts that have several modes.

    Args:
        run: A run's folder or `s3://` URI. By default, the latest run.
        model: By default, all that have latents.
        trust_code: Whether to run the code of custom models that came with the run.

    Returns:
        The new rows of `probes.csv`. In a run of several splits, they have a column `holdout`.

    Raises:
        ShiftlabError: A model is unknown or has no latents, or a domain has under two scenes.
    """
    splits = RunSplits(open_run(run, trust_code))
    return splits.stacked(splits.map(lambda each, _: _identify(each, model)))


def _identify(run: Run, names: str | Sequence[str]) -> pd.DataFrame:
    chosen, dataset = choose_models(run, names), run.load_data()

    from shiftlab.core.devices import default_device
    from shiftlab.evaluation.identifiability import LabelledAgents, identifiability_rows
    from shiftlab.rendering.figures.canvas import save
    from shiftlab.rendering.figures.model import domains_figure, modes_figure

    device, best_of = default_device(), run.experiment.source.best_of
    models = _with_latents(run, chosen, device, all_needed=bool(names))
    by_domain = {dataset.splits.domain(name): each for name, each in dataset.validation.items()}
    validation = LabelledAgents(by_domain, device)
    test = LabelledAgents({domain: dataset.test(domain) for domain in dataset.test_domains}, device)
    found: list[Row] = []
    pictures = []
    with run.store.locked():
        for name, by_seed in models.items():
            rows = identifiability_rows(by_seed, validation, test, best_of)
            found += [{"model": name, **row} for row in rows]
            seed, first = next(iter(by_seed.items()))
            title = f"{name}, seed {seed}"
            figure = domains_figure(first, {"validation": validation, "test": test}, title)
            pictures.append(save(run, figure, "latents", f"{name}-domains"))
            figure = modes_figure(first.cpu(), dataset.validation, best_of, title)
            pictures.append(save(run, figure, "latents", f"{name}-modes"))
        run.probes.update(found)
    for path in pictures:
        log.info(run.display_path(path))
    return run.probes.frame(found)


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
