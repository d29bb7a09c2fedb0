"""Open a file of any supported format, a DataFrame or an array as a `Table`."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.names import KINDS, normalize
from shiftlab.envs.readers.published import BALL_ID, read_sportvu
from shiftlab.envs.readers.table import Column, Table, TrajnetScene
from shiftlab.envs.readers.text import HEAD_LINES, InputFile, text_table

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

MAX_FILE_BYTES = 8 * 2**30
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


def open_table(source: Any, expected: Collection[str] = ()) -> Table:
    """Open a path, a DataFrame or an array. `expected` column names help to find the header."""
    if isinstance(source, np.ndarray):
        return _array_table(source, "The array")
    if hasattr(source, "iloc"):
        return _dataframe_table(source)
    if not isinstance(source, str | Path):
        raise DataError(f"Expected a path, a DataFrame or an array, not {type(source).__name__}")
    path = Path(source).expanduser()
    if not path.is_file():
        raise DataError(f"{path} is a folder" if path.is_dir() else f"There is no file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path} has over {MAX_FILE_BYTES:,} bytes. Cut it into smaller files")
    text, suffix = InputFile(str(path), path), path.suffix.lower()
    if suffix in SPREADSHEETS:
        raise DataError(f"{path} is a spreadsheet. Save it as CSV in UTF-8")
    if suffix in (".parquet", ".pq"):
        return parquet_table(str(path), path)
    if suffix == ".npy":
        try:
            return _array_table(np.load(path), str(path))
        except (ValueError, EOFError, MemoryError) as error:
            raise DataError(f"{path} is not an array of numbers: {error}") from None
    if suffix in (".ndjson", ".jsonl"):
        return _trajnet_table(text, expected)
    return _sportvu_table(path) if suffix == ".json" else text_table(text, expected)


def as_parquet(source: pd.DataFrame | NDArray[Any]) -> bytes:
    """Return a DataFrame or an array as the contents of an equivalent Parquet file."""
    from pyarrow import parquet

    table, sink = open_table(source), pa.BufferOutputStream()
    columns = table.fetch(list(range(len(table.names))))
    whole = pa.table(columns, names=table.names).combine_chunks()
    parquet.write_table(whole.replace_schema_metadata({"guessed": str(table.guessed)}), sink)
    return bytes(sink.getvalue())


def table_of(name: str, format: str, columns: Mapping[str, Column], **fields: Any) -> Table:
    values = list(columns.values())
    return Table(name, format, list(columns), lambda own: [values[i] for i in own], **fields)


def _dataframe_table(frame: pd.DataFrame) -> Table:
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)

    def column(index: int) -> Column:
        values = frame[frame.columns[index]] if frame.columns.is_unique else frame.iloc[:, index]
        try:
            return pa.array(values)
        except pa.ArrowException:  # values of several types
            return pa.array(values.astype(str).where(values.notna()), from_pandas=True)

    names = [str(name) for name in frame.columns]
    return Table("The DataFrame", "DataFrame", names, lambda own: list(map(column, own)))


def _array_table(array: NDArray[Any], name: str) -> Table:
    """Wrap an array of positions, or of rows. NaN marks a missing position."""
    if array.dtype.kind not in "fiu":
        raise DataError(f"{name} holds {array.dtype}, not real numbers")
    names = ["frame", "agent", "x", "y"]
    if array.ndim == 2 and array.shape[1] == len(names):
        columns = dict(zip(names, array.T, strict=True))
    elif array.ndim in (3, 4) and array.shape[-1] == 2:
        places = np.indices(array.shape[:-1]).reshape(array.ndim - 1, -1)
        columns = dict(zip(["frame", "agent", "scene"], places[::-1], strict=False))
        columns |= {"x": array[..., 0].ravel(), "y": array[..., 1].ravel()}
    else:
        raise DataError(
            f"{name} has the shape {array.shape}. Expected [agents, steps, 2], "
            "[scenes, agents, steps, 2], or rows of frame, agent, x and y"
        )
    return table_of(name, "array", {key: pa.array(v) for key, v in columns.items()}, guessed=True)


def parquet_table(name: str, content: Path | bytes) -> Table:
    from pyarrow import parquet

    def read(indices: list[int] | None) -> Any:
        try:
            with InputFile(name, content).binary() as file:
                stored = parquet.ParquetFile(file)
                if indices is None:
                    return stored.schema_arrow
                wanted = [schema.names[index] for index in indices]
                return stored.read(wanted).select(wanted).columns
        except (pa.ArrowException, OSError, KeyError) as error:
            raise DataError(f"{name} is not a whole Parquet file: {error}") from None

    schema = read(None)
    guessed = (schema.metadata or {}).get(b"guessed") == b"True"
    return Table(name, "Parquet", schema.names, read, guessed=guessed)


def _sportvu_table(path: Path) -> Table:
    time, agent, x, y = read_sportvu(path.read_bytes(), path)[1].T
    kind = np.where(agent == BALL_ID, "ball", "player")
    columns = {"time_ms": time, "agent": agent.astype(np.int64), "x": x, "y": y, "kind": kind}
    return table_of(str(path), "SportVU", {k: pa.array(v) for k, v in columns.items()}, unit="ft")


def _trajnet_table(text: InputFile, expected: Collection[str]) -> Table:
    from pyarrow import json as arrow_json

    extra = _track_fields(text, {*KINDS, *map(normalize, expected)} - {*"fpxy"})
    keys = {"frame": "f", "agent": "p", "x": "x", "y": "y"} | {key: key for key in extra}
    schema = pa.schema([("track", pa.struct(dict.fromkeys("fpxy", pa.float64()) | extra))])
    options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        with text.binary() as file:
            tracks = arrow_json.read_json(file, parse_options=options)["track"].drop_null()
        columns = dict(zip(keys, tracks.flatten(), strict=True))
        columns["agent"] = columns["agent"].cast(pa.int64())
    except pa.ArrowInvalid:  # quoted numbers, ids that are words, or an error to locate
        rows = [row for _, row in _entries(text, "track")]
        columns = {
            name: pa.array([str(row.get(key, "")) for row in rows], pa.string())
            for name, key in keys.items()
        }
    listed = [_trajnet_scene(text, number, row) for number, row in _entries(text, "scene")]

    def locate(row: int) -> str:
        return f"line {_entries(text, 'track')[row][0]}"

    return table_of(text.name, "TrajNet++", columns, locate=locate, unit="m", trajnet_scenes=listed)


def _track_fields(text: InputFile, wanted: Collection[str]) -> dict[str, Any]:
    """Return the Arrow types of the keys with a wanted name that the first tracks have."""
    with text.lines() as lines:
        head = "".join(islice((line for line in lines if '"track"' in line), HEAD_LINES))
    found = re.findall(r'"([^"]+)"\s*:\s*(["\d-])', head)
    types = {key: pa.string() if start == '"' else pa.float64() for key, start in found}
    own = ("frame", "agent")
    return {key: each for key, each in types.items() if normalize(key) in wanted and key not in own}


def _entries(text: InputFile, key: str) -> list[tuple[int, dict[str, Any]]]:
    """Return the JSON objects under `key`, with their line numbers."""
    found, quoted = [], f'"{key}"'
    with text.lines() as lines:
        for number, line in enumerate(lines, start=1):
            if quoted in line or (key == "track" and line.strip()):
                try:
                    if (entry := json.loads(line).get(key)) is not None:
                        found.append((number, dict(entry)))
                except ValueError, AttributeError, TypeError, RecursionError:
                    raise DataError(
                        f"{text.name}, line {number}: expected a track or a scene in JSON, "
                        f"found {line.strip()[:60]!r}"
                    ) from None
    return found


def _trajnet_scene(text: InputFile, number: int, row: dict[str, Any]) -> TrajnetScene:
    try:
        first, last, rate = int(row["s"]), int(row["e"]), float(row.get("fps") or 0)
        if max(abs(first), abs(last)) > 2**53 or not 0 <= rate < 1e12:
            raise ValueError
        name, primary = (v if type(v) is int else str(v) for v in (row["id"], row["p"]))
        return TrajnetScene(name, primary, first, last, rate or None, row.get("tag"))
    except KeyError, ValueError, TypeError, OverflowError:
        raise DataError(
            f"{text.name}, line {number}: a scene needs an id, p, and the frames s and e"
        ) from None
