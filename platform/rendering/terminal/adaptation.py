"""What `adapt` shows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import pandas as pd
from rich.console import Console

from shiftlab.adaptation.curves import Point
from shiftlab.envs.domain import Domain
from shiftlab.envs.shifts import CHANNELS
from shiftlab.rendering.terminal.console import line, say
from shiftlab.rendering.terminal.grid import Estimate, estimates, show_grid
from shiftlab.rendering.terminal.summary import protocol, show_plot
from shiftlab.storage.folder import Run

LEAK = (
    "The {} channel leaks the future by design. A gain from it shows adaptation at work, "
    "and is no real-world accuracy."
)


def follow_adaptation(console: Console, points: Iterable[Point]) -> list[Point]:
    """Collect the points, and show each as it comes."""
    done = []
    with console.status(line("Adapting")) as status:
        for point in points:
            done.append(point)
            text = f"{point.model} seed {point.seed}, {point.method}: {point.shots} scenes done"
            status.update(line(text))
            if not console.is_terminal:
                say(console, text)
    return done


def show_adaptation(
    console: Console,
    run: Run,
    domain: Domain,
    tested: Domain,
    table: pd.DataFrame,
    points: list[Point],
    pictures: list[Path],
) -> None:
    shots = [str(count) for count in sorted(table.shots.unique())]
    say(console, f"Adapting {run} to {domain}", "bold")
    say(console, protocol(run, table), "bold")
    curves = _show_table(console, table, points, shots)
    show_plot(console, curves, shots)
    kept = Counter(f"{p.model} at {p.shots}" for p in points if p.shots and p.kept_source)
    if kept:
        cases = ", ".join(f"{case} ({count}×)" for case, count in kept.items())
        say(console, f"No gain on held-out scenes, so the source model was kept: {cases}")
    if tested != domain:
        say(console, f"Adapted on the earlier half of {domain.place}, and scored on {tested}")
    for channel in (name for name, _ in domain.shifts if name in CHANNELS):
        say(console, LEAK.format(channel), "yellow")
    saved = "adaptation.csv" + ", adapted/" * any(p.method == "default" for p in points)
    say(console, f"Saved {saved} and {pictures[0].parent.relative_to(run.path)}/ in {run}", "dim")


def _show_table(
    console: Console, table: pd.DataFrame, points: list[Point], shots: list[str]
) -> dict[str, list[float]]:
    """Show a column for each model and method, and return their curves."""
    before = table[table.shots == 0].groupby(["model", "metric"]).value.mean()
    named, most = table.assign(model=table.model + " " + table.method), shots[-1]
    ade, source, fde, iid, single = (
        estimates(named, metric, "shots")
        for metric in ("joint_ade", "joint_ade@source", "joint_fde", "joint_ade@iid", "joint_ade@1")
    )
    columns = {}
    for name, scores in ade.items():
        last = [p for p in points if f"{p.model} {p.method}" == name and str(p.shots) == most]
        model = last[0].model
        cells = [
            *(scores.get(count, "") for count in shots),
            _change(scores[most], before.get((model, "joint_ade"))),
            *(each[name][most] for each in (fde, iid, single)),
            source[name][most] if source else "",
            _change(source[name][most], before.get((model, "joint_ade@source"))) if source else "",
            f"{fmean(point.seconds for point in last):.1f}",
        ]
        columns[name] = [line(str(cell)) for cell in cells]
    details = [" its FDE", " iid ADE", " single ADE", " source ADE", "  its change", " seconds"]
    show_grid(console, ["scenes", *shots, f"change at {most}", *details], columns)
    return {n: [s[c].mean if c in s else math.nan for c in shots] for n, s in ade.items()}


def _change(after: Estimate, before: float | None) -> str:
    return f"{after.mean / before - 1:+z.0%}" if before else ""
