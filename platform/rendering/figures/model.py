"""Pictures of one model: its forecasts, latents and relations."""

from functools import partial

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Floats, Scenes
from shiftlab.evaluation.examples import Examples, most_multimodal
from shiftlab.evaluation.identifiability import LabelledAgents, Latents
from shiftlab.metrics.registry import Metric
from shiftlab.metrics.scorer import Sample
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster, LatentForecaster
from shiftlab.models.grin.model import Grin
from shiftlab.rendering.figures.canvas import draw_scene, subplots

DRAWS = 12
MAX_DOMAINS, MAX_POINTS, MAX_LEGEND_ENTRIES = 4, 4000, 16
MAX_LABELLED_AGENTS = 12
"""With more agents, a matrix is drawn without labels and values."""
CHARGE_LABELS = {-1: "−", 0: " neutral", 1: "+"}


def forecasts_figure(
    model: Forecaster, scenes: Scenes, best_of: int, title: str, metric: Metric
) -> Figure:
    """Show forecasts against the truth, with a panel for each scene."""
    legend = _legend(scenes)
    legend += f", faint: independent draws, bold: the joint best of {best_of} diverse ones"
    figure, axes = subplots(len(scenes), 3, f"{title}\n{legend}")
    for index, panel in enumerate(axes):
        scene = scenes.select(np.array([index]))
        diverse = Examples.of(model.diverse, scene, best_of, metric)
        draw_scene(panel, scene, Examples.of(model.sample, scene, DRAWS).paths, diverse.best)
        panel.set_title(f"{metric.label} of the bold one: {diverse.errors.min():.3g}")
    return figure


def modes_figure(model: Forecaster, domains: dict[str, Scenes], best_of: int, title: str) -> Figure:
    """Show the scene of each domain whose forecasts are most multimodal."""
    legend = _legend(next(iter(domains.values())))
    legend += f", faint: {best_of} diverse forecasts, bold: the single best guess"
    figure, axes = subplots(min(len(domains), MAX_DOMAINS), MAX_DOMAINS, f"{title}\n{legend}")
    for panel, (name, scenes) in zip(axes, domains.items(), strict=False):
        example = most_multimodal(model.diverse, scenes, best_of)
        draw_scene(panel, example.scenes, example.paths, example.paths[0])
        panel.set_title(name, parse_math=False)
    return figure


def domains_figure(model: LatentForecaster, rows: dict[str, LabelledAgents], title: str) -> Figure:
    """Show latents coloured by domain. All rows use the principal axes of the first."""
    found = [Latents.of(model, agents) for agents in rows.values()]
    first, columns = found[0], len(found[0].means)
    title += "\nposterior means on their first two principal axes"
    figure, axes = subplots(len(rows) * columns, columns, title, width=4.4 * columns + 2)
    remaining = iter(axes)
    for (caption, agents), latents in zip(rows.items(), found, strict=True):
        colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(agents.names)))
        shown = np.random.default_rng(0).permutation(len(agents.domain))[:MAX_POINTS]
        for (name, means), panel in zip(latents.means.items(), remaining, strict=False):
            x, y = first.project(name, means[shown]).T
            panel.scatter(x, y, c=colours[agents.domain[shown]], s=5, alpha=0.6, linewidths=0)
            panel.set_aspect("equal", adjustable="datalim")
            panel.set_title(f"{name} in the {caption} domains")
        if len(agents.names) <= MAX_LEGEND_ENTRIES:
            dots = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours]
            legend = panel.legend(dots, agents.names, loc="upper left", bbox_to_anchor=(1, 1))
            for text in legend.get_texts():
                text.set_parse_math(False)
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
    figure, axes = subplots(3, 3, f"{title}\n{_legend(scene)}, faint: {DRAWS} draws")
    for panel, (caption, sampler) in zip(axes, samplers.items(), strict=True):
        examples = Examples.of(sampler, scene, DRAWS)
        draw_scene(panel, scene, examples.paths)
        panel.set_title(f"{caption}: spread {examples.spread.mean():.2g}")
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
        names = [f"{n}{CHARGE_LABELS[q]}" for n, q in enumerate(scene.charges.tolist())]
        signs = -np.outer(scene.charges, scene.charges)
        shown["true sign"] = np.where(np.eye(scene.agents), np.nan, signs), True
        title += ", with a neutral particle" * bool((scene.charges == 0).any())

    title += f"\n{_legend(scene)}, bold: the single best guess"
    figure, axes = subplots(1 + len(shown), 1 + len(shown), title)
    guess = Examples.of(model.diverse, scene, 1).paths
    draw_scene(axes[0], scene, guess[:0], guess[0])
    if scene.agents <= MAX_LABELLED_AGENTS:
        for name, here in zip(names, scene.positions[:, scene.observe - 1], strict=True):
            axes[0].annotate(name, here, (5, 5), textcoords="offset points")
    for panel, (caption, (matrix, signed)) in zip(axes[1:], shown.items(), strict=True):
        _draw_matrix(panel, matrix, signed, names)
        panel.set(title=caption, xlabel="from agent", ylabel="on agent")
    return figure


def _legend(scenes: Scenes) -> str:
    context = ", ring: not scored" * (scenes.scored_agents < scenes.agents)
    return f"grey: past, dot: now{context}, dotted to ×: truth"


def _draw_matrix(axes: Axes, matrix: Floats, signed: bool, names: list[str]) -> None:
    top = np.nan_to_num(np.abs(matrix)).max() or 1
    image = axes.imshow(matrix, "coolwarm" if signed else "Oranges", vmin=-top * signed, vmax=top)
    axes.figure.colorbar(image, shrink=0.7)
    if len(names) <= MAX_LABELLED_AGENTS:
        axes.set_xticks(range(len(names)), names)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(np.isfinite(matrix)):
            size = min(10, 66 / len(names))
            text = f"{matrix[row, column]:z.{1 + (len(names) < 8)}f}"
            ink = "white" if abs(matrix[row, column]) > 0.8 * top else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=size, color=ink)
