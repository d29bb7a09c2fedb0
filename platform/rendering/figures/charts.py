"""Charts of a run's results. A model has the same colour and marker in all of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from shiftlab.analysis.comparisons import shift_series
from shiftlab.analysis.estimates import MISSING, Estimate, estimates
from shiftlab.analysis.extremes import SHOWN, Extremes
from shiftlab.analysis.results import Results
from shiftlab.analysis.searches import SearchResult
from shiftlab.core.text import format_value
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.rendering.figures.canvas import draw_scene, subplots

MAX_PANELS, MAX_CURVES, MAX_FORECASTS = 12, 100, 10
WIDTH = 10.0
LOG_AXIS_RATIO = 8
"""Values that span this factor get a logarithmic axis."""
LINE_STYLES = ["-", "--", ":", "-.", (0, (6, 3)), (0, (1, 4))]


def shift_charts(results: Results) -> Iterator[Figure]:
    """Plot curves over domains that differ only in one shift's amount, and dots for the others."""
    series, others = shift_series(results.domains, MAX_PANELS)
    label = results.scorer.describe(unit=results.unit)
    if series:
        figure, axes = chart(len(series), height=3.8 if len(series) == 1 else 3)
        for panel, each in zip(axes, series, strict=True):
            for model in results.models:
                errors = results.errors[model]
                points = {amount: errors[d] for d, amount in each.amounts.items() if d in errors}
                _curve(panel, points, _style(results, model))
            ticks = list(each.amounts.values())
            if _is_wide(ticks) and np.ptp(np.diff(ticks)) > 1e-6 * ticks[-1]:
                panel.set_xscale("log")
                panel.set_xticks([], minor=True)
            panel.set_xticks(ticks := ticks[:: 1 + len(ticks) // 12], [f"{x:g}" for x in ticks])
            panel.set(title=each.common, xlabel=each.shift, ylabel=label)
        yield _finish(figure)
    if others:
        count = len(results.models)
        figure, (panel,) = chart(1, height=0.8 + len(others) * (0.2 + 0.09 * count))
        for index, model in enumerate(results.models):
            found = [results.errors[model].get(domain, MISSING) for domain in others]
            rows = np.arange(len(others)) + 0.7 * ((index + 0.5) / count - 0.5)
            means, bars = [e.mean for e in found], [e.error or np.nan for e in found]
            panel.errorbar(means, rows, xerr=bars, ls="", **_style(results, model))
        panel.set_yticks(range(len(others)), others)
        panel.set(xlabel=label, ylim=(len(others) - 0.5, -0.5), xlim=(0, None))
        for row in range(0, len(others), 2):
            panel.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0)
        panel.grid(False, axis="y")
        yield _finish(figure, log_axes=False)


def adaptation_by_domain(results: Results) -> list[Figure]:
    """Plot the adaptation curves of all models, with a panel for each domain."""
    table = results.adaptation[results.adaptation.metric == str(results.scorer)]
    panels = [(str(domain), rows) for domain, rows in table.groupby("domain", sort=False)]
    return [_adaptation_chart(results, panels[:MAX_PANELS])] if panels else []


def adaptation_of_model(results: Results, model: str, domain: str) -> Figure:
    """Plot one model's adaptation to a domain, and its error in the training domains."""
    table, scorer = results.adaptation, results.scorer
    table = table[(table.model == model) & (table.domain == domain)]
    k = scorer.sampler.count(results.best_of)
    best_of = f", best of {k}" * bool(scorer.metric.best_of and k > 1)
    titles = {
        str(scorer.using(Sampler.SINGLE)): "new domain, one forecast",
        str(scorer): f"new domain{best_of}",
        f"{scorer}@source": f"training domains{best_of}",
    }
    by_metric = table.groupby("metric", sort=False)
    panels = [(titles[str(metric)], rows) for metric, rows in by_metric if metric in titles]
    return _adaptation_chart(results, panels, f"{model}, adapted to {domain}. Bars: standard error")


def _adaptation_chart(
    results: Results, panels: Sequence[tuple[str, pd.DataFrame]], title: str = ""
) -> Figure:
    """Plot error against scenes adapted on. A panel is a title and the rows of one metric."""
    figure, axes = chart(len(panels), 2 + (len(panels) == 3), title=title)
    all_rows = pd.concat([rows for _, rows in panels])
    methods = list(dict.fromkeys(["default", *all_rows.method]))
    for panel, (name, table) in zip(axes, panels, strict=True):
        shots = sorted(table.shots.unique())
        for method, rows in table.groupby("method", sort=False):
            index = methods.index(str(method))
            for model, curve in estimates(rows, None, "shots").items():
                style = _style(results, model) | {"label": f"{model} {method}"}
                style["ls"] = LINE_STYLES[index % len(LINE_STYLES)]
                if all_rows.model.nunique() == 1:
                    style["color"] = f"C{index}"
                # The offset keeps the error bars of the methods from covering each other.
                _curve(panel, {shots.index(n) + 0.03 * index: e for n, e in curve.items()}, style)
        panel.set_xticks(range(len(shots)), list(map(str, shots)))
        panel.set_title(name, parse_math=False)
        panel.set_xlabel("scenes adapted on")
    label = results.scorer.describe(unit=results.unit)
    figure.supylabel(label, fontsize="medium", parse_math=False)
    return _finish(figure)


def learning_charts(results: Results) -> Iterator[Figure]:
    """Plot the validation scores together, and each model's training loss in its own panel."""
    scores, losses = (estimates(results.curves, metric, "percent") for metric in ("score", "loss"))
    if not (models := [model for model in results.models if model in scores]):
        return
    figure, (panel,) = chart(1)
    for model in models:
        _curve(panel, scores[model], _style(results, model))
    unit = f" in {results.unit}" * results.scorer.metric.is_length
    panel.set(xlabel="% of the training", ylabel=f"validation {results.scorer.metric.label}{unit}")
    yield _finish(figure)
    figure, axes = chart(min(len(models), MAX_PANELS), 4, height=2)
    for panel, model in zip(axes, models, strict=False):
        _curve(panel, losses[model], _style(results, model))
        panel.set(title=model, xlabel="% of the training", ylabel="training loss")
    yield figure


def search_chart(search: SearchResult) -> Figure:
    """Plot the trials' scores against each searched setting, and against their length."""
    space = list(search.plan.space.items())[: MAX_PANELS - 1]
    trials, scores = zip(*reversed(search.scored), strict=True)  # the best are drawn on top
    figure, (*axes, curves) = chart(len(space) + 1, 3 if len(space) in (4, 5) else 4, height=2.4)
    colours = [
        "C3" if t is search.chosen else "C0" if t.state == "complete" else "0.6" for t in trials
    ]
    for panel, (key, span) in zip(axes, space, strict=True):
        values = [trial.settings[key] for trial in trials]
        if isinstance(span, list):
            values = list(map(span.index, values))
            panel.set_xticks(range(len(span)), list(map(format_value, span)))
            panel.set_xlim(-0.5, len(span) - 0.5)
        elif span.log:
            panel.set(xscale="log", xlim=(span.low / 1.15, span.high * 1.15))
            ticks = [span.low, math.sqrt(span.low * span.high), span.high]
            panel.set_xticks(ticks, [f"{x:.2g}" if x < 100 else f"{x:.0f}" for x in ticks])
            panel.set_xticks([], minor=True)
        panel.scatter(values, scores, c=colours, s=22, alpha=0.85)
        panel.set(xlabel=key)
    every = 1 + len(trials) // MAX_CURVES
    for trial, colour in zip(trials, colours, strict=True):
        points = [(1 / each.divisor, each.score) for each in trial.trainings if each.seed == 0]
        if (won := trial is search.chosen) or len(points) > 1 or trial.number % every == 0:
            curves.plot(*zip(*points, strict=True), ".-", color=colour, lw=1, zorder=2 + won)
    divisors = [divisor for divisor, rung in search.history.rungs.items() if rung]
    curves.set(xlabel="length of the training", xscale="log")
    curves.set_xticks([1 / d for d in divisors], [f"1/{d}" if d > 1 else "full" for d in divisors])
    curves.set_xticks([], minor=True)
    figure.supylabel("score" + f" in {search.unit}" * bool(search.unit), fontsize="medium")
    return figure


def extremes_chart(extremes: Extremes, scorer: Scorer) -> tuple[Figure, str]:
    """Draw the scenes that a model forecasts best and worst. Returns the caption too."""
    figure, axes = chart(2 * SHOWN, SHOWN)
    rows = ("Best", extremes.best, axes[:SHOWN]), ("Worst", extremes.worst, axes[SHOWN:])
    for kind, examples, panels in rows:
        for panel, example in zip_longest(panels, examples):
            if example is None:
                panel.remove()
                continue
            draw_scene(panel, example.scenes, example.paths[:MAX_FORECASTS], example.best)
            panel.set_title(f"{kind}: {scorer.metric.label} {example.errors.min():.3g}")
    return figure, (
        f"{extremes.description}. The best are from the half that moves most. Grey: past. "
        "Dot: now. Dotted to ×: truth. Faint: some of the forecasts. Bold: the best of them for "
        "the whole scene, whose error is given."
    )


def chart(
    count: int, columns: int = 3, height: float = 3.2, title: str = ""
) -> tuple[Figure, list[Axes]]:
    figure, axes = subplots(count, columns, title, height, WIDTH)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def _curve(panel: Axes, points: Mapping[float, Estimate], style: dict[str, Any]) -> None:
    if xs := sorted(points):
        means, bars = [points[x].mean for x in xs], [points[x].error or np.nan for x in xs]
        panel.errorbar(xs, means, bars, **style)


def _style(results: Results, model: str) -> dict[str, Any]:
    index = results.models.index(model) if model in results.models else len(results.models)
    marker = {"marker": "osv^DxP"[index % 7], "markersize": 5, "mfc": "none"}
    return {"label": model, "color": f"C{index % 10}", "capsize": 2, **marker}


def _is_wide(values: Sequence[float]) -> bool:
    finite = [value for value in values if np.isfinite(value)]
    return bool(finite) and 0 < LOG_AXIS_RATIO * min(finite) <= max(finite)


def _finish(figure: Figure, log_axes: bool = True) -> Figure:
    """Add one legend for all panels, and make y logarithmic where the means span a wide range."""
    curves: dict[str, Any] = {}
    for panel in figure.axes:
        curves |= {str(curve.get_label()): curve for curve in panel.containers}
        means = [y for curve in panel.containers for y in curve[0].get_ydata()]
        if log_axes and _is_wide(means):
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter(_DecimalFormatter(minor_thresholds=(2, 0.5)))
    figure.legend(curves.values(), curves, loc="outside right upper", frameon=False, handlelength=3)
    return figure


class _DecimalFormatter(LogFormatter):
    """Labels the ticks that `LogFormatter` labels, as decimal numbers."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"
