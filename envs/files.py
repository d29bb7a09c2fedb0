"""A user's own tracks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PrivateAttr, StringConstraints, field_validator, model_validator

from shiftlab.envs.dataset import Maker, Splits
from shiftlab.envs.errors import DataError
from shiftlab.envs.overlap import MARKS, stretches_of
from shiftlab.envs.places import Paths, Place, files_at, spelled_out
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.source import OneOrMore, Source
from shiftlab.envs.tables.reading import Reading
from shiftlab.envs.tables.timeline import STEP, timeline
from shiftlab.envs.timesplit import Key, Parts
from shiftlab.envs.tracks import Tracks
from shiftlab.envs.units import METRES
from shiftlab.envs.windows import RECORDED_KNOBS, Cutter, Windows

if TYPE_CHECKING:
    from shiftlab.envs.tables.recording import Recording
    from shiftlab.envs.tables.table import Table

MOST_POINTS = 20_000_000
"""The windows of a domain are thinned to about this many positions."""

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
Places = Annotated[dict[Name, Place], Field(max_length=1000)]


class Files(Reading, Source):
    """Each training domain is cut in time: training, a gap, validation.

    Its `unit` is that of the run. That, `rate` and `scale` hold for files that give none.
    """

    source: str = "files"
    train: Places = Field({})
    test: Places = Field({})
    """Without any, and where one is a training domain too, the end of that domain is the test."""
    path: Paths = ()
    """The files of domains that name none."""
    by: str | None = None
    """A column. `train` and `test` then list its values, and each value is a domain."""
    features: Annotated[tuple[Name, ...], OneOrMore, Field(max_length=1000)] = ()
    step: float | None = Field(None, gt=0, le=1e9)
    """Seconds between two positions. By default, each file's own step is one step."""
    min_agents: int = Field(1, ge=1)
    stride: int = Field(1, ge=1, le=10**6)
    """Steps between the starts of two scenes."""
    validation: float = Field(0.15, gt=0, lt=1)
    """The share of a training domain's scenes, at its end, that validate."""
    gap: int | None = Field(None, ge=1, le=10**9)
    """Steps that are left out before them. By default `predict`, or fewer in a short domain."""
    anchored: bool = False
    """Whether all domains play in one arena with the same axes, such as a pitch."""

    _held: dict[str, bytes] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        return {key: value for key, value in spelled_out(given).items() if value is not None}

    @field_validator("features")
    @classmethod
    def _once_each(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    def hold(self, tables: Mapping[str, bytes]) -> None:
        """Let these paths stand for Parquet files that are in memory."""
        self._held.update(tables)

    def held(self) -> Mapping[str, bytes]:
        return self._held

    def splits(self) -> Splits:
        if not self.train:
            raise DataError("data.train: is missing. Name at least one file to train on")
        places = {("train", name): place for name, place in self.train.items()}
        first: dict[Key, Key] = {key: key for key in places}  # where each is read
        for name, place in (self.test or self.train).items():
            same = (key for key in first if key[0] == "train" and places[key] == place)
            first["test", name] = next(same, ("test", name))
            places.setdefault(first["test", name], place)
        read = self.recordings(places)
        unit = self.unit_for([each for found in read.values() for each in found])
        left_out = sum((each.left_out for found in read.values() for each in found), Counter[str]())

        stretches, windows = {}, {}
        for key in places:
            stretches[key] = stretches_of(each.tracks for each in read[key])
            tracks = timeline(key[1], read.pop(key), unit, self.step, self.stride)
            windows[key] = self._windows(tracks, f"data.{'.'.join(key)}")
            left_out += windows[key].left_out
        marks = tuple(int(mark) for name in self.train for mark in stretches["train", name][:MARKS])
        domains = {key: windows[own] for key, own in first.items()}
        parts = Parts.of(
            domains, {key: stretches[own] for key, own in first.items()}, self.validation, self.gap
        )
        del windows, domains, stretches, tracks

        train, validation, test = (
            {name: self._scenes(each, unit) for name, each in part.items()}
            for part in (parts.train, parts.validation, parts.test)
        )
        spare = partial(self._make, [each.tracks for each in parts.validation.values()], unit)
        recorded = {
            name: partial(self._make, [each.tracks], unit) for name, each in parts.test.items()
        }
        left_out += Counter(gap=parts.in_gaps)
        maker = Maker(RECORDED_KNOBS, spare, recorded)
        return Splits(train, validation, test, maker, dict(left_out), marks, parts.ends)

    def added(self, name: str, recordings: Sequence[Recording]) -> Splits:
        """Return splits whose only scenes are those of one test domain."""
        unit, left_out = self.unit_for(recordings), Counter[str]()
        for recording in recordings:
            left_out += recording.left_out
        hidden = any(each.hidden.any() or each.listed for each in recordings)
        tracks = timeline(name, recordings, unit, self.step, self.stride)
        windows = self._windows(tracks, recordings[0].name, hidden)
        make = partial(self._make, [tracks], unit)
        test, maker = {name: self._scenes(windows, unit)}, Maker(RECORDED_KNOBS, make, {name: make})
        return Splits({}, {}, test, maker, dict(left_out + windows.left_out), added=True)

    def recordings(self, places: Mapping[Key, Place]) -> dict[Key, list[Recording]]:
        """Read the files of each part and domain. One that several share is parsed once."""
        from shiftlab.envs.tables.formats import open_table, parquet_table

        paths = {}
        for (part, name), place in places.items():
            if not (patterns := place.path or self.path):
                raise DataError(f"data.{part}.{name}: has no path, and there is no data.path")
            found = ([Path(each)] if each in self._held else files_at(each) for each in patterns)
            paths[part, name] = list(dict.fromkeys(path for each in found for path in each))
        read: dict[Key, dict[Path, Recording]] = {key: {} for key in places}
        users: dict[Path, list[Key]] = {}
        for key, own in paths.items():
            for path in own:
                users.setdefault(path, []).append(key)
        for path, keys in users.items():
            if content := self._held.get(path.as_posix()):
                table = parquet_table(f"data.{'.'.join(keys[0])}", content)
            else:
                table = open_table(path, self.expected(*(places[key] for key in keys)))
            for key in keys:
                read[key][path] = self.read(table, places[key])
        return {key: [read[key][path] for path in own] for key, own in paths.items()}

    def expected(self, *readings: Reading) -> list[str]:
        """Return the names of columns that the settings mention."""
        return [str(name) for each in (self, *readings) for name in each.columns.values()]

    def read(self, table: Table, own: Reading) -> Recording:
        from shiftlab.envs.tables.recording import read_recording

        merged = {"columns": self.columns | own.columns, "where": self.where | own.where}
        recording = read_recording(table, own.model_copy(update=merged), self.features)
        if self.scale and not recording.scale and recording.unit not in METRES:
            recording = replace(recording, scale=self.scale)
        return recording.at_rate(self.rate) if self.rate and not recording.rate else recording

    def unit_for(self, recordings: Sequence[Recording]) -> str:
        return self.unit or next(
            (each.unit for each in recordings if each.unit and not each.scale), "m"
        )

    @property
    def cutter(self) -> Cutter:
        return Cutter(self.observe, self.predict, self.min_agents, self.stride)

    def bounded(self, windows: Windows) -> Windows:
        points = len(windows.rows) * (self.observe * (1 + len(self.features) / 4) + self.predict)
        return windows.every(int(points // MOST_POINTS) + 1)

    def _windows(self, tracks: Tracks, name: str, hidden: bool = False) -> Windows:
        windows = self.cutter.windows(tracks, STEP)
        if len(windows.rows):
            return self.bounded(windows)
        if windows.left_out["lone"]:
            raise DataError(f"{name} has no scene with {self.min_agents} agents: lower min_agents")
        if windows.left_out["featureless"]:
            raise DataError(f"{name}: every window lacks a value of {' or '.join(self.features)}")
        length = f"no agent is seen for {self.observe} + {self.predict} steps in a row"
        if hidden:
            raise DataError(f"{name} has no truth to compare with: {length}. Use `predict` on it")
        raise DataError(f"{name}: {length}. `shiftlab data` shows what a file holds")

    def _scenes(self, windows: Windows, unit: str) -> Scenes:
        scenes = windows.scenes(self.features)
        return replace(scenes, step=self.step or scenes.step, unit=unit, anchored=self.anchored)

    def _make(
        self, tracks: list[Tracks], unit: str, part: str, knobs: Mapping[str, float]
    ) -> Scenes:
        windows = (self.bounded(self.cutter.replayed(each, STEP, part, knobs)) for each in tracks)
        return Scenes.concatenate([self._scenes(each, unit) for each in windows])
