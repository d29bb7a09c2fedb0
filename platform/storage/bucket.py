"""Runs in an S3 bucket, with a local copy from which they are read."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from shiftlab.core.files import as_bytes, cache_folder, write
from shiftlab.storage.lease import Lease
from shiftlab.storage.s3 import MAX_CONNECTIONS, S3Prefix
from shiftlab.storage.store import MANIFEST, Store

_RUN_FILES = {MANIFEST, "settings.yaml"}


class BucketStore(Store):
    """Reads from a copy in the user's cache. Writes go to the bucket first, then to the copy.

    An ETag cannot be computed from a file, as it is no MD5 in an encrypted bucket. So each file of
    the copy has a stamp, a hash of its content and of the ETag that the server gave that content.
    """

    def __init__(self, uri: str) -> None:
        self._prefix = S3Prefix(uri)
        super().__init__(
            cache_folder("runs") / _hash(f"{self._prefix.endpoint} {self._prefix.uri}")
        )
        self.location = self._prefix.uri
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._fetch_lock = FileLock(self.path / ".fetching")
        with self._fetch_lock:
            if not (identity := self.path / ".copy").exists():
                write(identity, secrets.token_hex(16))
            self._lease = Lease(self._prefix, identity.read_text())
            if not super().holder():  # a local lock holder keeps the copy current itself
                self._prefix.retry(self._fetch)

    def names(self) -> set[str]:
        names = self._prefix.retry(self._prefix.top_level_names)
        return {name for name in names if not name.startswith(".")}

    def write(self, path: Path, content: str | bytes) -> None:
        data = as_bytes(content)
        etag = self._under_lease(lambda: self._prefix.put(self._name(path), data))
        self._write_copy(path, data, etag)

    def remove(self, path: Path) -> None:
        if path.exists():
            self._under_lease(lambda: self._prefix.delete(self._name(path)))
            self._remove_copy(path)

    def holder(self) -> str | None:
        return super().holder() or self._prefix.retry(self._lease.other_holder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked(), self._lease.held(self._busy_error):
            with self._fetch_lock:
                self._prefix.retry(self._fetch)
            yield

    def _under_lease[T](self, change: Callable[[], T]) -> T:
        """Change the bucket. No attempt is made after another command has taken over."""

        def attempt() -> T:
            self._lease.check()
            return change()

        return self._prefix.retry(attempt)

    def _fetch(self) -> None:
        """Make the local copy equal to the bucket. A prefix without a run is not downloaded."""
        etags = self._prefix.etags() if self._prefix.top_level_names() & _RUN_FILES else {}
        wanted = {self.path / name: etag for name, etag in etags.items() if _is_safe(name)}
        for path in list(self.path.rglob("*")):
            if path.is_file() and path not in wanted and _is_safe(self._name(path)):
                self._remove_copy(path)

        def download(path: Path) -> None:
            with suppress(OSError):
                if (
                    self._stamp(path).read_bytes()
                    == _hash(wanted[path], path.read_bytes()).encode()
                ):
                    return
            if found := self._prefix.get(self._name(path)):
                self._write_copy(path, found.content, found.etag)

        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            list(pool.map(download, wanted))

    def _write_copy(self, path: Path, content: bytes, etag: str) -> None:
        super().write(path, content)
        super().write(self._stamp(path), _hash(etag, content))

    def _remove_copy(self, path: Path) -> None:
        super().remove(path)
        self._stamp(path).unlink(missing_ok=True)

    def _stamp(self, path: Path) -> Path:
        return self.path / ".stamps" / _hash(self._name(path))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def _hash(text: str, content: bytes = b"") -> str:
    return hashlib.sha256(text.encode() + content).hexdigest()[:16]


def _is_safe(name: str) -> bool:
    """Return whether a key is a relative path with no hidden part and no `..`."""
    return all(part and part[0] != "." and not {"\\", ":"} & set(part) for part in name.split("/"))
