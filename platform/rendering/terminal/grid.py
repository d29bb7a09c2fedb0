"""Tables of means over seeds, with one column for each model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from shiftlab.rendering.terminal.console import printable


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and its standard error."""

    mean: float
    error: float = 0.0

    @classmethod
    def of(cls, values: pd.Series[float]) -> Estimate:
        error = values.std() / math.sqrt(len(values)) if values.nunique() > 1 else 0.0
        return cls(values.mean(skipna=False), error)

    def __str__(self) -> str:
        """Write about four digits. One seed, or a model without chance, has no error bar.

        >>> print(Estimate(0.4567, 0.004), Estimate(13.95, 1.2), Estimate(0.99), Estimate(0.00512))
        0.457±0.004 13.95±1.20 0.990 0.0051
        """
        if not abs(self.mean) < 1e5:
            return f"{self.mean:.2e}"
        decimals = max(0, 3 - math.floor(math.log10(max(abs(self.mean), 1))))
        decimals += bool(0 < abs(self.mean) < 0.1)
        error = f"±{max(self.error, 10**-decimals):.{decimals}f}" if self.error else ""
        return f"{self.mean:.{decimals}f}{error}"


def estimates(table: pd.DataFrame, metric: str, row: str) -> dict[str, dict[str, Estimate]]:
    """Return a metric for each model and each value of the column `row`."""
    found: dict[str, dict[str, Estimate]] = {}
    for (model, label), part in table[table.metric == metric].groupby(["model", row], sort=False):
        found.setdefault(str(model), {})[str(label)] = Estimate.of(part.value)
    return found


def show_grid(
    console: Console, labels: Sequence[str], columns: Mapping[str, Sequence[Text]]
) -> None:
    """Print columns beside their row labels, the first of which heads the table.

    No number is ever cut: columns that do not fit go into another table below.
    """
    left = [Text(printable(label), "" if row else "bold") for row, label in enumerate(labels)]
    margin = max(text.cell_len for text in left)
    pages: list[list[tuple[int, list[Text]]]] = []
    room = 0
    for name, cells in columns.items():
        width = 1 + max(cell_len(printable(name)), *(cell.cell_len for cell in cells))
        if width > room:
            pages.append([])
            room = console.width - margin
        pages[-1].append((width, [Text(printable(name), "bold"), *cells]))
        room -= width
    for page in pages:
        spare = console.width - margin - sum(width for width, _ in page)
        gap = max(0, min(2, spare // len(page)))
        for row, label in enumerate(left):
            text = Text.assemble(label, " " * (margin - label.cell_len))
            for width, cells in page:
                text += Text.assemble(" " * (width + gap - cells[row].cell_len), cells[row])
            console.print(text, soft_wrap=True)
