"""The console, and text that stays text on it."""

from __future__ import annotations

import sys

from rich.console import Console
from rich.text import Text


def terminal() -> Console:
    """Return a console on today's stdout, which reads no markup and survives its redirection."""
    notebook = type(sys.stdout).__module__.startswith("ipykernel")  # it gets a pipe's plain lines
    return Console(
        file=sys.stdout,
        force_terminal=False if notebook else None,
        force_jupyter=False,
        markup=False,
        highlight=False,
        emoji=False,
    )


def printable(text: str) -> str:
    r"""Spell out control characters.

    >>> printable("a\x1b[2Jb")
    'a\\x1b[2Jb'
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def line(text: str, style: str = "") -> Text:
    """Return one line, which is cut rather than wrapped."""
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def say(console: Console, text: str, style: str = "") -> None:
    """Print a whole message. A terminal wraps it between words; a pipe gets one line."""
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


def settings_text(settings: dict[str, object]) -> str:
    return " ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    )
