"""A chart of the scenes that a model forecasts best and worst."""

from __future__ import annotations

from itertools import zip_longest

from matplotlib.figure import Figure

from shiftlab.analysis.extremes import SHOWN, Extremes
from shiftlab.metrics.scorer import Scorer
from shiftlab.rendering.figures.canvas import draw_scene
from shiftlab.rendering.figures.charts import grid

FAINT = 10


def extremes_chart(extremes: Extremes, scorer: Scorer) -> tuple[Figure, str]:
    """Return the chart and its caption."""
    figure, axes = grid(2 * SHOWN, SHOWN)
    rows = ("Best", extremes.best, axes[:SHOWN]), ("Worst", extremes.worst, axes[SHOWN:])
    for kind, examples, panels in rows:
        for panel, example in zip_longest(panels, examples):
            if example is None:
                panel.remove()
                continue
            draw_scene(panel, example.scenes, example.paths[:FAINT], example.best)
            panel.set_title(f"{kind}: {scorer.metric.label} {example.errors.min():.3g}")
    return figure, (
        f"{extremes.description}. The best are from the half that moves most. Grey: past. "
        "Dot: now. Dotted to ×: truth. Faint: some of the forecasts. Bold: the best of them for "
        "the whole scene, whose error is given."
    )
