"""The paths in a sweep file: those of its data, of users' models and of earlier runs."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.readers.options import with_paths
from shiftlab.plugins.code import REFERENCE


def with_absolute_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute against `folder`, and name each `FILE.py:CLASS` model by its class."""

    def absolute(path: Any) -> Any:
        if not isinstance(path, str | os.PathLike):
            return path
        return os.path.abspath(folder / os.path.expanduser(path))

    values = dict(values)
    if isinstance(data := values.get("data"), Mapping):
        values["data"] = with_paths(data, absolute)
    if isinstance(search := values.get("search"), Mapping) and "start_from" in search:
        runs = search["start_from"]
        runs = runs if isinstance(runs, list | tuple) else [runs]
        located = [run if "://" in str(run) else absolute(run) for run in runs]
        values["search"] = {**search, "start_from": located}
    models = values.get("models")
    if isinstance(models, list | tuple) and all(isinstance(name, str) for name in models):
        models = dict.fromkeys(models)
    if isinstance(models, Mapping):
        values["models"] = named = _by_name(models)
        for name, entry in named.items():
            if isinstance(entry, Mapping) and isinstance(entry.get("model"), str):
                named[name] = {**entry, "model": absolute(entry["model"])}
    return values


def model_name(text: str) -> str:
    """Return the name that a model has in tables.

    >>> model_name("nets/my_file.py:MyModel"), model_name("gcrl")
    ('mymodel', 'gcrl')
    """
    found = REFERENCE.fullmatch(text)
    return found["name"].lower() if found else text


def extract_tables(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Replace DataFrames and arrays by paths, and return the Parquet files for those paths."""
    files = {}

    def to_path(given: Any) -> Any:
        if not hasattr(given, "shape"):
            return given
        from shiftlab.envs.readers.formats import as_parquet

        content = as_parquet(given)
        files[name := f"data/{hashlib.sha256(content).hexdigest()[:16]}.parquet"] = content
        return name

    data = values.get("data")
    if isinstance(data, dict) and str(data.get("source")).lower() == "files":
        values = values | {"data": with_paths(data, to_path)}
    return values, files


def _by_name(models: Mapping[Any, Any]) -> dict[Any, Any]:
    named = {}
    for key, entry in models.items():
        name = model_name(key) if isinstance(key, str) else key
        if name in named:
            raise ShiftlabError(
                f"models: two models would be named {name}. Write NAME: {{model: FILE.py:CLASS}}"
            )
        custom = name != key and isinstance(entry, Mapping | None)
        named[name] = {"model": key, **(entry or {})} if custom else entry
    return named
