"""A replay's live dashboard, and its summary."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from shiftlab.analysis.replays import ERROR, Curves, minutes
from shiftlab.envs.scenes import Floats
from shiftlab.execution.progress import clock
from shiftlab.metrics.groups import REPLAY
from shiftlab.metrics.regions import AREA, COVERED
from shiftlab.rendering.replays import alarm_lines, alarm_points, replay_table
from shiftlab.rendering.terminal.console import line, say, show
from shiftlab.rendering.terminal.live import sparkline
from shiftlab.storage.replays import REMEMBERED

if TYPE_CHECKING:
    from collections.abc import Callable

CHART_ROWS, ALARM_ROWS, MAX_WIDTH = 8, 3, 160
"""With these, the dashboard has at most 23 lines."""
LEFT, RIGHT = 10, 20
"""The columns for labels on either side of the curves."""
SHORTFALL = 0.03


@contextmanager
def dashboard(console: Console) -> Iterator[Callable[[Curves, float], None]]:
    """Yield a function that shows the curves so far, and the share of the file that is played."""
    started = time.monotonic()
    with Live(line("Starting", "dim"), console=console, auto_refresh=False, transient=True) as live:

        def update(curves: Curves, done: float) -> None:
            gone = time.monotonic() - started
            left = f", about {clock(gone / done - gone)} left" if done > 0.02 else ""
            bar = Table.grid(padding=(0, 1))
            bar.add_row(
                ProgressBar(1, done, width=36), line(f"{done:4.0%}  {clock(gone)} gone{left}")
            )
            body = _body(curves, max(10, min(console.width, MAX_WIDTH) - LEFT - RIGHT))
            live.update(Group(line(f"Replaying {curves.title}", "bold"), bar, *body), refresh=True)

        yield update


def show_replay(console: Console, curves: Curves) -> None:
    show(console, replay_table(curves))
    say(console, f"Traffic needed: {curves.answer()}")
    for topic, text in alarm_points(curves):
        say(console, f"{topic}: {text}", "yellow" * bool(len(curves.alarms)))


def _body(curves: Curves, width: int) -> Iterator[RenderableType]:
    if curves.points.empty:
        return
    end = curves.points.index[-1]

    def sampled(curve: pd.Series[float]) -> Floats:
        return np.asarray(np.interp(np.linspace(0, end, width), curve.index, curve))

    def smoothed(metric: str) -> Floats:
        return sampled(curves.smoothed(REPLAY.name(metric)))

    def row(label: str, values: Floats, now: str, target: float = 0) -> Text:
        """Draw bars on a scale that includes the target. Those far below it are yellow."""
        bars = line(sparkline([*np.nan_to_num(values), target])[:-1], "cyan")
        for column in np.flatnonzero(values < target - SHORTFALL).tolist():
            bars.stylize("yellow", column, column + 1)
        return _row(f"{label:{LEFT}}", bars, f" {now}")

    without, learning = sampled(curves.smoothed(ERROR)), smoothed(ERROR)
    legend = (
        (f"  o without learning {without[-1]:#.3g}", "dim"),
        (f"  * with {learning[-1]:#.3g}", "cyan"),
    )
    yield from ("", _row(line(f"Single FDE in {curves.unit}", "bold"), *legend))
    yield from _chart(without, learning)
    marked = {min(width - 1, round(second / end * (width - 1))) for second in curves.alarms.second}
    axis = (("!", "red bold") if column in marked else ("─", "dim") for column in range(width))
    yield _row(("└".rjust(LEFT), "dim"), *axis, f" {minutes(end)} of traffic")
    if curves.has_memory:
        gain = sampled(curves.gain())
        yield row("gain", gain, f"{gain[-1]:+z.1%}")
    coverage, area = smoothed(COVERED), smoothed(AREA)
    yield row(
        "coverage", coverage, f"{coverage[-1]:.0%}, target {100 * curves.target:g}%", curves.target
    )
    yield row("area", area, f"{area[-1]:#.3g} {curves.unit}²")
    if curves.has_memory:
        remembered = sampled(curves.points[REMEMBERED])
        yield row("memory", remembered, f"{remembered[-1]:,.0f} windows")
    alarms = alarm_lines(curves)
    yield from ("", line(f"Alarms ({len(alarms)})", "bold"))
    yield from (line(f"{when}  {message}", "red") for when, message in alarms[-ALARM_ROWS:])


def _chart(without: Floats, learning: Floats) -> Iterator[Text]:
    """Plot the two errors, with a character for each value."""
    low, high = min(without.min(), learning.min()), max(without.max(), learning.max())
    span = max(high - low, 0.1 * high, 1e-9)  # a smaller range would show only noise
    rows = np.round((high - np.array([without, learning])) / span * (CHART_ROWS - 1))
    for row in range(CHART_ROWS):
        level = f"{high - span * row / (CHART_ROWS - 1):#.3g} ┤"
        marks = (
            ("*", "cyan") if b == row else ("o", "dim") if a == row else " " for a, b in rows.T
        )
        yield _row((level.rjust(LEFT), "dim"), *marks)


def _row(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")
