"""The latest checkpoint of each job that has not ended."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, deserialize

from shiftlab.core.checksums import is_whole
from shiftlab.execution.jobs import Job
from shiftlab.storage.store import Store

WRITING_SHARE = 0.2
"""Writing takes at most this share of the driver's time. Jobs wait for the driver."""
BURST = 1.0
"""Seconds of writing that may come at once."""


class Checkpoints:
    """They are held in memory, for a lost worker, and written to the run, for a lost driver."""

    def __init__(self, store: Store, tell: Callable[[str], None]) -> None:
        self._store, self._folder, self._tell = store, store.path / "checkpoints", tell
        self._latest: dict[Job, bytes] = {}
        self._paid_off = 0.0
        """When the time spent on writing will be back within its share."""

    def keep(self, job: Job, content: bytes) -> None:
        self._latest[job] = content
        if self._paid_off - (now := time.monotonic()) < BURST / WRITING_SHARE:
            self._store.write(self._path(job), content)
            self._paid_off = max(self._paid_off, now) + (time.monotonic() - now) / WRITING_SHARE

    def latest(self, job: Job) -> bytes:
        """Return the job's checkpoint, or nothing if it has to start from its beginning."""
        if job in self._latest or not (path := self._path(job)).is_file():
            return self._latest.get(job, b"")
        with suppress(SafetensorError):
            deserialize(content := path.read_bytes())
            if is_whole(content):
                return content
        self._tell(f"checkpoints/{path.name} is cut short or damaged, so {job} starts again")
        self.drop(job)
        return b""

    def drop(self, job: Job) -> None:
        self._latest.pop(job, None)
        self._store.remove(self._path(job))

    def clear(self) -> None:
        """Remove what killed commands have left behind."""
        for path in list(self._folder.glob("*")):
            self._store.remove(path)

    def _path(self, job: Job) -> Path:
        """A final model gets other settings if the search goes on, so they are part of the name."""
        digest = hashlib.sha256(json.dumps(job.settings, sort_keys=True).encode()).hexdigest()
        return self._folder / f"{job.slug}-{digest[:8]}.safetensors"
