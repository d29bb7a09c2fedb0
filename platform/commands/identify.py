"""The verb `identify`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.commands.opening import choose_models, in_each_split, load_data, open_run
from shiftlab.dashboard.terminal import say, terminal
from shiftlab.errors import ShiftlabError
from shiftlab.runs.folder import Run
from shiftlab.runs.tables import Row, rows

if TYPE_CHECKING:
    import pandas as pd


def identify(run: str | Path | None = None, *, model: str | Sequence[str] = ()) -> pd.DataFrame:
    """Measure whether seeds find the same latents, what each holds, and what each is worth alone.

    It also draws the latents by domain, and forecasts that have several modes. Returns the new
    rows of `probes.csv`; in a run of several splits, with a column `holdout`.
    """
    tables = in_each_split(open_run(run), (), lambda folder, _: _identify(folder, model))
    if "" in tables:
        return tables[""]
    import pandas as pd

    return pd.concat([t.assign(holdout=place) for place, t in tables.items()], ignore_index=True)


def _identify(run: Run, asked: str | Sequence[str]) -> pd.DataFrame:
    chosen, dataset = choose_models(run, asked), load_data(run)

    from shiftlab.dashboard.identifiability import show_identifiability
    from shiftlab.evaluation.identifiability import Cases, Latents, ablation, agreement, contents
    from shiftlab.models.forecaster import LatentForecaster
    from shiftlab.pictures.canvas import save
    from shiftlab.pictures.figures import modes_figure
    from shiftlab.pictures.latents import domains_figure
    from shiftlab.runs.weights import load_model
    from shiftlab.training.device import default_device

    device, best_of = default_device(), run.experiment.source.best_of
    models: dict[str, dict[int, LatentForecaster]] = {}
    for name, seeds in chosen.items():
        for seed in seeds:
            if isinstance(
                loaded := load_model(run.model_path(name, seed), device), LatentForecaster
            ):
                models.setdefault(name, {})[seed] = loaded
    if not models or (asked and models.keys() != chosen.keys()):
        raise ShiftlabError(
            f"{', '.join(n for n in chosen if n not in models)}: no latents to identify"
        )
    if min(map(len, dataset.validation.values())) < 2:
        raise ShiftlabError("Identifying latents takes two validation scenes in each domain")

    validation = {dataset.splits.domain(name): each for name, each in dataset.validation.items()}
    known = Cases(validation, device)
    tested = Cases({domain: dataset.test(domain) for domain in dataset.test_domains}, device)
    found: list[Row] = []
    pictures = []
    with run.store.locked():
        for name, seeded in models.items():
            latents = {seed: Latents.of(each, known, seed) for seed, each in seeded.items()}
            for seed, forecaster in seeded.items():
                own, new = latents[seed], Latents.of(forecaster, tested, seed)
                others = [each for each in latents.values() if each is not own]
                for latent, mean in own.means.items():
                    values = agreement(own, others, latent, known) | contents(mean, known)
                    values |= {
                        f"{m}@test": v for m, v in contents(new.means[latent], tested).items()
                    }
                    values |= ablation(forecaster, own, latent, known, best_of)
                    found += rows(values, model=name, seed=seed, input="latent", name=latent)
                if seed == min(seeded):
                    title = f"{name}, seed {seed}"
                    sets = {"validation": (own, known), "test": (new, tested)}
                    for kind, figure in {
                        "domains": domains_figure(sets, title),
                        "modes": modes_figure(forecaster.cpu(), dataset.validation, best_of, title),
                    }.items():
                        pictures.append(save(run, figure, "latents", f"{name}-{kind}"))
        run.probes.update(found)
    console, table = terminal(), run.probes.frame(found)
    show_identifiability(console, run, table)
    for path in pictures:
        say(console, run.shown(path), "dim")
    return table
