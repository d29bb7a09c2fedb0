"""How a run reads a file that its sweep did not name."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from shiftlab.config.checking import check
from shiftlab.envs.files import Files
from shiftlab.envs.nba import BALL, Nba
from shiftlab.envs.plays import IS_BALL, TABLE_RATE, TABLE_STEP
from shiftlab.envs.source import Source
from shiftlab.envs.tables.formats import open_table
from shiftlab.envs.tables.reading import Reading
from shiftlab.envs.tables.recording import Recording
from shiftlab.envs.tables.roles import known_names
from shiftlab.envs.tables.table import Table
from shiftlab.models.forecaster import Shape
from shiftlab.runs.folder import Run

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

Data: TypeAlias = "str | Path | pd.DataFrame | NDArray[Any]"


@dataclass(frozen=True)
class Intake:
    files: Files
    """The run's protocol, with nothing that concerns one file alone."""
    source: Source
    unit: str
    usual_step: float | None
    """The step of a source that has no setting for it. It holds where a file gives its rate."""

    @classmethod
    def of(cls, run: Run, shape: Shape) -> Intake:
        source, unit = run.experiment.source, run.manifest["unit"]
        if isinstance(source, Files):
            files = source.model_copy(update={"unit": unit, "columns": {}, "where": {}})
            return cls(files, source, unit, None)
        shared = source.model_dump(include={*Source.model_fields, "min_agents"} - {"source"})
        files = Files(**shared, unit=unit, anchored=shape.anchored)
        if isinstance(source, Nba):
            own = {"features": (IS_BALL,), "step": source.step, "rate": source.rate}
            files = files.model_copy(update=own | {"stride": source.predict, "min_agents": 1})
        return cls(files, source, unit, shape.step)

    @property
    def channels(self) -> list[str]:
        """The names that the models have for `files.features`."""
        return [BALL] if isinstance(self.source, Nba) else list(self.files.features)

    def read(self, data: Data, read: Mapping[str, Any] | None) -> Recording:
        """`read` comes first, then what the sweep said of this file, then what fits of the rest."""
        asked, known = check(Reading, dict(read or {})), self._readings()
        table = open_table(data, self.files.expected(asked, *known))
        columns = {
            role: name
            for reading in reversed(known)
            for role, name in reading.columns.items()
            if _fits(name, table)
        }
        where = known[0].where.items() if known else ()
        inherited = Reading(columns=columns, where={k: v for k, v in where if _fits(k, table)})
        for own in (self._said_of(data), asked):
            given = {
                key: getattr(own, key) for key in ("rate", "unit", "scale") if getattr(own, key)
            }
            given |= {"columns": inherited.columns | own.columns}
            inherited = inherited.model_copy(update=given)
        if "where" in asked.model_fields_set:
            inherited = inherited.model_copy(update={"where": asked.where})
        recording = self.files.read(table, inherited)
        if isinstance(self.source, Nba) and not recording.rate and recording.step == TABLE_STEP:
            return recording.at_rate(TABLE_RATE)
        return recording

    def for_recording(self, recording: Recording) -> Files:
        if self.files.step is None and self.usual_step and recording.rate:
            return self.files.model_copy(update={"step": self.usual_step})
        return self.files

    def _readings(self) -> list[Reading]:
        source = self.source
        return (
            [source, *source.train.values(), *source.test.values()]
            if isinstance(source, Files)
            else []
        )

    def _said_of(self, data: Data) -> Reading:
        if isinstance(self.source, Files) and isinstance(data, str | Path):
            for place in (*self.source.train.values(), *self.source.test.values()):
                if os.path.abspath(data) in (place.path or self.source.path):
                    return place
        return Reading()


def _fits(column: int | str | None, table: Table) -> bool:
    """A column's number says nothing about a table with usual names, or of another format."""
    if isinstance(column, int):
        return bool(table.separator) and (table.guessed or known_names(table.names) < 4)
    return column is None or table.find(column) is not None
