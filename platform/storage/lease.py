"""The lock of a run in a bucket."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from shiftlab.core.errors import ShiftlabError
from shiftlab.storage.s3 import S3Object, S3Prefix
from shiftlab.storage.store import process_label

LOCK = ".lock"
RENEWAL_SECONDS = 10.0
LEASE_SECONDS = 120.0
"""A lease expires if it is not renewed for this long. That outlasts a minute's outage, a request
that times out at its end, and the wait for a renewal on both sides."""


class Lease:
    """A lock object in the bucket, which expires unless its holder keeps renewing it.

    `owner` identifies a local copy of the run, which has a file lock of its own. So an existing
    lease with the same owner was left by a killed command, or by a write whose reply was lost, and
    is taken over immediately.
    """

    def __init__(self, prefix: S3Prefix, owner: str) -> None:
        self._prefix, self._owner = prefix, owner.encode()
        self._renewed_at, self._renew_lock = 0.0, threading.Lock()

    def other_holder(self) -> str | None:
        return self._other_holder_of(self._prefix.get(LOCK))

    @contextmanager
    def held(self, busy_error: Callable[[str | None], Exception]) -> Iterator[None]:
        self._prefix.retry(lambda: self._acquire(busy_error))
        stop = threading.Event()
        renewer = threading.Thread(target=self._renew_periodically, args=(stop,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            stop.set()
            renewer.join()
            with suppress(ShiftlabError):  # if the bucket is unreachable, the lease expires
                self._prefix.retry(self._release)

    def check(self) -> None:
        """Make sure that the lease will outlast one request. Call this before each write attempt.

        Another command may have taken it during an outage, or while this process was suspended.
        """
        if time.time() - self._renewed_at > LEASE_SECONDS / 2:
            self._renew()

    def _acquire(self, busy_error: Callable[[str | None], Exception]) -> None:
        if holder := self._other_holder_of(found := self._prefix.get(LOCK)):
            raise busy_error(holder)
        self._claim(found)

    def _release(self) -> None:
        if self._is_own(self._prefix.get(LOCK)):
            self.check()
            self._prefix.delete(LOCK)

    def _renew_periodically(self, stop: threading.Event) -> None:
        while not stop.wait(RENEWAL_SECONDS):
            with suppress(ShiftlabError):  # if it lasts, `check` raises it again
                self._renew()

    def _renew(self) -> None:
        with self._renew_lock:
            if not self._is_own(found := self._prefix.get(LOCK)):
                raise ShiftlabError(f"Another command has taken over {self._prefix.uri}")
            self._claim(found)

    def _claim(self, found: S3Object | None) -> None:
        """Write the lease, unless it has changed since it was `found`."""
        now = time.time()  # also gives each version its own ETag
        self._prefix.replace(LOCK, self._owner + f" {now} {process_label()}".encode(), found)
        self._renewed_at = now

    def _is_own(self, found: S3Object | None) -> bool:
        return found is not None and found.content.startswith(self._owner)

    def _other_holder_of(self, found: S3Object | None) -> str | None:
        if not found or found.age > LEASE_SECONDS or self._is_own(found):
            return None
        return found.content.decode(errors="replace").split(" ", 2)[-1]
