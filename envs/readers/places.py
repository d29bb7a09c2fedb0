"""The paths in the `data` section of `source: files`, and the files that they match."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from shiftlab.core.errors import DataError, MissingData
from shiftlab.core.validators import OneOrMore
from shiftlab.envs.readers.reading import Reading

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".ndjson", ".jsonl", ".json", ".npy")
MAX_FILES = 100_000

Paths = Annotated[tuple[str, ...], OneOrMore]


class Place(Reading):
    """The files of one domain, and their options. Unset options default to those in `data`."""

    path: Paths = ()
    """Files, folders or globs."""


def expand_domains(data: Mapping[str, Any]) -> dict[str, Any]:
    """Expand the short forms of `train` and `test` to mappings from a name to its options.

    >>> expand_domains({"train": ["in/a.csv"], "test": {"b": "c.csv"}})
    {'train': {'a': {'path': 'in/a.csv'}}, 'test': {'b': {'path': 'c.csv'}}}
    >>> expand_domains({"by": "site", "test": "campus"})["test"]
    {'campus': {'where': {'site': 'campus'}}}
    """
    by, parts = data.get("by"), {}

    def entry(given: Any) -> Any:
        if isinstance(given, Mapping):
            return given
        return {"where": {by: given}} if isinstance(by, str) else {"path": given}

    def name_of(given: Any, otherwise: str) -> str:
        if not isinstance(given, str | Path | int | float):
            return otherwise
        return str(given) if by else Path(str(given)).stem

    for part in (part for part in ("train", "test") if data.get(part) is not None):
        given = data[part]
        if not isinstance(given, Mapping):
            listed = given if isinstance(given, list | tuple) else [given]
            given = {name_of(each, part): each for each in listed}
            if len(given) < len(listed):
                raise DataError(
                    f"data.{part}: two domains have one name. Write {{NAME: FILE, ...}}"
                )
        parts[part] = {name: entry(each) for name, each in given.items()}
    return {**data, **parts}


def with_paths(data: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the `data` section of a sweep file with `change` applied to every path."""

    def changed(entry: Mapping[str, Any]) -> dict[str, Any]:
        if (path := entry.get("path")) is None:
            return dict(entry)
        several = isinstance(path, list | tuple)
        return {**entry, "path": list(map(change, path)) if several else change(path)}

    if str(data.get("source")).lower() != "files":
        return changed(data)
    data = expand_domains(data)
    parts = (part for part in ("train", "test") if data.get(part))
    return changed(data) | {p: {n: changed(each) for n, each in data[p].items()} for p in parts}


def paths_in(data: Mapping[str, Any]) -> list[str]:
    """Return every path in the `data` section of a sweep file."""
    found: list[str] = []
    with_paths(data, found.append)
    return found


def files_at(pattern: str) -> list[Path]:
    """Return a file, a folder's tables or a glob's matches. An existing path is never a glob."""
    path = Path(pattern)
    if path.is_file():
        return [path]
    root = next(folder for folder in (path, *path.parents, Path()) if folder.is_dir())
    rest = "*" if root == path else str(path.relative_to(root))
    found = [
        file
        for file in root.glob(rest)
        if file.is_file() and not file.name.startswith((".", "~$"))
        if root != path or (file.suffix.lower() in SUFFIXES and "readme" not in file.name.lower())
    ]
    if not found:
        raise MissingData(f"There is no {'table in' if root == path else 'file'} {path}")
    if len(found) > MAX_FILES:
        raise DataError(f"{path} stands for over {MAX_FILES:,} files. Join them into fewer")
    return sorted(found, key=lambda file: natural_key(os.fspath(file)))


def natural_key(text: str) -> str:
    """Return a sort key that puts P9 before P10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), text)
