"""The settings of `source: files`: which files make up each domain, and how to read them."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from shiftlab.core.errors import DataError, MissingData
from shiftlab.core.validators import AnyCase, OneOrMore
from shiftlab.envs.readers.names import normalize_kind
from shiftlab.envs.units import Unit

Role = Literal["frame", "time", "agent", "x", "y", "scene", "kind", "width", "height"]
ColumnRef = Annotated[int, Field(ge=1)] | str
"""A column's number from 1, or its name."""
Values = Annotated[tuple[str | bool, ...], OneOrMore, Field(min_length=1)]
Filter = Values | dict[Literal["not"], Values]
Box = Annotated[
    Literal["corner", "centre"],
    BeforeValidator(lambda value: "centre" if value == "center" else value),
    AnyCase,
]
Paths = Annotated[tuple[str, ...], OneOrMore]
MAX_KIND_LENGTH = 60
Kind = Annotated[str, Field(max_length=MAX_KIND_LENGTH), AfterValidator(normalize_kind)]
KindOrUnknown = Annotated[Kind, BeforeValidator(lambda value: "" if value is None else value)]
HOW_TO_SET = "in the sweep file, or on the command line as in"
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".ndjson", ".jsonl", ".json", ".npy")
MAX_FILES = 100_000


class ReadOptions(BaseModel):
    """Options that override or complete what is detected from a table."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    columns: dict[Annotated[Role, AnyCase], ColumnRef | tuple[ColumnRef, ...] | None] = {}
    """The column of each role, or null for none. `agent` and `scene` may have several."""
    where: dict[str, Filter] = {}
    """Read only the rows with one of these values in each column. `not` inverts a filter."""
    rate: float | None = Field(None, gt=0, le=1e12)
    """Frame numbers, or units of the time column, per second."""
    unit: Unit | None = None
    """The unit of the positions."""
    scale: float | None = Field(None, gt=0, le=1e12)
    """A factor that converts the positions to the unit of the run, such as metres per pixel."""
    box: Box | None = None
    """Whether x and y are the corner or the centre of a bounding box."""
    dayfirst: bool | None = None
    """Whether 01/02/2020 is in February."""
    untracked: Annotated[tuple[str, ...], OneOrMore] | None = None
    """Ids that mark untracked detections. By default -1, unless its rows form a track."""
    join: bool | None = None
    """Whether several files are parts of one recording."""
    kind: Kind | None = None
    """The kind of all agents of a table that has no column of kinds."""
    kinds: dict[Kind, KindOrUnknown] = {}
    """New names for kinds, such as `{van: car}`. Null makes a kind unknown."""

    @field_validator("columns")
    @classmethod
    def _check_single_columns(cls, columns: dict[Role, Any]) -> dict[Role, Any]:
        for role, names in columns.items():
            if isinstance(names, tuple) and role not in ("agent", "scene"):
                raise ValueError(f"{role} is one column. Only agent and scene may have several")
        return columns

    def with_defaults(self, defaults: Self) -> Self:
        """Fill in the unset options from `defaults`, except for the rate, unit and scale."""
        single = "box", "dayfirst", "untracked", "join", "kind"
        merged = {key: getattr(defaults, key) for key in single if getattr(self, key) is None}
        for key in ("columns", "where", "kinds"):
            merged[key] = getattr(defaults, key) | getattr(self, key)
        return self.model_copy(update=merged)

    def names(self) -> list[str]:
        """Return the names of the columns that are assigned a role."""
        return [str(name) for names in self.columns.values() for name in as_tuple(names)]


def as_tuple(names: ColumnRef | tuple[ColumnRef, ...] | None) -> tuple[ColumnRef, ...]:
    return names if isinstance(names, tuple) else () if names is None else (names,)


class DomainFiles(ReadOptions):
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
