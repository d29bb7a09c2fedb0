"""The source that reads a user's own files of tracks."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, PrivateAttr, StringConstraints, field_validator, model_validator

from shiftlab.core.errors import DataError, unknown
from shiftlab.core.validators import OneOrMore
from shiftlab.envs.dataset import DataSplits
from shiftlab.envs.readers.conversion import Conversion, RunUnits
from shiftlab.envs.readers.options import DomainFiles, Paths, ReadOptions, expand_domains, files_at
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.base import Pairable
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.overlap import Fingerprint, TrackSummary, find_copies, with_shared_clock
from shiftlab.envs.tracks.recorded import RecordedPlace
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.timesplit import Key, SplitPart, TimeSplit
from shiftlab.envs.tracks.windows import Windows, WindowSpec
from shiftlab.envs.units import DEGREE, PIXEL, metres_in

if TYPE_CHECKING:
    from shiftlab.envs.readers.recording import Recording
    from shiftlab.envs.readers.table import Table

MAX_POINTS = 20_000_000
"""The windows of a domain are subsampled to at most about this many positions."""

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
Places = Annotated[dict[Name, DomainFiles], Field(max_length=1000)]


class Files(ReadOptions, Pairable):
    """Tracks from files. Each training domain is split in time: training, a gap, validation.

    `unit` is the unit of the run. It, `rate` and `scale` also apply to files that state none.
    """

    source: str = "files"
    train: Places = Field({})
    test: Places = Field({})
    """By default the training domains. One that also trains is tested on its last part."""
    holdout: Annotated[tuple[Name, ...], OneOrMore] = ()
    """Domains of `train`, or `all`. Each is the test domain of one split."""
    path: Paths = ()
    """The files of the domains that have no `path` of their own."""
    by: str | None = None
    """A column. `train` and `test` then list its values, and each value is a domain."""
    features: Annotated[tuple[Name, ...], OneOrMore, Field(max_length=1000)] = ()
    step: float | None = Field(None, gt=0, le=1e9)
    """Seconds between two positions. By default, the longest step of the training files."""
    min_agents: int = Field(1, ge=1)
    stride: int = Field(1, ge=1, le=10**6)
    """Steps between the starts of two scenes."""
    validation: float = Field(0.15, gt=0, lt=1)
    """The share of each training domain's scenes, at its end, that is used for validation."""
    gap: int | None = Field(None, ge=1, le=10**9)
    """Steps skipped before the validation part. By default `predict`, or fewer if data is short."""
    anchored: bool = False
    """Whether all domains share one arena and its axes, such as a pitch."""

    _in_memory: dict[str, bytes] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _expand_domains(cls, given: Any) -> Any:
        data = {key: value for key, value in expand_domains(given).items() if value is not None}
        if str(data.get("holdout")).lower() == "all":
            data["holdout"] = list(data.get("train", ["all"]))
        return data

    @model_validator(mode="after")
    def _check_holdout(self) -> Self:
        for name in self.holdout:
            if name not in self.train:
                raise DataError(f"data.holdout: {unknown('training domain', name, self.train)}")
        if self.holdout and (len(self.train) < 2 or self.test or self.pairs or self.train_on):
            raise DataError(
                "data.holdout takes two domains in data.train, and no data.test or data.pairs"
            )
        return self

    @field_validator("features", "holdout")
    @classmethod
    def _drop_duplicates(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    def add_in_memory_files(self, tables: Mapping[str, bytes]) -> None:
        """Register the contents of Parquet files, which are then read in place of these paths."""
        self._in_memory.update(tables)

    def in_memory_files(self) -> Mapping[str, bytes]:
        return self._in_memory

    def places(self) -> tuple[list[str], list[str]]:
        return list(self.train), list(self.train | self.test)

    def holdouts(self) -> tuple[str, ...]:
        return self.holdout if len(self.holdout) > 1 else ()

    def split_settings(self) -> dict[str, dict[str, Any]]:
        return {name: {"holdout": (name,)} for name in self.holdouts()} or super().split_settings()

    def splits(self) -> DataSplits:
        if not self.train:
            raise DataError("data.train: is missing. Name at least one file to train on")
        places, first = self._places()
        read = self.recordings(places)
        common = self.units_for(read)  # of all domains, so that the splits' errors are comparable
        if self.train_on or self.holdout:
            read = {key: read[first[listed]] for key, listed in self._roles().items()}
            first = {key: key for key in read}
        windows, left_out = {}, Counter[str]()
        for key, found, units in self.windows_by_domain(read, common):
            self._check_not_empty(found, f"data.{'.'.join(key)}", units.step)
            windows[key] = found
            left_out += found.left_out
        assert units.magnitude
        domains = {key: windows[own] for key, own in first.items()}
        parts = TimeSplit.of(domains, units.magnitude.cell, self.validation, self.gap)
        del windows, domains, found

        recorded = {name: self._recorded([each], units) for name, each in parts.test.items()}
        adaptation = self._recorded(parts.validation.values(), units)
        train, validation, test = (
            {name: self._scenes(units, part.pop(name).confined()) for name in list(part)}
            for part in (parts.train, parts.validation, parts.test)
        )
        return DataSplits(
            train,
            validation,
            test,
            adaptation,
            recorded,
            dict(left_out + parts.left_out),
            TrackSummary(units.magnitude, Fingerprint.union(parts.fingerprints)),
            ends=tuple(parts.ends),
            timed=bool(units.step),
            unit_assumed=units.unit_assumed,
            degrees=units.degrees,
            trained_on=self.train_on,
        )

    def windows_by_domain(
        self, read: dict[Key, list[Recording]], units: RunUnits | None = None
    ) -> Iterator[tuple[Key, Windows, RunUnits]]:
        """Yield each domain's key, its windows and the units of the run.

        The first domain sets the magnitude against which the others' units are checked. Entries
        are removed from `read` as they are used, to free their memory.
        """
        units = units or self.units_for(read)
        for key in list(read):
            windows = self._windows(*self.timeline(key[1], read.pop(key), units))
            if not units.magnitude:
                units = replace(units, magnitude=Magnitude.of(windows.timeline))
            yield key, windows, units

    def added(self, name: str, recordings: Sequence[Recording], units: RunUnits) -> DataSplits:
        """Return splits with these recordings as the one test domain, and no training scenes."""
        hidden = any(each.hidden.any() or each.trajnet_scenes for each in recordings)
        windows = self._windows(*self.timeline(name, recordings, units))
        self._check_not_empty(windows, recordings[0].name, units.step, hidden)
        recorded = self._recorded([SplitPart(windows)], units)
        test, left_out = {name: self._scenes(units, windows)}, dict(windows.left_out)
        return DataSplits({}, {}, test, recorded, {name: recorded}, left_out, added=True)

    def recordings(self, places: Mapping[Key, DomainFiles]) -> dict[Key, list[Recording]]:
        """Read the files of each domain. A file that several domains share is parsed once."""
        from shiftlab.envs.readers.formats import open_table, parquet_table

        paths, users = {}, dict[Path, list[Key]]()
        for key, place in places.items():
            if not (patterns := place.path or self.path):
                raise DataError(f"data.{'.'.join(key)}: has no path, and there is no data.path")
            found = ([Path(p)] if p in self._in_memory else files_at(p) for p in patterns)
            paths[key] = list(dict.fromkeys(path for each in found for path in each))
            for path in paths[key]:
                users.setdefault(path, []).append(key)
        read: dict[Key, dict[Path, Recording]] = {key: {} for key in places}
        for path, keys in users.items():
            if content := self._in_memory.get(path.as_posix()):
                table = parquet_table(f"data.{'.'.join(keys[0])}", content)
            else:
                table = open_table(path, self.expected(*(places[key] for key in keys)))
            for key in keys:
                read[key][path] = self.read(table, places[key])
            table.row_cache.clear()  # break a reference cycle, so that the table is freed now
        return {
            key: self.joined([read[key][path] for path in own], places[key])
            for key, own in paths.items()
        }

    def expected(self, *options: ReadOptions) -> list[str]:
        """Return the column names that these settings and the given options mention."""
        return [name for each in (self, *options) for name in each.names()]

    def read(self, table: Table, own: ReadOptions) -> Recording:
        from shiftlab.envs.readers.recording import read_recording

        recording = read_recording(table, own.with_defaults(self), self.features)
        if self.scale and not recording.scale and not metres_in(recording.unit or PIXEL):
            recording = replace(recording, scale=self.scale, unit_given=True)
        if self.unit == DEGREE and not recording.unit:
            recording = replace(recording, unit=DEGREE)
        return recording.at_rate(self.rate) if self.rate and not recording.rate else recording

    def joined(self, recordings: list[Recording], own: ReadOptions) -> list[Recording]:
        from shiftlab.envs.readers.joining import joined

        return [joined(recordings)] if own.with_defaults(self).join else recordings

    def units_for(self, read: Mapping[Key, Sequence[Recording]]) -> RunUnits:
        train, test = (
            [each for key, own in read.items() if key[0] == part for each in own]
            for part in ("train", "test")
        )
        units = RunUnits.of(train, test, self.unit, self.step)
        origins = (Conversion.of(each, units.unit).origin for each in train + test)
        if self.anchored and len(set(origins)) > 1:
            raise DataError(
                "data.anchored: the files' latitudes and longitudes are of several places"
            )
        return units

    def timeline(
        self, name: str, recordings: Sequence[Recording], units: RunUnits
    ) -> tuple[Timeline, Counter[str]]:
        """Concatenate a domain's recordings, without copies. Also count the rows left out."""
        if len(recordings) > 1 and not units.magnitude:
            largest = max(recordings, key=lambda each: len(each.tracks.frame))
            units = replace(units, magnitude=Magnitude.of(units.timeline(largest)))
        timelines = list(map(units.timeline, recordings))
        copies = find_copies(timelines) if len(timelines) > 1 else [False]
        left_out, kept = Counter[str](), []
        for recording, timeline, is_copy in zip(recordings, timelines, copies, strict=True):
            if is_copy:
                left_out["copied"] += len(timeline.tracks.frame)
            else:
                left_out += recording.left_out
                kept.append(with_shared_clock(timeline))
        return Timeline.concatenate(name, kept, self.stride), left_out

    def _places(self) -> tuple[dict[Key, DomainFiles], dict[Key, Key]]:
        """Return the distinct entries to read, and for each domain the key of its entry."""
        places = {("train", name): place for name, place in self.train.items()}
        first: dict[Key, Key] = {key: key for key in places}
        written = {_serialized(place): key for key, place in reversed(places.items())}
        for name, place in (self.test or self.train).items():
            first["test", name] = written.get(_serialized(place), ("test", name))
            places.setdefault(first["test", name], place)
        return places, first

    def _roles(self) -> dict[Key, Key]:
        """Return the key of each domain in this split, and its key in the settings."""
        trained = [self.train_on] if self.train_on else [*self.train]
        trained = [name for name in trained if name not in self.holdout]
        listed = {
            name: ("test" if name in self.test else "train", name) for name in self.places()[1]
        }
        tested = {("test", name): key for name, key in listed.items() if name not in trained}
        return {("train", name): ("train", name) for name in trained} | tested

    @property
    def spec(self) -> WindowSpec:
        return WindowSpec(self.observe, self.predict, self.min_agents, self.stride, self.partial)

    def thinned(self, windows: Windows) -> Windows:
        """Subsample the scenes evenly, so that they hold at most about `MAX_POINTS` positions."""
        points = len(windows.rows) * (self.observe * (1 + len(self.features) / 4) + self.predict)
        every = int(points // MAX_POINTS) + 1
        return windows.without(np.arange(len(windows.sizes)) % every != 0, "thinned")

    def _windows(self, timeline: Timeline, left_out: Counter[str]) -> Windows:
        windows = self.thinned(self.spec.windows(timeline))
        return replace(windows, left_out=left_out + windows.left_out)

    def _check_not_empty(
        self, windows: Windows, name: str, step: float | None, hidden: bool = False
    ) -> None:
        if len(windows.rows):
            return
        if windows.left_out["lone"]:
            raise DataError(f"{name} has no scene with {self.min_agents} agents: lower min_agents")
        if windows.left_out["featureless"]:
            raise DataError(f"{name}: every window lacks a value of {' or '.join(self.features)}")
        length = f"no agent is seen for {self.observe} + {self.predict} steps in a row"
        if step:
            length += f", at {step:g} s a step, so its tracks are too short for a window"
        if hidden:
            raise DataError(f"{name} has no truth to compare with: {length}. Use `predict` on it")
        raise DataError(f"{name}: {length}. `shiftlab data` shows what a file holds")

    def _scenes(self, units: RunUnits, windows: Windows) -> Scenes:
        scenes = windows.scenes(self.features)
        step = units.step or scenes.step
        return replace(scenes, step=step, unit=units.unit, anchored=self.anchored)

    def _thinned_scenes(self, units: RunUnits, windows: Windows) -> Scenes:
        return self._scenes(units, self.thinned(windows))

    def _recorded(self, parts: Iterable[SplitPart], units: RunUnits) -> RecordedPlace:
        timelines = [each.timeline for each in parts]
        return RecordedPlace(timelines, self.spec, partial(self._thinned_scenes, units))


def _serialized(place: DomainFiles) -> str:
    return json.dumps(place.model_dump(mode="json"), sort_keys=True)
