"""Latents, coloured by domain."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from shiftlab.evaluation.identifiability import Cases, Latents
from shiftlab.models.forecaster import LatentForecaster
from shiftlab.rendering.figures.canvas import panels

POINTS = 4000
LONGEST_LEGEND = 16


def domains_figure(model: LatentForecaster, sets: Mapping[str, Cases], title: str) -> Figure:
    """Show a row for each set of domains. A latent has the same two axes in every row."""
    found = [Latents.of(model, cases) for cases in sets.values()]
    first = found[0]
    title += "\nposterior means on their first two principal axes"
    figure, axes = panels(len(sets), len(first.means), title)
    figure.set_figwidth(figure.get_figwidth() + 2)
    remaining = iter(axes)
    for (caption, cases), latents in zip(sets.items(), found, strict=True):
        colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(cases.names)))
        shown = np.random.default_rng(0).permutation(len(cases.domain))[:POINTS]
        for (name, means), panel in zip(latents.means.items(), remaining, strict=False):
            centre = first.means[name].mean(0)
            principal = np.linalg.svd(first.means[name] - centre, full_matrices=False).Vh[:2]
            points = (means[shown] - centre) @ principal.T
            x, y = np.pad(points, ((0, 0), (0, 2 - len(principal)))).T
            panel.scatter(x, y, c=colours[cases.domain[shown]], s=5, alpha=0.6, linewidths=0)
            panel.set_aspect("equal", adjustable="datalim")
            panel.set_title(f"{name} in the {caption} domains")
        if len(cases.names) <= LONGEST_LEGEND:
            dots = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours]
            legend = panel.legend(dots, cases.names, loc="upper left", bbox_to_anchor=(1, 1))
            for text in legend.get_texts():
                text.set_parse_math(False)
    return figure
