"""Keeps a command working when its terminal goes away, as with a lost SSH connection."""

import io
import signal
import sys
from contextlib import suppress
from typing import Any, TextIO


def outlive_terminal() -> None:
    """Ignore SIGHUP, here and in child processes, and drop output that cannot be written."""
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdout, sys.stderr = _ignoring_errors(sys.stdout), _ignoring_errors(sys.stderr)


def _ignoring_errors(stream: TextIO) -> TextIO:
    with suppress(AttributeError, OSError):  # it is closed, or not a file
        buffer = io.BufferedWriter(_ErrorIgnoringFile(stream.fileno(), "w", closefd=False))
        return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
    return stream


class _ErrorIgnoringFile(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError:
            return len(content)
