"""Keeps a command working when its terminal goes away, as with a lost SSH connection."""

from __future__ import annotations

import io
import signal
import sys
from contextlib import suppress
from typing import Any, TextIO


def outlive_terminal() -> None:
    """Ignore the hangup, here and in processes started later, and drop what cannot be shown."""
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdout, sys.stderr = _forgiving(sys.stdout), _forgiving(sys.stderr)


def _forgiving(stream: TextIO) -> TextIO:
    with suppress(AttributeError, OSError):  # it is closed, or no file
        raw = _Forgiving(stream.fileno(), "w", closefd=False)
        return io.TextIOWrapper(
            io.BufferedWriter(raw), stream.encoding, stream.errors, line_buffering=True
        )
    return stream


class _Forgiving(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError:
            return len(content)
