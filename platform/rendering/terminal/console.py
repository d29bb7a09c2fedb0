"""The console, and text that stays text on it."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.text import Text

from shiftlab.core.logging import logging_to
from shiftlab.core.text import printable


@contextmanager
def terminal() -> Iterator[Console]:
    """Yield a console on the current stdout that reads no markup, and that shows the log."""
    notebook = type(sys.stdout).__module__.startswith("ipykernel")  # it gets a pipe's plain lines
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
    """On a terminal, progress takes one line that is overwritten."""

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
