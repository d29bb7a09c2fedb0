"""What `adapt` shows."""

from __future__ import annotations

from collections import Counter
from statistics import fmean

from rich.console import Console

from shiftlab.adaptation.records import AdaptationResult
from shiftlab.analysis.estimates import Estimate, estimates
from shiftlab.analysis.results import Results
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.rendering.terminal.console import line, say
from shiftlab.rendering.terminal.grid import show_grid
from shiftlab.rendering.terminal.plots import show_plot
from shiftlab.rendering.terminal.summary import detail_rows, protocol

LEAK = (
    "The {} channel leaks the future by design. A gain from it shows adaptation at work, "
    "and is no real-world accuracy."
)


def show_adaptation(console: Console, result: AdaptationResult) -> None:
    run, target, points = result.run, result.target, result.points
    say(console, f"Adapting {run} to {target}", "bold")
    say(console, protocol(Results.of(run), result.table), "bold")
    _show_curves(console, result, run.experiment.scorer)
    kept = Counter(f"{p.model} at {p.shots}" for p in points if p.shots and p.kept_source)
    if kept:
        cases = ", ".join(f"{case} ({count}×)" for case, count in kept.items())
        say(console, f"No gain on held-out scenes, so the source model was kept: {cases}")
    if result.tested != target:
        say(
            console, f"Adapted on the earlier half of {target.place}, and scored on {result.tested}"
        )
    for channel in target.leaking_channels:
        say(console, LEAK.format(channel), "yellow")
    saved = "adaptation.csv" + ", adapted/" * any(p.method == "default" for p in points)
    pictures = result.pictures[0].parent.relative_to(run.path)
    say(console, f"Saved {saved} and {pictures}/ in {run}", "dim")


def _show_curves(console: Console, result: AdaptationResult, scorer: Scorer) -> None:
    """Show a column and a curve for each model and method."""
    table, label, in_source = result.table, scorer.metric.label, f"{scorer}@source"
    shots, named = (
        sorted(table.shots.unique()),
        table.assign(model=table.model + " " + table.method),
    )
    rows = detail_rows(scorer) | {f" single {label}": scorer.using(Sampler.SINGLE)}
    errors, source, *details = (
        estimates(named, each, "shots") for each in (scorer, in_source, *rows.values())
    )
    before = {each: estimates(table, each, "shots") for each in (scorer, in_source)}

    def change(metric: Scorer | str, model: str, after: Estimate) -> str:
        unadapted = before[metric][model].get(0)
        return f"{after.mean / unadapted.mean - 1:+z.0%}" if unadapted and unadapted.mean else ""

    columns, most = {}, shots[-1]
    for name, own in errors.items():
        last = [p for p in result.points if f"{p.model} {p.method}" == name and p.shots == most]
        cells = [
            *(own.get(count, "") for count in shots),
            change(scorer, last[0].model, own[most]),
            *(each[name][most] for each in details),
            source[name][most] if source else "",
            change(in_source, last[0].model, source[name][most]) if source else "",
            f"{fmean(point.seconds for point in last):.1f}",
        ]
        columns[name] = [line(str(cell)) for cell in cells]
    labels = [f"change at {most}", *rows, f" source {label}", "  its change", " seconds"]
    show_grid(console, ["scenes", *map(str, shots), *labels], columns)
    show_plot(console, errors, shots)
