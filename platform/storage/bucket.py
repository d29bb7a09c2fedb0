"""Runs in an S3 bucket: access to the objects, a lock, and a store with a local copy."""

import hashlib
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import as_bytes, cache_folder, write
from shiftlab.storage.store import MANIFEST, Store, process_label

MAX_CONNECTIONS = 16
_RUN_FILES = {MANIFEST, "settings.yaml"}
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
LOCK = ".lock"
LEASE_SECONDS = 60.0
"""A lease expires if it is not renewed for this long."""


@dataclass(frozen=True)
class S3Object:
    content: bytes
    etag: str
    age: float
    """Seconds since it was written, by the server's clock."""


class S3Prefix:
    """The objects under one prefix. Credentials and the endpoint come from boto3's defaults."""

    def __init__(self, uri: str) -> None:
        parts = re.fullmatch(r"(?i:s3)://([\w.-]+)/+([^?]*[^?/])/*", uri)
        if not parts:
            raise ShiftlabError(
                f"{uri}: write s3://BUCKET/PREFIX. For another server, set AWS_ENDPOINT_URL"
            )
        self._bucket, self._key_prefix = parts[1], f"{parts[2]}/"
        self.uri = f"s3://{parts[1]}/{parts[2]}"
        config = Config(
            connect_timeout=5, max_pool_connections=MAX_CONNECTIONS, retries={"mode": "standard"}
        )
        with self._translate_errors():
            self._client = boto3.Session().client("s3", config=config)
        self.endpoint: str = self._client.meta.endpoint_url

    def top_level_names(self) -> set[str]:
        """Return the names of the objects and the folders at the top level."""
        keys = []
        for page in self._pages(Delimiter="/"):
            keys += [entry["Key"] for entry in page.get("Contents", ())]
            keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", ())]
        return {key.removeprefix(self._key_prefix).rstrip("/") for key in keys} - {""}

    def etags(self) -> dict[str, str]:
        """Return the ETag of every object, by name."""
        entries = (entry for page in self._pages() for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(self._key_prefix): entry["ETag"] for entry in entries}

    def get(self, name: str) -> S3Object | None:
        with self._translate_errors("NoSuchKey"):
            response = self._client.get_object(Bucket=self._bucket, Key=self._key_prefix + name)
            now = parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"])
            age = (now - response["LastModified"]).total_seconds()
            return S3Object(response["Body"].read(), response["ETag"], age)
        return None

    def put(self, name: str, content: bytes, **condition: str) -> bool:
        """Write an object. Return False if a condition, such as `IfMatch`, does not hold."""
        with self._translate_errors(*_CONFLICTS if condition else ()):
            key = self._key_prefix + name
            self._client.put_object(Bucket=self._bucket, Key=key, Body=content, **condition)
            return True
        return False

    def delete(self, name: str) -> None:
        with self._translate_errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._key_prefix + name)

    def _pages(self, **options: str) -> list[dict[str, Any]]:
        with self._translate_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            return list(paginator.paginate(Bucket=self._bucket, Prefix=self._key_prefix, **options))

    @contextmanager
    def _translate_errors(self, *expected: str) -> Iterator[None]:
        """Suppress errors with the `expected` codes, and raise others as `ShiftlabError`."""
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
            if code not in expected:
                raise ShiftlabError(f"{self.uri}: {error}") from error


class Lease:
    """A lock object in the bucket, which expires unless its holder keeps renewing it.

    `owner` identifies a local copy of the run, which has a file lock of its own. So an existing
    lease with the same owner was left by a killed command, and is taken over immediately.
    """

    def __init__(self, prefix: S3Prefix, owner: str) -> None:
        self._prefix, self._owner = prefix, owner.encode()
        self._renewed_at, self._renew_lock = 0.0, threading.Lock()

    def other_holder(self) -> str | None:
        return self._other_holder_of(self._prefix.get(LOCK))

    @contextmanager
    def held(self, busy_error: Callable[[str | None], Exception]) -> Iterator[None]:
        found = self._prefix.get(LOCK)
        if self._other_holder_of(found) or not self._claim(found):
            raise busy_error(self.other_holder())
        stop = threading.Event()
        renewer = threading.Thread(target=self._renew_periodically, args=(stop,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            stop.set()
            renewer.join()
            with suppress(ShiftlabError):  # if the bucket is unreachable, the lease expires
                self._renew()
                self._prefix.delete(LOCK)

    def check(self) -> None:
        """Raise if another command took the lease while this process was suspended."""
        if time.time() - self._renewed_at > LEASE_SECONDS / 2:
            self._renew()

    def _renew_periodically(self, stop: threading.Event) -> None:
        while not stop.wait(LEASE_SECONDS / 4):
            with suppress(ShiftlabError):  # the next write raises it again
                self._renew()

    def _renew(self) -> None:
        with self._renew_lock:
            found = self._prefix.get(LOCK)
            if not (found and found.content.startswith(self._owner) and self._claim(found)):
                raise ShiftlabError(f"Another command has taken over {self._prefix.uri}")

    def _claim(self, found: S3Object | None) -> bool:
        """Write the lease, unless it has changed since it was `found`."""
        condition = {"IfMatch": found.etag} if found else {"IfNoneMatch": "*"}
        now = time.time()  # also gives each version its own ETag
        content = self._owner + f" {now} {process_label()}".encode()
        if claimed := self._prefix.put(LOCK, content, **condition):
            self._renewed_at = now
        return claimed

    def _other_holder_of(self, found: S3Object | None) -> str | None:
        if not found or found.age > LEASE_SECONDS or found.content.startswith(self._owner):
            return None
        return found.content.decode(errors="replace").split(" ", 2)[-1]


class BucketStore(Store):
    """Reads from a copy in the user's cache. Writes go to the bucket first, then to the copy."""

    def __init__(self, uri: str) -> None:
        self._prefix = S3Prefix(uri)
        digest = hashlib.sha256(f"{self._prefix.endpoint} {self._prefix.uri}".encode()).hexdigest()
        super().__init__(cache_folder("runs") / digest[:16])
        self.location = self._prefix.uri
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._fetch_lock = FileLock(self.path / ".fetching")
        with self._fetch_lock:
            if not (identity := self.path / ".copy").exists():
                write(identity, secrets.token_hex(16))
            self._lease = Lease(self._prefix, identity.read_text())
            if not super().holder():  # a local lock holder keeps the copy current itself
                self._fetch()

    def names(self) -> set[str]:
        return {name for name in self._prefix.top_level_names() if not name.startswith(".")}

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
        with super().locked(), self._lease.held(self._busy_error):
            with self._fetch_lock:
                self._fetch()
            yield

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _fetch(self) -> None:
        """Make the local copy equal to the bucket. A prefix without a run is not downloaded."""
        etags = self._prefix.etags() if self.names() & _RUN_FILES else {}
        wanted = {self.path / name: etag for name, etag in etags.items() if _is_safe(name)}
        for path in list(self.path.rglob("*")):
            if path.is_file() and path not in wanted and _is_safe(self._name(path)):
                super().remove(path)

        def download(path: Path) -> None:
            # An object's ETag is its MD5, unless it is encrypted with a user's key.
            if path.is_file() and hashlib.md5(path.read_bytes()).hexdigest() in wanted[path]:
                return
            if found := self._prefix.get(self._name(path)):
                Store.write(self, path, found.content)

        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            list(pool.map(download, wanted))


def _is_safe(name: str) -> bool:
    """Return whether a key is a relative path with no hidden part and no `..`."""
    return all(part and part[0] != "." and not {"\\", ":"} & set(part) for part in name.split("/"))
