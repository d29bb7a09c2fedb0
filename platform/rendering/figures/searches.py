"""The scores of a search's trials against each setting."""

from __future__ import annotations

import math

from matplotlib.figure import Figure

from shiftlab.analysis.searches import SearchResult
from shiftlab.core.text import format_value
from shiftlab.rendering.figures.charts import MOST_PANELS, grid

MOST_CURVES = 100
COLOURS = {"complete": "C0", "pruned": "0.6"}


def search_chart(search: SearchResult) -> Figure:
    space, trials = list(search.plan.space.items())[: MOST_PANELS - 1], search.scored
    figure, (*axes, curves) = grid(len(space) + 1, 3 if len(space) in (4, 5) else 4, height=2.4)
    colours = ["C3" if trial is search.winner else COLOURS[trial.state] for trial in trials]
    for panel, (key, span) in zip(axes, space, strict=True):
        values = [trial.settings[key] for trial in trials]
        if isinstance(span, list):
            values = list(map(span.index, values))
            panel.set_xticks(range(len(span)), list(map(format_value, span)))
            panel.set_xlim(-0.5, len(span) - 0.5)
        elif span.log:
            panel.set_xscale("log")
            ticks = [span.low, math.sqrt(span.low * span.high), span.high]
            panel.set_xticks(
                ticks, [f"{tick:.2g}" if tick < 100 else f"{tick:.0f}" for tick in ticks]
            )
            panel.set_xticks([], minor=True)
            panel.set_xlim(span.low / 1.15, span.high * 1.15)
        panel.scatter(values, [trial.score or 0 for trial in trials], c=colours, s=22, alpha=0.85)
        panel.set(xlabel=key)
    for trial, colour in zip(trials, colours, strict=True):
        if trial is search.winner or trial.number % (1 + len(trials) // MOST_CURVES) == 0:
            checks = range(1, len(trial.curve) + 1)
            curves.plot(
                checks, trial.curve, color=colour, lw=1, zorder=2 + (trial is search.winner)
            )
    curves.set(xlabel="validations so far")
    figure.supylabel("score" + f" in {search.unit}" * bool(search.unit), fontsize="medium")
    return figure
