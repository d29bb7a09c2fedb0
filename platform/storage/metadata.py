"""What a run records about its data, so that later commands work without loading it."""

import hashlib
import io
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from shiftlab.core.errors import DamagedRun
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.tracks.overlap import MAX_HASHES, Fingerprint, TrackSummary
from shiftlab.envs.tracks.timeline import Timeline

FINGERPRINT = "fingerprint.npz"


PACE_AGENTS = 10_000
"""The mean step length (`pace`) is estimated from this many agents in each domain."""
SCENES_VERSION = 2
"""Incremented whenever the same files and settings may give different scenes."""


def data_metadata(dataset: Dataset, summary: TrackSummary) -> dict[str, Any]:
    """Return the manifest's entries about the data."""
    example = next(iter(dataset.train.values()))
    samples = (each.subsample(PACE_AGENTS).whole() for each in dataset.train.values())
    moves = [np.diff(each.positions, axis=1) for each in samples]
    return {
        "unit": example.unit,
        "channels": example.channels,
        "test_domains": [str(domain) for domain in dataset.test_domains],
        "left_out": dataset.splits.left_out,
        "data": dataset.digests(),
        "truths": {name: futures_digest(scenes) for name, scenes in dataset.splits.test.items()},
        "sizes": {
            part: {name: [len(scenes), scenes.scored_agents] for name, scenes in domains.items()}
            for part, domains in dataset.parts().items()
        },
        "pace": float(np.linalg.norm(np.concatenate(moves), axis=-1).mean()),
        "ends": dataset.splits.ends,
        "step": example.step if dataset.splits.timed else None,
        "unit_assumed": dataset.splits.unit_assumed,
        "degrees": dataset.splits.degrees,
        "magnitude": asdict(summary.magnitude),
        "sketches": {
            name: Fingerprint.of(each.timelines, summary.fingerprint.cell).sketch()
            for name, each in dataset.splits.recorded.items()
        },
    }


def summary_of(dataset: Dataset) -> TrackSummary:
    """Summarise the training tracks. For simulated data, a subsample of the scenes is used."""
    parts = [*dataset.splits.train.values(), *dataset.splits.validation.values()]
    agents = MAX_HASHES // len(parts) // (parts[0].observe + parts[0].predict) + 1
    timelines = (Timeline.of_scenes(part.subsample(agents).whole()) for part in parts)
    return dataset.splits.summary or TrackSummary.of(list(timelines))


def futures_digest(scenes: Scenes) -> str:
    """Return a hash of the scored futures. Scores are comparable if this hash is equal."""
    scenes = scenes.whole()
    futures = np.ascontiguousarray(scenes.positions[:, scenes.observe :])
    return hashlib.sha256(futures.tobytes() + scenes.sizes.tobytes()).hexdigest()


def dump_fingerprint(fingerprint: Fingerprint) -> bytes:
    buffer, limit = io.BytesIO(), np.uint64(fingerprint.limit)
    np.savez(buffer, marks=fingerprint.hashes, cell=fingerprint.cell, limit=limit)
    return buffer.getvalue()


def load_fingerprint(path: Path) -> Fingerprint | None:
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return Fingerprint(stored["marks"], float(stored["cell"]), int(stored["limit"]))
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise DamagedRun(f"{path} is damaged: {error}") from None
