"""What a run's manifest says about its data, so that later commands can do without the data."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from shiftlab.envs.dataset import Dataset
from shiftlab.envs.scenes import Scenes

PACE_AGENTS = 10_000


def facts_of(dataset: Dataset) -> dict[str, Any]:
    example = next(iter(dataset.train.values()))
    moves = [
        np.diff(each.thinned(PACE_AGENTS).positions, axis=1) for each in dataset.train.values()
    ]
    return {
        "unit": example.unit,
        "channels": example.channels,
        "test_domains": [str(domain) for domain in dataset.test_domains],
        "left_out": dataset.splits.left_out,
        "data": dataset.digests(),
        "truths": {name: truth_of(scenes) for name, scenes in dataset.splits.test.items()},
        "sizes": {
            part: {name: [len(scenes), scenes.agents] for name, scenes in domains.items()}
            for part, domains in dataset.parts().items()
        },
        "pace": float(np.linalg.norm(np.concatenate(moves), axis=-1).mean()),
        "ends": dataset.splits.ends,
        "marks": dataset.splits.marks,
    }


def truth_of(scenes: Scenes) -> str:
    """Return a hash of the futures. Scores on scenes with the same one can be compared."""
    futures = np.ascontiguousarray(scenes.positions[:, scenes.observe :])
    return hashlib.sha256(futures.tobytes() + scenes.sizes.tobytes()).hexdigest()
