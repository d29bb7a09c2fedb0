"""Check one frame of a live recording, as a user passes it."""

import math
from collections import Counter
from collections.abc import KeysView, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from shiftlab.core.errors import DataError, brief
from shiftlab.envs.readers.kinds import renamed
from shiftlab.envs.readers.names import normalize_kind
from shiftlab.envs.readers.options import MAX_KIND_LENGTH
from shiftlab.envs.scenes import Floats

MAX_AGENTS = 5000
MAX_COORDINATE = 1e12

type Id = int | float | str


class Frame(NamedTuple):
    """The A agents that were seen at one time."""

    time: float
    agents: list[Id]
    positions: Floats
    features: Floats
    kinds: list[str]
    """With "" for a kind that is unknown or not given."""

    @classmethod
    def checked(
        cls,
        channels: Sequence[str],
        renames: Mapping[str, str],
        time: object,
        agents: Any,
        positions: ArrayLike,
        kinds: Any,
        features: ArrayLike | None,
    ) -> Self:
        """Return a frame without the agents that have NaN in a position or a feature."""
        if not isinstance(time, Real) or not math.isfinite(time):
            raise DataError(f"time should be a finite number of seconds, not {brief(time)}")
        ids = _ids(agents)
        points = _table("positions", positions, len(ids), ("x", "y"))
        if features is None and channels and ids:
            raise DataError(f"The model needs features for each agent: {', '.join(channels)}")
        values: Floats = np.zeros((len(ids), len(channels)))
        if features is not None:
            values = _table("features", features, len(ids), channels)
        names = _kinds(kinds, len(ids), renames)
        seen = np.flatnonzero(~np.isnan(np.hstack([points, values])).any(1))
        ids, names = [ids[row] for row in seen], [names[row] for row in seen]
        return cls(float(time), ids, points[seen], values[seen], names)


def _listed(name: str, given: Any) -> list[Any]:
    values = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(values, str | bytes) or not isinstance(values, Sequence | KeysView):
        raise DataError(f"{name} should be a list with an entry for each agent, not {brief(given)}")
    if len(values) > MAX_AGENTS:
        raise DataError(f"A frame has {len(values):,} agents, over the limit of {MAX_AGENTS:,}")
    return [each.item() if isinstance(each, np.generic) else each for each in values]


def _ids(agents: Any) -> list[Id]:
    ids = _listed("agents", agents)
    for each in ids:
        if not isinstance(each, int | float | str) or each != each:
            raise DataError(f"An agent's id should be a number or a text, not {brief(each)}")
    if len(set(ids)) < len(ids):
        repeated, _ = Counter(ids).most_common(1)[0]
        raise DataError(f"The id {brief(repeated)} is repeated in one frame")
    return ids


def _table(name: str, given: ArrayLike, agents: int, columns: Sequence[str]) -> Floats:
    try:
        values = np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} should be an array of numbers: {error}") from None
    shape = agents, len(columns)
    if values.shape != shape and (agents or values.size):
        raise DataError(
            f"{name} should have the shape {shape}, which is a row for each agent with "
            f"{', '.join(columns) or 'nothing'}, and not {values.shape}"
        )
    if (np.abs(values) > MAX_COORDINATE).any():
        raise DataError(f"{name} should be finite and at most {MAX_COORDINATE:g}")
    return values.reshape(shape)


def _kinds(given: Any, agents: int, renames: Mapping[str, str]) -> list[str]:
    if given is None:
        return [""] * agents
    written = ["" if each is None else str(each) for each in _listed("kinds", given)]
    if len(written) != agents:
        raise DataError(f"kinds has {len(written)} entries for {agents} agents")
    names = {text: renamed(normalize_kind(text), renames) for text in set(written)}
    if max(map(len, names.values()), default=0) > MAX_KIND_LENGTH:
        raise DataError(f"A kind has over {MAX_KIND_LENGTH} characters")
    return [names[text] for text in written]
