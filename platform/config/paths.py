"""The files that a sweep file names: its data, and models of the user's own."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.readers.places import with_paths
from shiftlab.plugins.code import REFERENCE


def with_whole_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute from a folder, and give a model that is a file's class its name."""

    def whole(path: Any) -> Any:
        if not isinstance(path, str | os.PathLike):
            return path
        return os.path.abspath(folder / os.path.expanduser(path))

    values = dict(values)
    if isinstance(data := values.get("data"), Mapping):
        values["data"] = with_paths(data, whole)
    models = values.get("models")
    if isinstance(models, list | tuple) and all(isinstance(name, str) for name in models):
        models = dict.fromkeys(models)
    if isinstance(models, Mapping):
        values["models"] = named = _named(models)
        for name, entry in named.items():
            if isinstance(entry, Mapping) and isinstance(entry.get("model"), str):
                named[name] = {**entry, "model": whole(entry["model"])}
    return values


def model_name(text: str) -> str:
    """Return the name that a model has in tables.

    >>> model_name("nets/my_file.py:MyModel"), model_name("gcrl")
    ('mymodel', 'gcrl')
    """
    found = REFERENCE.fullmatch(text)
    return found["name"].lower() if found else text


def with_tables_held(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Turn each DataFrame and array into a file in memory, which the run folder will keep."""
    held = {}

    def hold(given: Any) -> Any:
        if not hasattr(given, "shape"):
            return given
        from shiftlab.envs.readers.formats import as_parquet

        content = as_parquet(given)
        held[name := f"data/{hashlib.sha256(content).hexdigest()[:16]}.parquet"] = content
        return name

    data = values.get("data")
    if isinstance(data, dict) and str(data.get("source")).lower() == "files":
        values = values | {"data": with_paths(data, hold)}
    return values, held


def _named(models: Mapping[Any, Any]) -> dict[Any, Any]:
    named = {}
    for key, entry in models.items():
        name = model_name(key) if isinstance(key, str) else key
        if name in named:
            raise ShiftlabError(
                f"models: two models would be named {name}. Write NAME: {{model: FILE.py:CLASS}}"
            )
        own = name != key and isinstance(entry, Mapping | None)
        named[name] = {"model": key, **(entry or {})} if own else entry
    return named
