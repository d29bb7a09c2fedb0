"""What a run's manifest says about its data, so that later commands can do without the data."""

from __future__ import annotations

import hashlib
from dataclasses import asdict
from typing import Any

import numpy as np

from shiftlab.envs.dataset import Dataset
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.tracks.known import Known
from shiftlab.envs.tracks.overlap import MOST_MARKS, Fingerprint
from shiftlab.envs.tracks.timeline import Timeline

PACE_AGENTS = 10_000
SCENES_VERSION = 2
"""Raised whenever the same files and settings may give other scenes than before."""


def facts_of(dataset: Dataset, known: Known) -> dict[str, Any]:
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
        "step": example.step if dataset.splits.timed else None,
        "unit_assumed": dataset.splits.unit_assumed,
        "degrees": dataset.splits.degrees,
        "magnitude": asdict(known.magnitude),
        "sketches": {
            name: Fingerprint.of(each.timelines, known.fingerprint.cell).sketch()
            for name, each in dataset.splits.maker.recorded.items()
        },
    }


def known_of(dataset: Dataset) -> Known:
    """Simulated scenes have no recordings, so an even sample of their windows stands in."""
    parts = [*dataset.splits.train.values(), *dataset.splits.validation.values()]
    agents = MOST_MARKS // len(parts) // (parts[0].observe + parts[0].predict) + 1
    return dataset.splits.known or Known.of([Timeline.of_scenes(p.thinned(agents)) for p in parts])


def truth_of(scenes: Scenes) -> str:
    """Return a hash of the futures. Scores on scenes with the same one can be compared."""
    futures = np.ascontiguousarray(scenes.positions[:, scenes.observe :])
    return hashlib.sha256(futures.tobytes() + scenes.sizes.tobytes()).hexdigest()
