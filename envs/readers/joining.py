"""Join files that are parts of one recording, split by agent, by kind of agent or in time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.formats import table_of
from shiftlab.envs.readers.options import ReadOptions
from shiftlab.envs.readers.recording import Recording, read_recording
from shiftlab.envs.readers.table import Column
from shiftlab.envs.units import factor

KIND = "kind of agent"
"""The joined column of kinds. Under a usual name, it could become part of the agent key."""


def joined(parts: Sequence[Recording]) -> Recording:
    """Merge recordings into one. An id normally means the same agent in all of them.

    Agents are identified by their file too if a file has no ids, if two files have one id in
    different places at once, or if each file is of one kind and an id is of two.
    """
    if len(parts) == 1:
        return parts[0]
    first, name = parts[0], f"{parts[0].name} with {len(parts) - 1} more"
    unit = next((part.unit for part in parts if part.unit), None)
    rate = next((part.clock.rate for part in parts if part.clock.rate), None)
    stems = [PurePath(part.name).stem for part in parts]
    stems = stems if len(set(stems)) == len(stems) else [f"{s}-{n}" for n, s in enumerate(stems, 1)]
    each = [_columns(p, stem, first, unit, rate) for p, stem in zip(parts, stems, strict=True)]
    if len({own["time"].type for own in each}) > 1 and not first.clock.dated:
        each = [own | {"time": own["time"].cast(pa.float64(), safe=False)} for own in each]
    kinds = {kind for part in parts if part.kinds is not None for kind in part.kinds.tolist()}
    for part, own in zip(parts, each, strict=True) if kinds else ():
        own[KIND] = pa.array(_kinds(part)).take(part.tracks.agent)
    columns = {key: pa.chunked_array([own[key] for own in each]) for key in each[0]}
    table = table_of(name, first.format, columns)
    features = [key for key in columns if key.startswith("feature ")]

    def read(*key: str) -> Recording:
        roles: dict[str, object] = {"time" if first.clock.timed else "frame": "time", "agent": key}
        roles |= {} if "scene" in first.columns else {"scene": None}
        roles["kind"] = KIND if kinds else None
        unchanged = {kind: kind for kind in kinds}
        options = {"columns": roles, "untracked": (), "rate": rate, "kinds": unchanged}
        return read_recording(table, ReadOptions.model_validate(options), features)

    try:
        whole = read("file", "agent") if _ids_restart_by_kind(parts) else read("agent")
    except DataError:
        whole = read("file", "agent")
    return replace(
        whole,
        columns=first.columns,
        unit=unit,
        scale=next((part.scale for part in parts if part.scale), None),
        left_out=sum((part.left_out for part in parts), Counter(whole.left_out)),
        y_factor=first.y_factor,
        unit_given=first.unit_given,
        files=len(parts),
        not_kinds={name: why for part in parts for name, why in part.not_kinds.items()},
    )


def _kinds(part: Recording) -> list[str]:
    return [""] * len(part.scene_of) if part.kinds is None else part.kinds.tolist()


def _ids_restart_by_kind(parts: Sequence[Recording]) -> bool:
    """Return whether each file is of one kind, and files of different kinds share an id."""
    kind_of, shared = dict[str, str](), False
    for part in parts:
        if len(kinds := set(_kinds(part)) - {""}) != 1 or "agent" not in part.columns:
            return False
        kind, ids = kinds.pop(), part.agent_names.cast(pa.string()).to_pylist()
        shared |= {kind_of.setdefault(name, kind) for name in ids} != {kind}
    return shared


def _columns(
    part: Recording, stem: str, first: Recording, unit: str | None, rate: float | None
) -> dict[str, Column]:
    """Return a file's rows in the unit and at the rate of the joined recording."""
    tracks, clock = part.tracks, part.clock
    scale = factor(part.unit, unit) if part.unit and unit else 1.0
    other_rate = rate and clock.rate and abs(clock.rate / rate - 1) > 0.01
    for differs, what in (
        ((clock.timed, clock.dated) != (first.clock.timed, first.clock.dated), "kind of time"),
        (bool(clock.zone) != bool(first.clock.zone), "kind of time"),
        (("scene" in part.columns) != ("scene" in first.columns), "column of scenes"),
        (other_rate and not clock.timed, "rate"),
        (scale is None, "unit"),
    ):
        if differs:
            raise DataError(
                f"{first.name} and {part.name} cannot be joined: they differ in their {what}"
            )
    times = clock.written(tracks.frame)
    if other_rate and rate and clock.rate:
        times = times * (rate / clock.rate)
    names = part.agent_names if "agent" in part.columns else pa.array([stem])
    assert tracks.features is not None
    return {
        "file": pa.repeat(stem, len(times)),
        "scene": part.scene_names.cast(pa.string()).take(part.scene_of[tracks.agent]),
        "agent": names.cast(pa.string()).take(tracks.agent),
        "time": pa.array(first.clock.zoned(times)),
        "x": pa.array(np.multiply(tracks.positions[:, 0], scale or 1)),
        "y": pa.array(np.multiply(tracks.positions[:, 1], scale or 1)),
        **{f"feature {n}": pa.array(values) for n, values in enumerate(tracks.features.T)},
    }
