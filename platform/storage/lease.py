"""The lock on a run in a bucket: an object that its holder keeps renewing."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from shiftlab.core.errors import ShiftlabError
from shiftlab.storage.s3 import Found, Prefix
from shiftlab.storage.store import this_process

NAME = ".lock"
SECONDS = 60.0
"""A lease that has not been renewed for so long belongs to nobody."""


class Lease:
    """`owner` names a local copy of the run, on which only one command at a time can work.

    So a lease with the same owner is that of a command that was killed, and is taken over at once.
    """

    def __init__(self, prefix: Prefix, owner: str) -> None:
        self._prefix, self._owner = prefix, owner.encode()
        self._renewed, self._renewing = 0.0, threading.Lock()

    def other_holder(self) -> str | None:
        return self._other(self._prefix.get(NAME))

    @contextmanager
    def held(self, busy: Callable[[str | None], Exception]) -> Iterator[None]:
        found = self._prefix.get(NAME)
        if self._other(found) or not self._sign(found):
            raise busy(self.other_holder())
        over = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(over,), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            over.set()
            keeper.join()
            with suppress(ShiftlabError):  # if the bucket is out of reach, the lease runs out
                self._renew()
                self._prefix.delete(NAME)

    def check(self) -> None:
        """Before a write: make sure that nobody has taken over while this process slept."""
        if time.time() - self._renewed > SECONDS / 2:
            self._renew()

    def _keep(self, over: threading.Event) -> None:
        while not over.wait(SECONDS / 4):
            with suppress(ShiftlabError):  # the next write will tell
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            found = self._prefix.get(NAME)
            if not (found and found.content.startswith(self._owner) and self._sign(found)):
                raise ShiftlabError(f"Another command has taken over {self._prefix.uri}")

    def _sign(self, found: Found | None) -> bool:
        now = time.time()  # which also gives each version a tag of its own
        if signed := self._prefix.swap(
            NAME, found, self._owner + f" {now} {this_process()}".encode()
        ):
            self._renewed = now
        return signed

    def _other(self, found: Found | None) -> str | None:
        if not found or found.age > SECONDS or found.content.startswith(self._owner):
            return None
        return found.content.decode(errors="replace").split(" ", 2)[-1]
