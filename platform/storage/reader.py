"""Reading new files with the options, units and time step of an existing run."""

import os
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from shiftlab.config.checking import check
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.tables import Data, OneTable, as_tables
from shiftlab.envs.readers.conversion import RunUnits
from shiftlab.envs.readers.formats import open_table
from shiftlab.envs.readers.names import known_names
from shiftlab.envs.readers.options import ColumnRef, ReadOptions, as_tuple, files_at
from shiftlab.envs.readers.plays import IS_BALL, TABLE_RATE, TABLE_STEP
from shiftlab.envs.readers.recording import Recording
from shiftlab.envs.readers.table import Table
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.files import Files
from shiftlab.envs.sources.nba import BALL, Nba
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.models.forecaster import Shape
from shiftlab.storage.folder import RunFolder
from shiftlab.storage.header import read_header


class RunReader:
    """Reads files that the sweep did not name. `Run.reader` returns one."""

    def __init__(self, run: RunFolder, manifest: dict[str, Any], shape: Shape | None) -> None:
        self.source, self._manifest = run.experiment.source, manifest
        if shape is None:
            model, seeds = next(iter(run.trained().items()))
            shape = read_header(run.model_path(model, seeds[0]))["shape"]
        self.shape: Shape = shape

    @cached_property
    def files(self) -> Files:
        """The run's data settings as a `Files` source, without the options for single files."""
        source = self.source
        if isinstance(source, Files):
            return source.model_copy(update={"columns": {}, "where": {}})
        shared = source.model_dump(include={*Source.model_fields, "min_agents"} - {"source"})
        files = Files(**shared, anchored=self.shape.anchored)
        if isinstance(source, Nba):
            nba = {"features": (IS_BALL,), "step": source.step, "rate": source.rate}
            return files.model_copy(update=nba | {"stride": source.predict, "min_agents": 1})
        return files

    @cached_property
    def units(self) -> RunUnits:
        """The unit and time step to which new files are converted."""
        manifest = self._manifest
        return RunUnits(
            manifest["unit"],
            manifest["step"] if isinstance(self.source, Files) else self.shape.step,
            needs_rate=bool(self.files.step),
            unit_assumed=manifest["unit_assumed"],
            degrees=manifest["degrees"],
            magnitude=manifest["magnitude"] and Magnitude(**manifest["magnitude"]),
        )

    @property
    def pace(self) -> float | None:
        """The mean move in a step of the training scenes."""
        return self._manifest.get("pace")

    @property
    def channels(self) -> list[str]:
        """The models' channel names for `files.features`."""
        return [BALL] if isinstance(self.source, Nba) else list(self.files.features)

    def read(self, data: Data, read: Mapping[str, Any] | None) -> list[Recording]:
        """Read a table, a folder, a glob or a list of these."""
        asked, sources = check(ReadOptions, dict(read or {})), list[OneTable]()
        for each in as_tables(data):
            is_path = isinstance(each, str | Path)
            sources += files_at(os.path.expanduser(str(each))) if is_path else [each]
        if not sources:
            raise ShiftlabError("The list of tables is empty")
        first = asked.with_defaults(self._options_for(as_tables(data)[0]))
        return self.files.joined([self._read(each, asked) for each in sources], first)

    def _read(self, data: OneTable, asked: ReadOptions) -> Recording:
        """Read with `asked`, then the sweep's options for this file, then others that apply."""
        candidates, for_file = self._sweep_options, self._options_for(data)
        table = open_table(data, self.files.expected(asked, *candidates))
        columns = {
            role: names
            for reading in reversed(candidates)
            for role, names in reading.columns.items()
            if names or role != "kind" or reading is candidates[0]  # a domain's null is its own
            if all(_applies_to(name, table) for name in as_tuple(names))
        }
        where = candidates[0].where.items() if candidates else ()
        applicable = {key: rule for key, rule in where if _applies_to(key, table)}
        keys = "rate", "unit", "scale"
        given = {key: getattr(asked, key) or getattr(for_file, key) for key in keys}
        given["where"] = asked.where if "where" in asked.model_fields_set else applicable
        inherited = ReadOptions(columns=columns, kinds=self.renames)
        reading = asked.with_defaults(for_file).with_defaults(inherited)
        reading = reading.model_copy(update=given)
        recording = self.files.read(table, reading)
        if isinstance(self.source, Nba) and not recording.rate and recording.step == TABLE_STEP:
            return recording.at_rate(TABLE_RATE)
        return recording

    @cached_property
    def _sweep_options(self) -> list[ReadOptions]:
        source = self.source
        if not isinstance(source, Files):
            return []
        return [source, *source.train.values(), *source.test.values()]

    @cached_property
    def renames(self) -> dict[str, str]:
        """The renames of kinds under `data`, and those of domains that no other contradicts.

        The kinds of training keep their names, by which the reader recognises their column.
        """
        pairs = {pair for reading in self._sweep_options for pair in reading.kinds.items()}
        targets = Counter(old for old, _ in pairs)
        agreed = {old: new for old, new in pairs if targets[old] == 1}
        return {kind: kind for kind in self.shape.kinds} | agreed | self.files.kinds

    def _options_for(self, data: OneTable) -> ReadOptions:
        """Return the options of the sweep's domain whose path, folder or glob has this file."""
        if isinstance(self.source, Files) and isinstance(data, str | Path):
            path = Path(os.path.abspath(os.path.expanduser(data)))
            for place in (*self.source.train.values(), *self.source.test.values()):
                for each in place.path or self.source.path:
                    if each in (str(path), str(path.parent)) or ("*" in each and path.match(each)):
                        return place
        return ReadOptions()


def _applies_to(column: ColumnRef, table: Table) -> bool:
    """Return whether a column applies. An index applies only to text without standard names."""
    if isinstance(column, int):
        return bool(table.separator) and (table.guessed or known_names(table.names) < 4)
    return table.find(column) is not None
