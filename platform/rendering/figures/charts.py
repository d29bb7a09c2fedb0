"""The charts of a report. A model has one colour and one mark in all of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shiftlab.analysis.results import Results
from shiftlab.rendering.figures.canvas import plain_log_axis
from shiftlab.rendering.terminal.grid import Estimate, estimates

MOST_PANELS = 12
WIDTH = 10.0
WIDE_RANGE = 8
"""Values that span this factor get a logarithmic axis."""
_SHIFT = re.compile(r"(?:^|(?<=[/,]))([a-z]+)=(-?\d[\d.]*(?:e[-+]\d+)?)(?=,|$)")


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


def shift_charts(evidence: Results) -> Iterator[Figure]:
    """Draw a curve where domains differ only in one amount, and dots for the other domains."""
    series, others = _series(evidence.domains)
    label = f"joint ADE in {evidence.unit}"
    if series:
        figure, axes = grid(len(series), height=3.8 if len(series) == 1 else 3)
        for panel, (title, shift, amounts) in zip(axes, series, strict=True):
            drawn = []
            for model in evidence.models:
                own = {
                    x: evidence.errors[model][d]
                    for d, x in amounts.items()
                    if d in evidence.errors[model]
                }
                drawn += _curve(panel, own, label=model, **_style(evidence, model))
            ticks = list(amounts.values())
            if _is_wide(ticks) and np.ptp(np.diff(ticks)) > 1e-6 * ticks[-1]:
                panel.set_xscale("log")
                panel.set_xticks([], minor=True)
            panel.set_xticks(ticks := ticks[:: 1 + len(ticks) // 12], [f"{x:g}" for x in ticks])
            panel.set(title=title, xlabel=shift, ylabel=label)
            _error_axis(panel, drawn)
        yield _with_legend(figure)
    if others:
        count = len(evidence.models)
        figure, (panel,) = grid(1, height=0.8 + len(others) * (0.2 + 0.09 * count))
        for index, model in enumerate(evidence.models):
            found = [evidence.errors[model].get(domain, Estimate(np.nan)) for domain in others]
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
                **_style(evidence, model),
            )
        panel.set_yticks(range(len(others)), others)
        panel.set(xlabel=label, ylim=(len(others) - 0.5, -0.5), xlim=(0, None))
        for place in range(0, len(others), 2):
            panel.axhspan(place - 0.5, place + 0.5, color="0.96", zorder=0)
        panel.grid(False, axis="y")
        yield _with_legend(figure)


def adaptation_charts(evidence: Results) -> Iterator[Figure]:
    domains = list(evidence.adaptation.groupby("domain", sort=False))[:MOST_PANELS]
    if not domains:
        return
    figure, axes = grid(len(domains), 2)
    alone = evidence.adaptation.model.nunique() == 1  # its methods then have the colours
    methods = list(dict.fromkeys(["default", *evidence.adaptation.method]))
    dashes = ["-", "--", ":", "-.", (0, (6, 3)), (0, (1, 4))]
    for panel, (domain, table) in zip(axes, domains, strict=True):
        shots, drawn = sorted(table.shots.unique()), []
        for method, rows in table.groupby("method", sort=False):
            for model, curve in estimates(rows, "joint_ade", "shots").items():
                own = {float(shots.index(int(count))): found for count, found in curve.items()}
                index = methods.index(str(method))
                style = _style(evidence, model) | {"ls": dashes[index % len(dashes)]}
                style |= {"color": f"C{index}"} if alone else {}
                drawn += _curve(panel, own, label=f"{model} {method}", **style)
        panel.set_xticks(range(len(shots)), list(map(str, shots)))
        panel.set(title=domain, xlabel="scenes adapted on", ylabel=f"joint ADE in {evidence.unit}")
        _error_axis(panel, drawn)
    yield _with_legend(figure)


def learning_charts(evidence: Results) -> Iterator[Figure]:
    """Losses differ in kind between models, so each model's has a panel of its own."""
    scores, losses = (estimates(evidence.curves, metric, "percent") for metric in ("score", "loss"))
    if not (models := [model for model in evidence.models if model in scores]):
        return
    figure, (panel,) = grid(1)
    drawn = []
    for model in models:
        own = {float(percent): found for percent, found in scores[model].items()}
        drawn += _curve(panel, own, label=model, **_style(evidence, model))
    panel.set(xlabel="% of the training", ylabel=f"validation ADE in {evidence.unit}")
    _error_axis(panel, drawn)
    yield _with_legend(figure)
    figure, axes = grid(min(len(models), MOST_PANELS), 4, height=2)
    for panel, model in zip(axes, models, strict=False):
        own = {float(percent): found for percent, found in losses[model].items()}
        _curve(panel, own, **_style(evidence, model))
        panel.set(title=model, xlabel="% of the training", ylabel="training loss")
    yield figure


def _series(domains: Sequence[str]) -> tuple[list[tuple[str, str, dict[str, float]]], list[str]]:
    """Return each series' other settings, its shift and its amounts, and the remaining domains."""
    groups: dict[tuple[str, str], dict[str, float]] = {}
    for domain in domains:
        for found in _SHIFT.finditer(domain):
            if found[2].count(".") < 2:
                rest = (domain[: found.start()] + domain[found.end() + 1 :]).strip("/,")
                groups.setdefault((rest, found[1]), {})[domain] = float(found[2])
    series: list[tuple[str, str, dict[str, float]]] = []
    left = set(domains)
    for (rest, shift), amounts in sorted(groups.items(), key=lambda group: -len(group[1])):
        if len(left & amounts.keys()) > 1 and len(series) < MOST_PANELS:
            series.append((rest, shift, dict(sorted(amounts.items(), key=lambda pair: pair[1]))))
            left -= amounts.keys()
    return series, [domain for domain in domains if domain in left]


def _curve(panel: Axes, points: dict[float, Estimate], **style: Any) -> list[float]:
    ordered = sorted(points.items())
    means, errors = [e.mean for _, e in ordered], [e.error or np.nan for _, e in ordered]
    if ordered:
        panel.errorbar([x for x, _ in ordered], means, errors, capsize=2, **style)
    return means


def _style(evidence: Results, model: str) -> dict[str, Any]:
    index = evidence.models.index(model) if model in evidence.models else len(evidence.models)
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
