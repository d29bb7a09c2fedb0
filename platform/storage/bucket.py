"""A run in an S3 bucket. It is read from a copy in the user's cache, and written to both."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from shiftlab.core.files import as_bytes, cache_folder, write
from shiftlab.storage.lease import Lease
from shiftlab.storage.s3 import CONNECTIONS, Prefix
from shiftlab.storage.store import MANIFEST, Store

_MARKS_OF_A_RUN = {MANIFEST, "settings.yaml"}


class BucketStore(Store):
    """The bucket is the truth: a file counts as written once it is there."""

    def __init__(self, uri: str) -> None:
        self._prefix = Prefix(uri)
        digest = hashlib.sha256(f"{self._prefix.endpoint} {self._prefix.uri}".encode()).hexdigest()
        super().__init__(cache_folder("runs") / digest[:16])
        self.location = self._prefix.uri
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._fetching = FileLock(self.path / ".fetching")
        with self._fetching:
            if not (identity := self.path / ".copy").exists():
                write(identity, secrets.token_hex(16))
            self._lease = Lease(self._prefix, identity.read_text())
            if not super().holder():  # whose copy this is, and who keeps it current
                self._fetch()

    @property
    def short_location(self) -> str:
        return self.location

    def names(self) -> set[str]:
        return {name for name in self._prefix.top() if not name.startswith(".")}

    def write(self, path: Path, content: str | bytes) -> None:
        self._lease.check()
        self._prefix.put(self._name(path), as_bytes(content))
        super().write(path, content)

    def remove(self, path: Path) -> None:
        if path.exists():
            self._lease.check()
            self._prefix.delete(self._name(path))
            super().remove(path)

    def holder(self) -> str | None:
        return super().holder() or self._lease.other_holder()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked(), self._lease.held(self.busy):
            with self._fetching:
                self._fetch()
            yield

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _fetch(self) -> None:
        """Make the copy equal to the bucket. What is no run is left where it is."""
        tags = self._prefix.tags() if self.names() & _MARKS_OF_A_RUN else {}
        wanted = {self.path / name: tag for name, tag in tags.items() if _is_plain(name)}
        for path in list(self.path.rglob("*")):
            if path.is_file() and path not in wanted and _is_plain(self._name(path)):
                super().remove(path)

        def download(path: Path) -> None:
            # An object's tag is its MD5, unless it is encrypted with a user's key.
            if path.is_file() and hashlib.md5(path.read_bytes()).hexdigest() in wanted[path]:
                return
            if found := self._prefix.get(self._name(path)):
                Store.write(self, path, found.content)

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(download, wanted))


def _is_plain(name: str) -> bool:
    """Tell whether a key names a file below the run that is not hidden. `..` is not one."""
    return all(part and part[0] != "." and not {"\\", ":"} & set(part) for part in name.split("/"))
