"""The scenes that a model forecasts best and worst."""

from __future__ import annotations

import numpy as np
import torch
from matplotlib.figure import Figure

from shiftlab.analysis.results import Results
from shiftlab.core.devices import repeatable
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.scenes import Floats, Ints, Scenes, offsets_of, rows_of
from shiftlab.evaluation.scoring import slices
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.rendering.figures.canvas import draw_scene
from shiftlab.rendering.figures.charts import grid
from shiftlab.storage.weights import open_model

SHOWN, CANDIDATE_AGENTS, FAINT = 3, 2000, 10


def extremes_chart(evidence: Results, model: str) -> tuple[Figure, str]:
    """Draw a model in the worst of its sweep's test domains. Return the caption too."""
    cases = {
        (f"{part.place}/{name}" if "=" in name and part.place else name): (part, name)
        for part in evidence.parts
        if model.startswith(part.prefix) and model.removeprefix(part.prefix) in part.run.trained()
        for name in part.run.manifest["test_domains"]
    }
    if not (known := [domain for domain in cases if domain in evidence.errors[model]]):
        raise ShiftlabError(
            f"The run has no weights of {model}, or only old scores in its own domains"
        )
    shown = max(known, key=lambda domain: evidence.errors[model][domain].mean)
    part, domain = cases[shown]
    run, name = part.run, model.removeprefix(part.prefix)
    seed = run.trained()[name][0]
    forecaster = open_model(run, name, run.model_path(name, seed))
    run.check_data(dataset := run.experiment.source.load())
    tested = dataset.test(next(each for each in dataset.test_domains if str(each) == domain))
    scenes = tested.thinned(CANDIDATE_AGENTS)
    among = f", among {len(scenes):,} of its {len(tested):,} scenes" * (scenes is not tested)
    caption = (
        f"{model}, seed {seed}, in {shown}{among}. "
        "The best are from the half that moves most. Grey: past. Dot: now. Dotted to ×: truth. "
        f"Faint: some of the {evidence.best_of} forecasts. Bold: the best of them."
    )
    return _figure(forecaster, scenes, evidence.best_of), caption


def _figure(model: Forecaster, scenes: Scenes, k: int) -> Figure:
    with repeatable(), torch.no_grad():
        parts = slices(Batch.of([scenes]), k)
        moves = torch.cat([model.diverse(p.past, k) - p.past.positions[:, -1:] for p in parts], 1)
    here, truth = (
        scenes.positions[:, scenes.observe - 1, None],
        scenes.positions[:, scenes.observe :],
    )
    futures = moves.numpy() + here

    def by_scene(values: Floats) -> Floats:
        return np.add.reduceat(values, offsets_of(scenes.sizes)[:-1], -1) / scenes.sizes

    errors = by_scene(np.linalg.norm(futures - truth, axis=-1).mean(-1))
    motion, order = (
        by_scene(np.linalg.norm(truth - here, axis=-1)[:, -1]),
        np.argsort(errors.min(0)),
    )
    best = _apart(scenes, order[motion[order] >= np.median(motion)])
    worst = _apart(scenes, order[::-1])
    figure, axes = grid(2 * SHOWN, SHOWN)
    for row, (kind, chosen) in enumerate({"Best": best, "Worst": worst}.items()):
        for panel, index in zip(axes[row * SHOWN :], chosen, strict=False):
            own = futures[:, rows_of(scenes.sizes, one := np.array([index]))]
            draw_scene(panel, scenes.select(one), own[:FAINT], own[errors[:, index].argmin()])
            panel.set_title(f"{kind}: joint ADE {errors[:, index].min():.3g}")
        for panel in axes[row * SHOWN :][len(chosen) : SHOWN]:
            panel.remove()
    return figure


def _apart(scenes: Scenes, order: Ints) -> list[int]:
    """Take the first few that share no moment, or one event would fill the picture."""
    chosen: list[int] = []
    while len(order) and len(chosen) < SHOWN:
        chosen.append(int(order[0]))
        order = order[~scenes.overlaps(scenes.select(order[:1]))[order]]
    return chosen
