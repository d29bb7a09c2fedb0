"""The console, and how lines and tables are printed on it. Names are never read as markup."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from rich.console import Console
from rich.text import Text

from shiftlab.core.logging import logging_to
from shiftlab.core.text import printable
from shiftlab.rendering.table import Table

SHORT_NAME = 8
"""A column's name of up to this length is never broken."""


@contextmanager
def terminal() -> Iterator[Console]:
    """Yield a console on the current stdout, and print log records on it meanwhile."""
    notebook = type(sys.stdout).__module__.startswith("ipykernel")  # treated like a pipe
    console = Console(
        file=sys.stdout,
        force_terminal=False if notebook else None,
        force_jupyter=False,
        markup=False,
        highlight=False,
        emoji=False,
    )
    with closing(_ConsoleHandler(console)) as handler, logging_to(handler):
        yield console


class _ConsoleHandler(logging.Handler):
    """Prints log records. On a terminal, each progress record overwrites the previous one."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console, self._status = console, console.status("")

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress") and self._console.is_terminal:
            self._status.update(line(record.getMessage()))
            self._status.start()
        else:
            say(self._console, record.getMessage(), "yellow" * (record.levelno > logging.INFO))

    def close(self) -> None:
        self._status.stop()
        super().close()


def line(text: str, style: str = "") -> Text:
    """Return one line, which is cut rather than wrapped."""
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def say(console: Console, text: str, style: str = "") -> None:
    """Print a whole message. A terminal wraps it between words; a pipe gets one line."""
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


def show_table(
    console: Console, labels: Sequence[str], columns: Mapping[str, Sequence[object]]
) -> None:
    """Print columns beside their row labels. The first label is for the header row.

    No number is ever cut: columns that do not fit go into another table below. If it saves such a
    table, names are broken after a hyphen.
    """
    left = [line(label, "" if row else "bold") for row, label in enumerate(labels)]
    margin = max(text.cell_len for text in left)
    pages = _pages([([name], values) for name, values in columns.items()], console.width - margin)
    broken = _pages([(_broken(n), values) for n, values in columns.items()], console.width - margin)
    if len(broken) < len(pages):
        pages, left = broken, [line(""), *left]
    for page in pages:
        slack = console.width - margin - sum(width for width, _ in page)
        gap = max(0, min(2, slack // len(page)))
        for row, label in enumerate(left):
            text = Text.assemble(label, " " * (margin - label.cell_len))
            for width, cells in page:
                text += Text.assemble(" " * (width + gap - cells[row].cell_len), cells[row])
            console.print(text, soft_wrap=True)


def show(console: Console, table: Table) -> None:
    """Print a table under its title. The best cells are green."""
    labels, rows = zip(*table.rows, *table.totals, strict=True)
    columns = {
        name: [line(row[index].text, "green" * row[index].best) for row in rows]
        for index, name in enumerate(table.header[1:])
    }
    say(console, table.title, "bold")
    show_table(console, [table.header[0], *labels], columns)


def _pages(
    columns: Sequence[tuple[Sequence[str], Sequence[object]]], width: int
) -> list[list[tuple[int, list[Text]]]]:
    """Group columns, each with the lines of its name, into pages. Each comes with its width."""
    pages: list[list[tuple[int, list[Text]]]] = []
    room = 0
    for names, values in columns:
        cells = [line(name, "bold") for name in names]
        cells += [value if isinstance(value, Text) else line(str(value)) for value in values]
        if (needed := 1 + max(cell.cell_len for cell in cells)) > room:
            pages.append([])
            room = width
        pages[-1].append((needed, cells))
        room -= needed
    return pages


def _broken(name: str) -> tuple[str, str]:
    """Return two lines for a name.

    >>> _broken("constant-velocity"), _broken("erm-vrex")
    (('constant-', 'velocity'), ('', 'erm-vrex'))
    """
    cut = name.rfind("-") + 1 if len(name) > SHORT_NAME else 0
    return name[:cut], name[cut:]
