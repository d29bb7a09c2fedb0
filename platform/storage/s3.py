"""The objects under one prefix of an S3 bucket."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from shiftlab.core.errors import ShiftlabError

CONNECTIONS = 16


@dataclass(frozen=True)
class Found:
    content: bytes
    tag: str
    age: float
    """Seconds since it was written, by the server's clock."""


class Prefix:
    """Credentials and the endpoint come from where AWS's own tools look for them."""

    def __init__(self, uri: str) -> None:
        parts = re.fullmatch(r"(?i:s3)://([\w.-]+)/+([^?]*[^?/])/*", uri)
        if not parts:
            raise ShiftlabError(
                f"{uri}: write s3://BUCKET/PREFIX. For another server, set AWS_ENDPOINT_URL"
            )
        self._bucket, self._start = parts[1], f"{parts[2]}/"
        self.uri = f"s3://{parts[1]}/{parts[2]}"
        config = Config(
            connect_timeout=5, max_pool_connections=CONNECTIONS, retries={"mode": "standard"}
        )
        with self._explained():
            self._client = boto3.Session().client("s3", config=config)
        self.endpoint: str = self._client.meta.endpoint_url

    def top(self) -> set[str]:
        """Return the names of the objects and the folders at the top level."""
        keys = []
        for page in self._pages(Delimiter="/"):
            keys += [entry["Key"] for entry in page.get("Contents", ())]
            keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", ())]
        return {key.removeprefix(self._start).rstrip("/") for key in keys} - {""}

    def tags(self) -> dict[str, str]:
        """Return the entity tag of every object, by name."""
        entries = (entry for page in self._pages() for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(self._start): entry["ETag"] for entry in entries}

    def get(self, name: str) -> Found | None:
        with self._explained("NoSuchKey"):
            answer = self._client.get_object(Bucket=self._bucket, Key=self._start + name)
            now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
            age = (now - answer["LastModified"]).total_seconds()
            return Found(answer["Body"].read(), answer["ETag"], age)
        return None

    def put(self, name: str, content: bytes) -> None:
        with self._explained():
            self._client.put_object(Bucket=self._bucket, Key=self._start + name, Body=content)

    def swap(self, name: str, old: Found | None, content: bytes) -> bool:
        """Write an object only if it is still as it was found, and tell whether it was."""
        condition = {"IfMatch": old.tag} if old else {"IfNoneMatch": "*"}
        with self._explained("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
            self._client.put_object(
                Bucket=self._bucket, Key=self._start + name, Body=content, **condition
            )
            return True
        return False

    def delete(self, name: str) -> None:
        with self._explained():
            self._client.delete_object(Bucket=self._bucket, Key=self._start + name)

    def _pages(self, **options: str) -> list[dict[str, Any]]:
        with self._explained():
            paginator = self._client.get_paginator("list_objects_v2")
            return list(paginator.paginate(Bucket=self._bucket, Prefix=self._start, **options))

    @contextmanager
    def _explained(self, *expected: str) -> Iterator[None]:
        """Swallow errors with these codes, and put the others in one line."""
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            if (
                not isinstance(error, ClientError)
                or error.response["Error"]["Code"] not in expected
            ):
                raise ShiftlabError(f"{self.uri}: {error}") from error
