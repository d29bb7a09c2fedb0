"""A user's own tracks."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PrivateAttr, StringConstraints, field_validator, model_validator

from shiftlab.core.errors import DataError
from shiftlab.core.validators import OneOrMore
from shiftlab.envs.dataset import Maker, Splits
from shiftlab.envs.readers.conversion import Conversion
from shiftlab.envs.readers.places import Paths, Place, files_at, spelled_out
from shiftlab.envs.readers.reading import Reading
from shiftlab.envs.readers.standard import Standard
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.base import Source
from shiftlab.envs.tracks.known import Known
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.overlap import Fingerprint, cell_for, copies_among, with_shared_clock
from shiftlab.envs.tracks.recorded import RECORDED_KNOBS, Recorded
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.timesplit import Key, Part, Parts
from shiftlab.envs.tracks.windows import Cutter, Windows
from shiftlab.envs.units import DEGREE, PIXEL, metres_in

if TYPE_CHECKING:
    from shiftlab.envs.readers.recording import Recording
    from shiftlab.envs.readers.table import Table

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
    """Seconds between two positions. By default, the longest that a training file has."""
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
        places, first = self._places()
        read = self.recordings(places)
        standard, windows, left_out = self.standard_for(read), {}, Counter[str]()
        for key in places:
            timeline, lost = self.timeline(key[1], read.pop(key), standard)
            standard = replace(standard, magnitude=standard.magnitude or Magnitude.of(timeline))
            windows[key] = self._windows(timeline, f"data.{'.'.join(key)}", standard.step)
            left_out += lost + windows[key].left_out
        assert standard.magnitude
        domains = {key: windows[own] for key, own in first.items()}
        parts = Parts.of(domains, cell_for(standard.magnitude), self.validation, self.gap)
        del windows, domains, timeline

        recorded = {name: self._recorded([each], standard) for name, each in parts.test.items()}
        spare = self._recorded(parts.validation.values(), standard)
        train, validation, test = (
            {name: self._scenes(standard, part.pop(name).windows) for name in list(part)}
            for part in (parts.train, parts.validation, parts.test)
        )
        return Splits(
            train,
            validation,
            test,
            Maker(RECORDED_KNOBS, spare, recorded),
            dict(left_out + parts.left_out),
            Known(standard.magnitude, Fingerprint.union(parts.known)),
            tuple(parts.ends),
            timed=bool(standard.step),
            unit_assumed=standard.unit_assumed,
            degrees=standard.degrees,
        )

    def added(self, name: str, recordings: Sequence[Recording], standard: Standard) -> Splits:
        """Return splits whose only scenes are those of one test domain."""
        hidden = any(each.hidden.any() or each.listed for each in recordings)
        timeline, left_out = self.timeline(name, recordings, standard)
        windows = self._windows(timeline, recordings[0].name, standard.step, hidden)
        make = self._recorded([Part(windows)], standard)
        test, maker = (
            {name: self._scenes(standard, windows)},
            Maker(RECORDED_KNOBS, make, {name: make}),
        )
        return Splits({}, {}, test, maker, dict(left_out + windows.left_out), added=True)

    def recordings(self, places: Mapping[Key, Place]) -> dict[Key, list[Recording]]:
        """Read the files of each part and domain. One that several share is parsed once."""
        from shiftlab.envs.readers.formats import open_table, parquet_table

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
            table.filled.clear()  # it refers to the table, which would outlive this loop
        return {
            key: self.joined([read[key][path] for path in own], places[key])
            for key, own in paths.items()
        }

    def expected(self, *readings: Reading) -> list[str]:
        """Return the names of columns that the settings mention."""
        return [name for each in (self, *readings) for name in each.names()]

    def read(self, table: Table, own: Reading) -> Recording:
        from shiftlab.envs.readers.recording import read_recording

        recording = read_recording(table, own.over(self), self.features)
        if self.scale and not recording.scale and not metres_in(recording.unit or PIXEL):
            recording = replace(recording, scale=self.scale, unit_given=True)
        if self.unit == DEGREE and not recording.unit:
            recording = replace(recording, unit=DEGREE)
        return recording.at_rate(self.rate) if self.rate and not recording.rate else recording

    def joined(self, recordings: list[Recording], own: Reading) -> list[Recording]:
        from shiftlab.envs.readers.joining import joined

        return [joined(recordings)] if own.over(self).join else recordings

    def standard_for(self, read: Mapping[Key, Sequence[Recording]]) -> Standard:
        train, test = (
            [each for key, own in read.items() if key[0] == part for each in own]
            for part in ("train", "test")
        )
        standard = Standard.of(train, test, self.unit, self.step)
        if (
            self.anchored
            and len({Conversion.of(r, standard.unit).origin for r in train + test}) > 1
        ):
            raise DataError(
                "data.anchored: the files' latitudes and longitudes are of several places"
            )
        return standard

    def timeline(
        self, name: str, recordings: Sequence[Recording], standard: Standard
    ) -> tuple[Timeline, Counter[str]]:
        """Lay a domain's recordings end to end, each once. Also count the rows left out."""
        if len(recordings) > 1 and not standard.magnitude:
            largest = max(recordings, key=lambda each: len(each.tracks.frame))
            standard = replace(standard, magnitude=Magnitude.of(standard.timeline(largest)))
        timelines = list(map(standard.timeline, recordings))
        copies = copies_among(timelines) if len(timelines) > 1 else [False]
        left_out, kept = Counter[str](), []
        for recording, timeline, is_copy in zip(recordings, timelines, copies, strict=True):
            if is_copy:
                left_out["copied"] += len(timeline.tracks.frame)
            else:
                left_out += recording.left_out
                kept.append(with_shared_clock(timeline))
        return Timeline.end_to_end(name, kept, self.stride), left_out

    def _places(self) -> tuple[dict[Key, Place], dict[Key, Key]]:
        """Return the places to read, and for each domain the one that it is read from."""
        places = {("train", name): place for name, place in self.train.items()}
        first: dict[Key, Key] = {key: key for key in places}
        written = {_as_written(place): key for key, place in reversed(places.items())}
        for name, place in (self.test or self.train).items():
            first["test", name] = written.get(_as_written(place), ("test", name))
            places.setdefault(first["test", name], place)
        return places, first

    @property
    def cutter(self) -> Cutter:
        return Cutter(self.observe, self.predict, self.min_agents, self.stride)

    def bounded(self, windows: Windows) -> Windows:
        points = len(windows.rows) * (self.observe * (1 + len(self.features) / 4) + self.predict)
        return windows.every(int(points // MOST_POINTS) + 1)

    def _windows(
        self, timeline: Timeline, name: str, step: float | None, hidden: bool = False
    ) -> Windows:
        windows = self.cutter.windows(timeline)
        if len(windows.rows):
            return self.bounded(windows)
        if windows.left_out["lone"]:
            raise DataError(f"{name} has no scene with {self.min_agents} agents: lower min_agents")
        if windows.left_out["featureless"]:
            raise DataError(f"{name}: every window lacks a value of {' or '.join(self.features)}")
        length = f"no agent is seen for {self.observe} + {self.predict} steps in a row"
        length += (
            f", at {step:g} s a step, so its tracks are too short for a window" if step else ""
        )
        if hidden:
            raise DataError(f"{name} has no truth to compare with: {length}. Use `predict` on it")
        raise DataError(f"{name}: {length}. `shiftlab data` shows what a file holds")

    def _scenes(self, standard: Standard, windows: Windows) -> Scenes:
        scenes = windows.scenes(self.features)
        step = standard.step or scenes.step
        return replace(scenes, step=step, unit=standard.unit, anchored=self.anchored)

    def _bounded_scenes(self, standard: Standard, windows: Windows) -> Scenes:
        return self._scenes(standard, self.bounded(windows))

    def _recorded(self, parts: Iterable[Part], standard: Standard) -> Recorded:
        timelines = [each.timeline for each in parts]
        return Recorded(timelines, self.cutter, partial(self._bounded_scenes, standard))


def _as_written(place: Place) -> str:
    return json.dumps(place.model_dump(mode="json"), sort_keys=True)
