"""The pictures of one model."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Floats, Scenes, offsets_of
from shiftlab.evaluation.examples import Examples
from shiftlab.metrics.registry import Metric, joint_ade
from shiftlab.metrics.scorer import Sample
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.models.grin.model import Grin
from shiftlab.rendering.figures.canvas import draw_scene, panels

DRAWS = 12
MOST_DOMAINS, CANDIDATE_AGENTS = 4, 1000
LARGEST_LABELLED = 12
"""A matrix of more agents gets no numbers."""
LEGEND = "grey: past, dot: now, dotted to ×: truth"


def forecasts_figure(
    model: Forecaster, scenes: Scenes, best_of: int, title: str, metric: Metric = joint_ade
) -> Figure:
    """Show forecasts against the truth, with a panel for each scene."""
    legend = f"{LEGEND}, faint: independent draws, bold: the joint best of {best_of} diverse ones"
    columns = min(len(scenes), 3)
    figure, axes = panels(-(-len(scenes) // columns), columns, f"{title}\n{legend}")
    for index, panel in enumerate(axes):
        if index >= len(scenes):
            panel.set_axis_off()
            continue
        scene = scenes.select(np.array([index]))
        diverse = Examples.of(model.diverse, scene, best_of, metric)
        draw_scene(panel, scene, Examples.of(model.sample, scene, DRAWS).paths, diverse.best)
        panel.set_title(f"{metric.label} of the bold one: {diverse.errors.min():.3g}")
    return figure


def modes_figure(model: Forecaster, domains: dict[str, Scenes], best_of: int, title: str) -> Figure:
    """Show the scene of each domain, among its smaller ones, whose forecasts end furthest apart."""
    legend = f"{LEGEND}, faint: {best_of} diverse forecasts, bold: the single best guess"
    shown = list(domains.items())[:MOST_DOMAINS]
    figure, axes = panels(1, len(shown), f"{title}\n{legend}")
    figure.set_figwidth(max(figure.get_figwidth(), 8))
    for panel, (name, scenes) in zip(axes, shown, strict=True):
        small = np.flatnonzero(scenes.sizes <= np.quantile(scenes.sizes, 0.25))
        scenes = scenes.select(small).thinned(CANDIDATE_AGENTS)
        examples = Examples.of(model.diverse, scenes, best_of)
        ends = examples.paths[:, :, -1]
        spread = np.linalg.norm(ends - ends.mean(0), axis=-1).mean(0)
        widest = examples[
            int((np.add.reduceat(spread, offsets_of(scenes.sizes)[:-1]) / scenes.sizes).argmax())
        ]
        draw_scene(panel, widest.scenes, widest.paths, widest.paths[0])
        panel.set_title(name, parse_math=False)
    return figure


def latents_figure(model: Forecaster, scene: Scenes, title: str) -> Figure | None:
    """Show draws that vary both of GRIN's latents, and each alone."""
    if not isinstance(model, Grin):
        return None
    samplers: dict[str, Sample] = {
        "both latents vary": model.sample,
        "only the relations $z_G$ vary": partial(model.vary, name="zg"),
        "only the intentions $z_A$ vary": partial(model.vary, name="za"),
    }
    figure, axes = panels(1, 3, f"{title}\n{LEGEND}, faint: {DRAWS} draws")
    for panel, (caption, sampler) in zip(axes, samplers.items(), strict=True):
        futures = Examples.of(sampler, scene, DRAWS).paths
        draw_scene(panel, scene, futures)
        spread = np.linalg.norm(futures - futures.mean(0), axis=-1).mean()
        panel.set_title(f"{caption}: spread {spread:.2g}")
    for panel in axes:  # one scale for all
        panel.update_datalim(np.concatenate([each.dataLim.get_points() for each in axes]))
    return figure


def relations_figure(model: Forecaster, scene: Scenes, title: str) -> Figure | None:
    """Show the matrix of each head beside the scene, and the true signs where they are known."""
    with repeatable(), torch.no_grad():
        found = model.relations(Batch.of([scene]).past)
    if found is None:
        return None
    matrices = np.full((found.weights.shape[1], scene.agents, scene.agents), np.nan)
    matrices[:, found.receiver, found.sender] = found.weights.T
    names = [str(agent) for agent in range(scene.agents)]
    kind = "relation (red attracts, blue repels)" if found.signed else found.head + " {}"
    shown = {kind.format(head + 1): (each, found.signed) for head, each in enumerate(matrices)}
    if scene.charges is not None:
        names = [
            f"{n}{('−', ' neutral', '+')[q + 1]}" for n, q in enumerate(scene.charges.tolist())
        ]
        signs = -np.outer(scene.charges, scene.charges)
        shown["true sign"] = np.where(np.eye(scene.agents), np.nan, signs), True
        title += ", with a neutral particle" * bool((scene.charges == 0).any())

    figure, axes = panels(1, 1 + len(shown), f"{title}\n{LEGEND}, bold: the single best guess")
    guess = Examples.of(model.diverse, scene, 1).paths
    draw_scene(axes[0], scene, guess[:0], guess[0])
    if scene.agents <= LARGEST_LABELLED:
        for name, here in zip(names, scene.positions[:, scene.observe - 1], strict=True):
            axes[0].annotate(name, here, (5, 5), textcoords="offset points")
    for panel, (caption, (matrix, signed)) in zip(axes[1:], shown.items(), strict=True):
        _draw_matrix(panel, matrix, signed, names)
        panel.set(title=caption, xlabel="from agent", ylabel="on agent")
    return figure


def _draw_matrix(axes: Axes, matrix: Floats, signed: bool, names: list[str]) -> None:
    top = np.nan_to_num(np.abs(matrix)).max() or 1
    image = axes.imshow(matrix, "coolwarm" if signed else "Oranges", vmin=-top * signed, vmax=top)
    axes.figure.colorbar(image, shrink=0.7)
    if len(names) <= LARGEST_LABELLED:
        axes.set_xticks(range(len(names)), names)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(np.isfinite(matrix)):
            size = min(10, 66 / len(names))
            text = f"{matrix[row, column]:z.{1 + (len(names) < 8)}f}"
            ink = "white" if abs(matrix[row, column]) > 0.8 * top else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=size, color=ink)
