"""Benchmark cases that make scenes: the simulators, and the reader of each format."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from shiftlab.benchmark.measure import Case, Cost, Setup, timed
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.charged import Charged
from shiftlab.envs.sources.crowds import Crowds
from shiftlab.envs.sources.files import Files
from shiftlab.envs.sources.orca import Orca

STEPS, CONCURRENT_AGENTS = 100, 10
"""The length of each track in a generated table, and the number of agents in each frame."""


def simulate(setup: Setup) -> Iterator[Case]:
    """Time each simulator with its default settings, at sizes that are not cached."""

    def case(name: str, size: int, make: Callable[[int], object]) -> Case:
        return Case(name, size, "scenes", lambda count: timed(partial(make, count)))

    yield case("crowds", 200, lambda count: Crowds().simulate("market", "train", count))
    yield case("orca", 200, lambda count: Orca(scenes=count).simulate("train", {}))
    yield case("charged", 32, lambda count: Charged(scenes=count).simulate("train", {}))


def read(setup: Setup) -> Iterator[Case]:
    """Time each format from file to scenes: parsing, checking, splitting and windowing."""

    def measure(name: str, rows: int) -> Cost:
        file, write = FORMATS[name]
        write(_table(rows), path := setup.folder / file)
        return timed(lambda: Files.model_validate({"train": str(path)}).load())

    for name in FORMATS:
        yield Case(name, 10_000, "rows", partial(measure, name))


def _table(rows: int) -> pd.DataFrame:
    tracks = walkers([rows // STEPS], observe=STEPS - 1, predict=1).positions.round(3)
    (agent, step), (x, y) = np.indices(tracks.shape[:2]).reshape(2, -1), tracks.reshape(-1, 2).T
    frame = step + agent // CONCURRENT_AGENTS * STEPS
    return pd.DataFrame({"frame": frame, "agent": agent, "x": x, "y": y})


def _spaced(*columns: str) -> Callable[[pd.DataFrame, Path], None]:
    def write(table: pd.DataFrame, path: Path) -> None:
        table = table.assign(zero=0, label="Biker")[list(columns)]
        table.to_csv(path, sep=" ", header=False, index=False)

    return write


def _trajnet(table: pd.DataFrame, path: Path) -> None:
    rows = table.set_axis(["f", "p", "x", "y"], axis=1).to_dict("records")
    path.write_text("".join(json.dumps({"track": row}) + "\n" for row in rows))


def _sportvu(table: pd.DataFrame, path: Path) -> None:
    frames = table.assign(team=0).groupby("frame")[["team", "agent", "x", "y"]]
    moments = [[1, 40 * n, 0, 0, 0, seen.to_numpy().tolist()] for n, (_, seen) in enumerate(frames)]
    path.write_text(json.dumps({"gameid": "0", "events": [{"moments": moments}]}))


FORMATS: dict[str, tuple[str, Callable[[pd.DataFrame, Path], object]]] = {
    "CSV": ("a.csv", lambda table, path: table.to_csv(path, index=False)),
    "TrajNet": ("a.txt", _spaced("frame", "agent", "x", "y")),
    "obsmat": ("a.txt", _spaced("frame", "agent", "x", "zero", "y", "x", "zero", "y")),
    "Stanford Drone": ("a.txt", _spaced("agent", *"xyxy", "frame", *["zero"] * 3, "label")),
    "TrajNet++": ("a.ndjson", _trajnet),
    "SportVU": ("a.json", _sportvu),
    "Parquet": ("a.parquet", lambda table, path: table.to_parquet(path)),
    "array": ("a.npy", lambda table, path: np.save(path, table.to_numpy())),
}
