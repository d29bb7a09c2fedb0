"""The latest checkpoint of each job that has not ended."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError, deserialize

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import checksum_matches
from shiftlab.execution.jobs import Job
from shiftlab.storage.migrations import as_before
from shiftlab.storage.store import Store

MAX_WRITE_SHARE = 0.2
"""The share of the driver's time that writing may take. Jobs wait while the driver writes."""
WRITE_ALLOWANCE = 1.0
"""Seconds of writing that are allowed before that limit applies."""


class Checkpoints:
    """Keeps checkpoints in memory in case a worker dies, and on disk in case the driver does."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store, self._folder, self._warn = store, store.path / "checkpoints", warn
        self._latest: dict[Job, bytes] = {}
        self._within_share_at = 0.0
        """The time at which past writes fall back within `MAX_WRITE_SHARE`."""
        self._has_warned = False

    def save(self, job: Job, content: bytes) -> None:
        """Keep a checkpoint, and write it to disk unless recent writes took too long."""
        self._latest[job] = content
        if self._within_share_at - (now := time.monotonic()) < WRITE_ALLOWANCE / MAX_WRITE_SHARE:
            self.write(job, content)
            cost = (time.monotonic() - now) / MAX_WRITE_SHARE
            self._within_share_at = max(self._within_share_at, now) + cost

    def write(self, job: Job, content: bytes) -> None:
        """Write a checkpoint to disk, however long that takes, and keep none in memory."""
        with self._optional():
            self._store.write(self._path(job), content)

    def latest(self, job: Job) -> bytes:
        """Return the job's checkpoint, or no bytes if it has to start from scratch."""
        if job in self._latest or not (path := self._path(job)).is_file():
            return self._latest.get(job, b"")
        with suppress(SafetensorError):
            deserialize(content := path.read_bytes())
            if checksum_matches(content):
                return content
        self._warn(f"checkpoints/{path.name} is cut short or damaged, so {job} starts again")
        self.drop(job)
        return b""

    def drop(self, job: Job) -> None:
        self._latest.pop(job, None)
        with self._optional():
            self._store.remove(self._path(job))

    def clear(self) -> None:
        """Remove the checkpoints of trials that were not chosen, and of killed commands."""
        with self._optional():
            for path in list(self._folder.glob("*")):
                self._store.remove(path)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """Go on if the store fails, as no result depends on a checkpoint. Say so once."""
        try:
            yield
        except ShiftlabError as error:
            if not self._has_warned:
                self._warn(f"Going on without updating a checkpoint: {error.__cause__ or error}")
            self._has_warned = True

    def _path(self, job: Job) -> Path:
        """Name the file by the settings too, as a longer search can change a final model's."""
        settings = json.dumps(as_before(job.settings), sort_keys=True)
        digest = hashlib.sha256(settings.encode()).hexdigest()
        return self._folder / f"{job.slug}-{digest[:8]}.safetensors"
