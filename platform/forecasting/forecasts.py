"""Forecasts with the ids, frames and unit of their input table, in each output format."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.text import escape_formula
from shiftlab.envs.readers.conversion import Conversion
from shiftlab.envs.readers.histories import Histories
from shiftlab.envs.readers.recording import Recording
from shiftlab.envs.readers.table import Column
from shiftlab.envs.scenes import Floats, Ints


@dataclass(frozen=True)
class Forecasts:
    recording: Recording
    pasts: Histories
    futures: Floats
    """[K, A, T, 2], of the agents in `pasts.wanted`."""
    probabilities: Floats
    """[K, A]"""
    frames_per_step: float
    conversion: Conversion
    marginalised: list[str]
    """Channels that new tracks cannot have."""
    matched_scale: float | None
    """If the file's scale is unknown, the factor that matches its speed to the training data's."""
    kinds_warning: str
    """Empty, unless the model treats kinds as unknown."""

    @property
    def agents(self) -> Ints:
        return self.pasts.agent[self.pasts.wanted]

    @property
    def moments(self) -> Ints:
        return self.pasts.moment[self.pasts.wanted]

    def skipped(self) -> dict[str, list[str]]:
        """Return the names of all agents without a forecast, by reason."""
        reasons = self.pasts.skipped | self.pasts.absent
        return {reason: self.names_of(agents) for reason, agents in reasons.items()}

    def names_of(self, agents: Ints) -> list[str]:
        names = list(map(str, self.recording.agent_names.take(agents).to_pylist()))
        if "scene" not in self.recording.columns:
            return names
        scenes = self.recording.scene_names.take(self.recording.scene_of[agents]).to_pylist()
        return [f"{name} in scene {scene}" for name, scene in zip(names, scenes, strict=True)]

    def table(self) -> pd.DataFrame:
        def to_pandas(values: Any) -> Any:
            if _is_text(values):
                return pd.array(values, dtype="str")
            if isinstance(values, pa.TimestampArray):
                return values.to_pandas().array
            return np.asarray(values)

        columns = self._columns(self.recording.agent_names, self.pasts.moments.names)
        table = pd.DataFrame({name: to_pandas(each) for name, each in columns.items()}, copy=False)
        table.attrs["skipped"] = self.skipped()
        return table

    def array(self, shape: tuple[int, ...]) -> Floats:
        """Return the futures for an input array of this shape, whose ids are its indices."""
        recording, (samples, _, steps, _) = self.recording, self.futures.shape
        scene = recording.scene_names.to_numpy()[recording.scene_of[self.agents]]
        agent = recording.agent_names.to_numpy()[self.agents]
        # A scene with no agent in the array's last frame gets NaN.
        current = self.pasts.moments.frame[self.moments] == shape[-2] - 1
        futures = np.full((samples, np.prod(shape[:-2]), steps, 2), np.nan)
        futures[:, (scene * shape[-3] + agent)[current]] = self.futures[:, current]
        return futures.reshape(samples, *shape[:-2], steps, 2)

    def csv(self) -> bytes:
        from pyarrow import csv

        names = list(map(_escaped, (self.recording.agent_names, self.pasts.moments.names)))
        columns, sink = self._columns(*names), pa.BufferOutputStream()
        special = (pc.match_substring_regex(each, '[",\r\n]') for each in names if _is_text(each))
        quoting = "needed" if any(pc.any(each).as_py() for each in special) else "none"
        sink.write(f"{','.join(columns)}\n".encode())
        options = csv.WriteOptions(include_header=False, quoting_style=quoting)
        csv.write_csv(pa.table(columns), sink, options)
        return bytes(sink.getvalue())

    def parquet(self) -> bytes:
        from pyarrow import parquet

        columns = self._columns(self.recording.agent_names, self.pasts.moments.names)
        parquet.write_table(pa.table(columns), sink := pa.BufferOutputStream())
        return bytes(sink.getvalue())

    def trajnet(self) -> bytes:
        if self.frames().dtype.kind != "i":
            raise ShiftlabError(
                f"TrajNet++ needs whole frame numbers, which these forecasts for "
                f"{self.recording.name} do not fall on. Write a .csv file"
            )
        return "".join(self._trajnet_lines()).encode()

    def _trajnet_lines(self) -> Iterator[str]:
        recording, frames, moments = self.recording, self.frames(), self.moments
        scenes = list(map(_identifier, self.pasts.moments.names.to_pylist()))
        agents = list(map(_identifier, recording.agent_names.take(self.agents).to_pylist()))
        length = (self.pasts.positions.shape[1] + frames.shape[1] - 1) * round(self.frames_per_step)
        rate = recording.rate and round(recording.rate / self.frames_per_step, 6)
        for moment, first in zip(*np.unique(moments, return_index=True), strict=True):
            last = int(frames[moment, -1])
            scene = {"id": scenes[moment], "p": agents[first], "s": last - length, "e": last}
            scene |= {"fps": rate, "tag": 0}
            if recording.trajnet_scenes:
                listed = recording.trajnet_scenes[moment]
                scene |= {"p": listed.primary, "s": listed.first, "tag": listed.tag}
            yield json.dumps({"scene": scene}) + "\n"
        for index, moment in enumerate(moments):
            agent, scene_id = json.dumps(agents[index]), json.dumps(scenes[moment])
            steps = frames[moment].tolist()
            for sample, future in enumerate(self.futures[:, index].tolist()):
                end = f'"prediction_number": {sample}, "scene_id": {scene_id}}}}}\n'
                for frame, (x, y) in zip(steps, future, strict=True):
                    yield f'{{"track": {{"f": {frame}, "p": {agent}, "x": {x}, "y": {y}, {end}'

    def frames(self) -> NDArray[Any]:
        """Return the frames [Q, T] that are forecast for each of the Q scenes."""
        ahead = self.frames_per_step * np.arange(1, self.futures.shape[2] + 1)
        return self.recording.clock.written(self.pasts.moments.frame[:, None] + ahead)

    def _columns(self, agent_names: Column, scene_names: Column) -> dict[str, Any]:
        samples, agents, steps, _ = self.futures.shape
        x, y = self.futures.transpose(3, 1, 0, 2).reshape(2, -1)
        frames = np.tile(self.frames()[self.moments], samples).ravel()
        return {
            "scene": scene_names.take(self.moments.repeat(samples * steps)),
            "agent": agent_names.take(self.agents.repeat(samples * steps)),
            "sample": np.tile(np.arange(samples).repeat(steps), agents),
            "frame": self.recording.clock.zoned(frames),
            "x": x,
            "y": y,
            "probability": self.probabilities.T.repeat(steps),
        }


def _escaped(names: Column) -> Column:
    """Escape the names that a spreadsheet would read as formulas."""
    if not _is_text(names):
        return names
    return pa.array(map(escape_formula, names.to_pylist()), pa.string())


def _is_text(values: Any) -> bool:
    return isinstance(values, pa.StringArray | pa.LargeStringArray)


def _identifier(name: Any) -> int | str:
    """Return an id as an integer for TrajNet++, so that 7.0 becomes 7. Other ids stay text."""
    text = str(name)
    if text.lstrip("-").isdecimal() and str(int(text)) == text:
        return int(text)
    is_float = re.fullmatch(r"-?\d{1,15}\.\d*([eE][-+]?\d\d?)?", text)
    return int(float(text)) if is_float and float(text).is_integer() else text
