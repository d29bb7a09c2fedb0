"""Writing and locking a run folder. Every change to a run's files goes through its store."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import write

MANIFEST = "run.json"
LOCK_TIMEOUT = 0.5
"""Seconds to wait for the lock. `Store.holder` takes it briefly to test whether it is free."""


class Store:
    """A folder, on this machine or on a shared file system."""

    def __init__(self, path: Path) -> None:
        self.path = path
        """The local folder from which files are read."""
        self.location = str(path)
        """The path or URI that the user knows."""

    def names(self) -> set[str]:
        """Return the names at the top level, except hidden ones."""
        return {path.name for path in self.path.glob("*") if not path.name.startswith(".")}

    def write(self, path: Path, content: str | bytes) -> None:
        try:
            write(path, content)
        except OSError as error:
            raise ShiftlabError(
                f"Cannot write {path}: {error.strerror or error}. The files stored so far are "
                "intact. Fix the cause and run the same command again to resume"
            ) from error

    def remove(self, path: Path) -> None:
        """Remove a file if it exists, and any folders that become empty."""
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.relative_to(self.path).parents[:-1]:
                (self.path / folder).rmdir()

    def holder(self) -> str | None:
        """Describe the process that holds the lock, if any."""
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
        """Hold the write lock. The operating system releases it if this process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(LOCK_TIMEOUT)
        except Timeout:
            raise self._busy_error(Store.holder(self)) from None
        with held:
            Store.write(self, self.path / ".holder", process_label())
            try:
                yield
            finally:
                (self.path / ".holder").unlink(missing_ok=True)

    def _busy_error(self, holder: str | None) -> ShiftlabError:
        who = f": {holder}" if holder else ""
        return ShiftlabError(f"Another command is working on {self.location}{who}")


def process_label() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
