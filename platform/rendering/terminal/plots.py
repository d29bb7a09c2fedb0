"""A scatter plot of estimates, drawn with characters."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle

from rich.console import Console
from rich.text import Text

from shiftlab.analysis.comparisons import shift_series
from shiftlab.analysis.estimates import MISSING, Estimates
from shiftlab.core.text import printable

COLOURS = "green red cyan yellow magenta blue white bright_red bright_green"
MARKS = tuple(zip("ox+*#@%&^", COLOURS.split(), strict=True))
HEIGHT = 4
AXIS_WIDTH = 8
"""Columns for the labels of the vertical axis."""


def show_plot(console: Console, found: Estimates, ticks: Sequence[object]) -> None:
    if not console.options.ascii_only:
        series = {m: [own.get(tick, MISSING).mean for tick in ticks] for m, own in found.items()}
        console.print(Text("\n").join(_scatter(series, [*map(str, ticks)], console.width)))


def _scatter(series: Mapping[str, Sequence[float]], ticks: Sequence[str], width: int) -> list[Text]:
    """Plot each series over the ticks, on a logarithmic axis, with the legend underneath.

    At a tick the series stand side by side, so equal values do not hide each other. Values that
    are missing or not positive are left out.
    """
    drawn = [value for values in series.values() for value in values if 0 < value < math.inf]
    slot = (width - AXIS_WIDTH) // len(ticks)
    if not drawn or slot < len(series):
        return []
    slot = min(slot, 16)
    top = math.log(max(drawn))
    span = max(top - math.log(min(drawn)), 0.1)  # a smaller range would show only noise
    grid = [[(" ", "")] * (slot * len(ticks)) for _ in range(HEIGHT)]
    marks = dict(zip(series, cycle(MARKS)))
    for offset, (name, values) in enumerate(series.items(), start=(slot - len(series)) // 2):
        for tick, value in enumerate(values):
            if 0 < value < math.inf:
                row = round((top - math.log(value)) / span * (HEIGHT - 1))
                grid[row][tick * slot + offset] = marks[name]

    lines = []
    for row, cells in enumerate(grid):
        level = math.exp(top - span * row / (HEIGHT - 1))
        texts = (f"{level:>{AXIS_WIDTH - 2}.{digits}g}" for digits in (3, 2, 1))
        lines.append(Text.assemble((f"{min(texts, key=len)} ┤", "dim"), *cells))
    shifts, others = shift_series(ticks, limit=1)
    if max(map(len, ticks)) >= slot and not others:  # only an amount differs
        ticks = [f"{shifts[0].amounts[tick]:g}" for tick in ticks]
    labels = "".join(printable(tick)[: slot - 1].center(slot) for tick in ticks)
    lines.append(Text(" " * AXIS_WIDTH + labels, "dim"))
    for index, name in enumerate(series):
        entry = Text.assemble(marks[name], " ", printable(name), "  ")
        if not index or lines[-1].cell_len + entry.cell_len > width + 2:
            lines.append(Text(" " * AXIS_WIDTH))
        lines[-1] += entry
    for text in lines:
        text.rstrip()
    return lines
