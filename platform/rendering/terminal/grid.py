"""Tables of means over seeds, with one column for each model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from shiftlab.core.text import printable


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
