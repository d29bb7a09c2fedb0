"""The objects under a prefix of an S3 bucket, and retries that outlast an outage of its server."""

import base64
import hashlib
import math
import random
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.logging import log

MAX_CONNECTIONS = 16
CONNECT_TIMEOUT, READ_TIMEOUT = 5, 20
RETRY_SECONDS = 90.0
"""An outage that lasts longer is an error."""
FIRST_DELAY, MAX_DELAY = 0.1, 5.0
QUIET_RETRIES = 5
"""The user is told of an outage after this many retries."""
_TRANSIENT_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown")
_CONNECTION_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


class TransientError(ShiftlabError):
    """A request has failed, and may succeed later. If it was a write, it may have taken effect."""


@dataclass(frozen=True)
class S3Object:
    content: bytes
    etag: str
    """Without quotes. It is no MD5 if the bucket is encrypted with a KMS key."""
    age: float
    """Seconds since it was written, by the server's clock."""


@dataclass
class _Server:
    has_answered: bool = False
    """Until it has, a failed connection more likely means a wrong address than an outage."""
    retry_until: float = -math.inf

    def deadline(self) -> float:
        """Return when to give up. Calls share it, so that cleaning up does not wait once more."""
        if (now := time.monotonic()) > self.retry_until + RETRY_SECONDS:
            self.retry_until = now + RETRY_SECONDS
        return self.retry_until


_SERVERS: defaultdict[str, _Server] = defaultdict(_Server)


class S3Prefix:
    """The objects under one prefix. Credentials and the endpoint come from boto3's defaults.

    botocore retries a read for a moment. It sends a write only once, since the writer must check
    its lease before each attempt. For longer faults, callers pass a whole operation to `retry`.
    """

    def __init__(self, uri: str) -> None:
        parts = re.fullmatch(r"(?i:s3)://([\w.-]+)/+([^?]*[^?/])/*", uri)
        if not parts:
            raise ShiftlabError(
                f"{uri}: write s3://BUCKET/PREFIX. For another server, set AWS_ENDPOINT_URL"
            )
        self._bucket, self._key_prefix = parts[1], f"{parts[2]}/"
        self.uri = f"s3://{parts[1]}/{parts[2]}"
        try:
            session = boto3.Session()
            self._reader = session.client("s3", config=_config(attempts=3))
            self._writer = session.client("s3", config=_config(attempts=1))
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise ShiftlabError(f"{self.uri}: {error}") from error
        self.endpoint: str = self._reader.meta.endpoint_url
        self._server = _SERVERS[self.endpoint]

    def retry[T](self, operation: Callable[[], T]) -> T:
        """Repeat an operation while it raises `TransientError`, for up to `RETRY_SECONDS`."""
        deadline, retries = math.inf, 0
        try:
            while True:
                try:
                    return operation()
                except TransientError as error:
                    deadline = min(deadline, self._server.deadline())
                    if (left := deadline - time.monotonic()) <= 0:
                        raise ShiftlabError(
                            f"{error}. The files stored so far are intact. "
                            "When the server works again, run the same command to resume"
                        ) from error
                    if retries == QUIET_RETRIES:
                        log.warning(f"{error}. Trying again for up to {left:.0f} s")
                time.sleep(random.uniform(0.5, 1) * min(FIRST_DELAY * 2**retries, MAX_DELAY))
                retries += 1
        except KeyboardInterrupt:
            if deadline < math.inf:  # the user will not wait for this outage to end
                self._server.retry_until = time.monotonic()
            raise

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
        return {entry["Key"].removeprefix(self._key_prefix): _etag(entry) for entry in entries}

    def get(self, name: str) -> S3Object | None:
        with self._translate_errors("NoSuchKey"):
            response = self._reader.get_object(Bucket=self._bucket, Key=self._key_prefix + name)
            now = parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"])
            age = (now - response["LastModified"]).total_seconds()
            return S3Object(response["Body"].read(), _etag(response), age)
        return None

    def put(self, name: str, content: bytes) -> str:
        """Write an object, and return its ETag."""
        with self._translate_errors():
            return _etag(self._put(name, content))

    def replace(self, name: str, content: bytes, found: S3Object | None) -> None:
        """Write an object only if it is still as it was `found`. Else raise `TransientError`."""
        conditions = [{"IfNoneMatch": "*"}]
        if found:  # HTTP asks for quotes, but Ceph and DigitalOcean match only the bare tag
            conditions = [{"IfMatch": f'"{found.etag}"'}, {"IfMatch": found.etag}]
        for condition in conditions:
            with self._translate_errors("PreconditionFailed", "NoSuchKey"):
                self._put(name, content, **condition)
                return
        if found and (current := self.get(name)) and current.etag == found.etag:
            raise ShiftlabError(
                f"{self.uri}: the server at {self.endpoint} does not support conditional writes "
                "(If-Match), which the lock of a run needs"
            )
        raise TransientError(f"{self.uri}: {name} has changed since it was read")

    def delete(self, name: str) -> None:
        with self._translate_errors("NoSuchKey"):
            self._writer.delete_object(Bucket=self._bucket, Key=self._key_prefix + name)

    def _put(self, name: str, content: bytes, **condition: str) -> Any:
        md5 = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        key = self._key_prefix + name
        return self._writer.put_object(
            Bucket=self._bucket, Key=key, Body=content, ContentMD5=md5, **condition
        )

    def _pages(self, **options: str) -> list[dict[str, Any]]:
        with self._translate_errors():
            paginator = self._reader.get_paginator("list_objects_v2")
            return list(paginator.paginate(Bucket=self._bucket, Prefix=self._key_prefix, **options))

    @contextmanager
    def _translate_errors(self, *expected: str) -> Iterator[None]:
        """Suppress errors with the `expected` codes, and raise others as `ShiftlabError`."""
        try:
            yield
        except exceptions.ClientError as error:
            self._server.has_answered = True
            code = error.response["Error"].get("Code")
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
                raise TransientError(f"{self.uri}: {error}") from error
            if code not in expected:
                raise ShiftlabError(f"{self.uri}: {error}") from error
        except (exceptions.BotoCoreError, ValueError) as error:
            transient = isinstance(error, _CONNECTION_ERRORS) and self._server.has_answered
            raise (TransientError if transient else ShiftlabError)(
                f"{self.uri}: {error}"
            ) from error
        self._server.has_answered, self._server.retry_until = True, -math.inf


def _config(attempts: int) -> Config:
    """Many servers refuse boto3's default checksums, so uploads carry a Content-MD5 instead."""
    return Config(
        connect_timeout=CONNECT_TIMEOUT,
        read_timeout=READ_TIMEOUT,
        max_pool_connections=MAX_CONNECTIONS,
        retries={"mode": "standard", "total_max_attempts": attempts},
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )


def _etag(entry: dict[str, Any]) -> str:
    return str(entry["ETag"]).strip('"')
