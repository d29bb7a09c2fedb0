"""Temporary changes to this process: its environment, output streams and signal handlers."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TextIO


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Set environment variables, and restore them on exit."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class OutputRedirect:
    """Sends `sys.stdout`, `sys.stderr` and file descriptor 2, which Ray's C++ uses, to a file."""

    def __init__(self, path: Path) -> None:
        self._log = path.open("a", encoding="utf-8")
        self._redirected = self._log, self._log, self._log.fileno()
        self._original = sys.stdout, sys.stderr, os.dup(2)

    def __enter__(self) -> Self:
        _set_streams(*self._redirected)
        return self

    def __exit__(self, *error: object) -> None:
        with self._log:
            _set_streams(*self._original)
            os.close(self._original[2])

    def bypass[T](self, function: Callable[[], T]) -> T:
        """Call a function with the original streams, and return its result."""
        try:
            _set_streams(*self._original)
            return function()
        finally:
            _set_streams(*self._redirected)


def _set_streams(stdout: TextIO, stderr: TextIO, descriptor: int) -> None:
    try:
        sys.stderr.flush()
    finally:
        sys.stdout, sys.stderr = stdout, stderr
        os.dup2(descriptor, 2)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Defer SIGINT and SIGTERM, and yield the list of those received. Undo Ray's own handlers."""
    received: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda number, frame: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if main else ())
    }
    try:
        yield received
    except SystemExit as stop:
        if stop.code == signal.SIGTERM:  # from the handler that `ray.init` installs at once
            received.append(signal.SIGTERM)
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
