"""Where a run's files lie. Every change to them goes through its store."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import write

MANIFEST = "run.json"
PATIENCE = 0.5
"""Seconds to wait for the lock, which a command that only looks may hold for an instant."""


class Store:
    """A folder, on this machine or on a shared file system."""

    def __init__(self, path: Path) -> None:
        self.path = path
        """Where the files are read."""
        self.location = str(path)

    @property
    def short_location(self) -> str:
        """The path from the working directory, if the folder lies below it."""
        here = Path.cwd()
        return str(self.path.relative_to(here)) if self.path.is_relative_to(here) else self.location

    def names(self) -> set[str]:
        """Return the names at the top level, but for hidden ones."""
        return {path.name for path in self.path.glob("*") if not path.name.startswith(".")}

    def write(self, path: Path, content: str | bytes) -> None:
        try:
            write(path, content)
        except OSError as error:
            raise ShiftlabError(
                f"Cannot write {path}: {error.strerror or error}. All that was stored before is "
                "whole. Once that is mended, the same command goes on from there"
            ) from error

    def remove(self, path: Path) -> None:
        """Remove a file if it is there, and the folders that this leaves empty."""
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.relative_to(self.path).parents[:-1]:
                (self.path / folder).rmdir()

    def holder(self) -> str | None:
        """Say which command is working on the run, if any."""
        try:
            holder = (self.path / ".holder").read_text(encoding="utf-8")
            with FileLock(self.path / ".lock", blocking=False):
                return None
        except Timeout:
            return holder
        except OSError:
            return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands from writing. The system lets go if this process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(PATIENCE)
        except Timeout:
            raise self.busy(Store.holder(self)) from None
        with held:
            Store.write(self, self.path / ".holder", this_process())
            try:
                yield
            finally:
                (self.path / ".holder").unlink(missing_ok=True)

    def busy(self, holder: str | None) -> ShiftlabError:
        who = f": {holder}" if holder else ""
        return ShiftlabError(f"Another command is working on {self.location}{who}")


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
