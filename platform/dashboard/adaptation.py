"""What `adapt` shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

import pandas as pd
from rich.console import Console

from shiftlab.adaptation.curves import Point
from shiftlab.dashboard.grid import estimates, show_grid
from shiftlab.dashboard.summary import protocol, show_plot
from shiftlab.dashboard.terminal import line, say
from shiftlab.envs.shifts import ALPHA, Domain
from shiftlab.runs.folder import Run

LEAK = (
    "The alpha channel leaks the future by design. A gain from it shows adaptation at work, "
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
    console: Console, run: Run, domain: Domain, table: pd.DataFrame, points: list[Point]
) -> None:
    table = table.assign(model=table.model + " " + table.method)
    ade, fde = (estimates(table, metric, "shots") for metric in ("joint_ade", "joint_fde"))
    iid = estimates(table, "joint_ade@iid", "shots")
    shots = [str(count) for count in table.shots.unique()]
    most = shots[-1]
    columns = {}
    for name, scores in ade.items():
        last = [p for p in points if f"{p.model} {p.method}" == name and str(p.shots) == most]
        cells = [
            *(str(scores[count]) for count in shots),
            f"{scores[most].mean / max(scores['0'].mean, 1e-12) - 1:+z.0%}",
            str(fde[name][most]),
            str(iid[name][most]),
            f"{fmean(point.seconds for point in last):.1f}",
        ]
        columns[name] = [line(cell) for cell in cells]

    say(console, f"Adapting {run} to {domain}", "bold")
    say(console, protocol(run, table), "bold")
    details = [f"change at {most}", " its FDE", " iid ADE", " seconds"]
    show_grid(console, ["scenes", *shots, *details], columns)
    show_plot(console, {n: [s[c].mean for c in shots] for n, s in ade.items()}, shots)
    kept = Counter(f"{p.model} at {p.shots}" for p in points if p.shots and p.kept_source)
    if kept:
        cases = ", ".join(f"{case} ({count}×)" for case, count in kept.items())
        say(console, f"No gain on held-out scenes, so the source model was kept: {cases}")
    if ALPHA in dict(domain.shifts):
        say(console, LEAK, "yellow")
    saved = "adaptation.csv" + " and adapted/" * any(p.method == "default" for p in points)
    say(console, f"Saved {saved} in {run}", "dim")
