"""The charts of a report. A model has one colour and one mark in all of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shiftlab.analysis.comparisons import shift_series
from shiftlab.analysis.estimates import MISSING, Estimate, estimates
from shiftlab.analysis.results import Results
from shiftlab.rendering.figures.canvas import plain_log_axis

MOST_PANELS = 12
WIDTH = 10.0
WIDE_RANGE = 8
"""Values that span this factor get a logarithmic axis."""


def grid(count: int, columns: int = 3, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(WIDTH, height * rows + 0.5), layout="constrained")
    axes: list[Axes] = list(figure.subplots(rows, columns, squeeze=False).flat)
    for spare in axes[count:]:
        spare.remove()
    for panel in axes[:count]:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes[:count]


def shift_charts(results: Results) -> Iterator[Figure]:
    """Draw a curve where domains differ only in one amount, and dots for the other domains."""
    series, others = shift_series(results.domains, MOST_PANELS)
    label = results.scorer.describe(unit=results.unit)
    if series:
        figure, axes = grid(len(series), height=3.8 if len(series) == 1 else 3)
        for panel, each in zip(axes, series, strict=True):
            drawn = []
            for model in results.models:
                own = {
                    x: results.errors[model][d]
                    for d, x in each.amounts.items()
                    if d in results.errors[model]
                }
                drawn += _curve(panel, own, label=model, **_style(results, model))
            ticks = list(each.amounts.values())
            if _is_wide(ticks) and np.ptp(np.diff(ticks)) > 1e-6 * ticks[-1]:
                panel.set_xscale("log")
                panel.set_xticks([], minor=True)
            panel.set_xticks(ticks := ticks[:: 1 + len(ticks) // 12], [f"{x:g}" for x in ticks])
            panel.set(title=each.rest, xlabel=each.shift, ylabel=label)
            _error_axis(panel, drawn)
        yield _with_legend(figure)
    if others:
        count = len(results.models)
        figure, (panel,) = grid(1, height=0.8 + len(others) * (0.2 + 0.09 * count))
        for index, model in enumerate(results.models):
            found = [results.errors[model].get(domain, MISSING) for domain in others]
            places = np.arange(len(others)) + 0.7 * ((index + 0.5) / count - 0.5)
            means, errors = [e.mean for e in found], [e.error or np.nan for e in found]
            panel.errorbar(
                means,
                places,
                None,
                errors,
                ls="",
                capsize=2,
                label=model,
                **_style(results, model),
            )
        panel.set_yticks(range(len(others)), others)
        panel.set(xlabel=label, ylim=(len(others) - 0.5, -0.5), xlim=(0, None))
        for place in range(0, len(others), 2):
            panel.axhspan(place - 0.5, place + 0.5, color="0.96", zorder=0)
        panel.grid(False, axis="y")
        yield _with_legend(figure)


def adaptation_chart(results: Results, panels: Sequence[tuple[str, pd.DataFrame]]) -> Figure:
    """Plot error against scenes adapted on. A panel is a title and the rows of one metric."""
    figure, axes = grid(len(panels), 2 + (len(panels) == 3))
    everything = pd.concat([rows for _, rows in panels])
    alone = everything.model.nunique() == 1  # its methods then have the colours
    methods = list(dict.fromkeys(["default", *everything.method]))
    dashes = ["-", "--", ":", "-.", (0, (6, 3)), (0, (1, 4))]
    for panel, (title, table) in zip(axes, panels, strict=True):
        shots, drawn = sorted(table.shots.unique()), []
        for (metric, method), rows in table.groupby(["metric", "method"], sort=False):
            for model, curve in estimates(rows, metric, "shots").items():
                points = {float(shots.index(count)): found for count, found in curve.items()}
                index = methods.index(str(method))
                style = _style(results, model) | {"ls": dashes[index % len(dashes)]}
                style |= {"color": f"C{index}"} if alone else {}
                drawn += _curve(panel, points, label=f"{model} {method}", **style)
        panel.set_xticks(range(len(shots)), list(map(str, shots)))
        panel.set_title(title, parse_math=False)
        panel.set_xlabel("scenes adapted on")
        _error_axis(panel, drawn)
    label = results.scorer.describe(unit=results.unit)
    figure.supylabel(label, fontsize="medium", parse_math=False)
    return _with_legend(figure)


def learning_charts(results: Results) -> Iterator[Figure]:
    """Losses differ in kind between models, so each model's has a panel of its own."""
    scores, losses = (estimates(results.curves, metric, "percent") for metric in ("score", "loss"))
    if not (models := [model for model in results.models if model in scores]):
        return
    figure, (panel,) = grid(1)
    drawn = []
    for model in models:
        drawn += _curve(panel, scores[model], label=model, **_style(results, model))
    panel.set(
        xlabel="% of the training",
        ylabel=f"validation {results.scorer.metric.label}"
        + f" in {results.unit}" * results.scorer.metric.is_length,
    )
    _error_axis(panel, drawn)
    yield _with_legend(figure)
    figure, axes = grid(min(len(models), MOST_PANELS), 4, height=2)
    for panel, model in zip(axes, models, strict=False):
        _curve(panel, losses[model], **_style(results, model))
        panel.set(title=model, xlabel="% of the training", ylabel="training loss")
    yield figure


def _curve(panel: Axes, points: dict[float, Estimate], **style: Any) -> list[float]:
    ordered = sorted(points.items())
    means, errors = [e.mean for _, e in ordered], [e.error or np.nan for _, e in ordered]
    if ordered:
        panel.errorbar([x for x, _ in ordered], means, errors, capsize=2, **style)
    return means


def _style(results: Results, model: str) -> dict[str, Any]:
    index = results.models.index(model) if model in results.models else len(results.models)
    return {
        "color": f"C{index % 10}",
        "marker": "osv^DxP"[index % 7],
        "markersize": 5,
        "mfc": "none",
    }


def _is_wide(values: Sequence[float]) -> bool:
    finite = [value for value in values if np.isfinite(value)]
    return bool(finite) and 0 < WIDE_RANGE * min(finite) <= max(finite)


def _error_axis(panel: Axes, drawn: Sequence[float]) -> None:
    if _is_wide(drawn):
        plain_log_axis(panel)


def _with_legend(figure: Figure) -> Figure:
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        entries |= {str(drawn.get_label()): drawn for drawn in panel.containers}
    figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside right upper",
        frameon=False,
        handlelength=3,
    )
    return figure
