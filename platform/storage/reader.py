"""How a run reads a file that its sweep did not name."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from shiftlab.config.checking import check
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.readers.formats import open_table
from shiftlab.envs.readers.names import known_names
from shiftlab.envs.readers.places import files_at
from shiftlab.envs.readers.plays import IS_BALL, TABLE_RATE, TABLE_STEP
from shiftlab.envs.readers.reading import Name, Reading, listed
from shiftlab.envs.readers.recording import Recording
from shiftlab.envs.readers.standard import Standard
from shiftlab.envs.readers.table import Table
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.files import Files
from shiftlab.envs.sources.nba import BALL, Nba
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.models.forecaster import Shape
from shiftlab.storage.folder import RunFolder
from shiftlab.storage.header import stored_shape

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

OneTable: TypeAlias = "str | Path | pd.DataFrame | NDArray[Any]"
Data: TypeAlias = "OneTable | Sequence[OneTable]"


@dataclass(frozen=True)
class RunReader:
    source: Source
    facts: Mapping[str, Any]
    """What the manifest says of the training data."""
    shape: Shape

    @classmethod
    def of(cls, run: RunFolder, facts: Mapping[str, Any], shape: Shape | None = None) -> RunReader:
        """`shape` is by default that of the run's first model."""
        if shape is None:
            model, seeds = next(iter(run.trained().items()))
            shape = stored_shape(run.model_path(model, seeds[0]))
        return cls(run.experiment.source, facts, shape)

    @cached_property
    def files(self) -> Files:
        """The run's protocol, with nothing that concerns one file alone."""
        source = self.source
        if isinstance(source, Files):
            return source.model_copy(update={"columns": {}, "where": {}})
        shared = source.model_dump(include={*Source.model_fields, "min_agents"} - {"source"})
        files = Files(**shared, anchored=self.shape.anchored)
        if isinstance(source, Nba):
            own = {"features": (IS_BALL,), "step": source.step, "rate": source.rate}
            return files.model_copy(update=own | {"stride": source.predict, "min_agents": 1})
        return files

    @cached_property
    def standard(self) -> Standard:
        facts = self.facts
        return Standard(
            facts["unit"],
            facts["step"] if isinstance(self.source, Files) else self.shape.step,
            needs_rate=bool(self.files.step),
            unit_assumed=facts["unit_assumed"],
            degrees=facts["degrees"],
            magnitude=facts["magnitude"] and Magnitude(**facts["magnitude"]),
        )

    @property
    def channels(self) -> list[str]:
        """The names that the models have for `files.features`."""
        return [BALL] if isinstance(self.source, Nba) else list(self.files.features)

    def read(self, data: Data, read: Mapping[str, Any] | None) -> list[Recording]:
        """Read a table, a folder, a glob or a list of these."""
        asked, sources = check(Reading, dict(read or {})), list[OneTable]()
        for each in tables_in(data):
            sources += (
                files_at(os.path.expanduser(each)) if isinstance(each, str | Path) else [each]
            )
        if not sources:
            raise ShiftlabError("The list of tables is empty")
        first = asked.over(self._said_of(tables_in(data)[0]))
        return self.files.joined([self._read(each, asked) for each in sources], first)

    def _read(self, data: OneTable, asked: Reading) -> Recording:
        """`asked` comes first, then what the sweep said of this file, then what else fits."""
        known, said = self._readings, self._said_of(data)
        table = open_table(data, self.files.expected(asked, *known))
        columns = {
            role: names
            for reading in reversed(known)
            for role, names in reading.columns.items()
            if all(_fits(name, table) for name in listed(names))
        }
        where = known[0].where.items() if known else ()
        fitting = {key: rule for key, rule in where if _fits(key, table)}
        given = {
            key: getattr(asked, key) or getattr(said, key) for key in ("rate", "unit", "scale")
        }
        given["where"] = asked.where if "where" in asked.model_fields_set else fitting
        reading = asked.over(said).over(Reading(columns=columns)).model_copy(update=given)
        recording = self.files.read(table, reading)
        if isinstance(self.source, Nba) and not recording.rate and recording.step == TABLE_STEP:
            return recording.at_rate(TABLE_RATE)
        return recording

    @cached_property
    def _readings(self) -> list[Reading]:
        source = self.source
        if not isinstance(source, Files):
            return []
        return [source, *source.train.values(), *source.test.values()]

    def _said_of(self, data: OneTable) -> Reading:
        """Return the keys of the sweep's domain that has this file, by name, folder or glob."""
        if isinstance(self.source, Files) and isinstance(data, str | Path):
            path = Path(os.path.abspath(os.path.expanduser(data)))
            for place in (*self.source.train.values(), *self.source.test.values()):
                for each in place.path or self.source.path:
                    if each in (str(path), str(path.parent)) or ("*" in each and path.match(each)):
                        return place
        return Reading()


def tables_in(data: Data) -> list[OneTable]:
    return list(data) if isinstance(data, list | tuple) else [data]  # type: ignore[list-item]


def _fits(column: Name, table: Table) -> bool:
    """A column's number says nothing about a table with usual names, or of another format."""
    if isinstance(column, int):
        return bool(table.separator) and (table.guessed or known_names(table.names) < 4)
    return table.find(column) is not None
