"""Files that `evaluate` and `adapt` have added to a run as domains."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftlab.envs.dataset import LATE, Dataset
from shiftlab.envs.overlap import shared, stretches_of
from shiftlab.envs.places import files_at
from shiftlab.runs.facts import truth_of
from shiftlab.runs.folder import Run, read_json

if TYPE_CHECKING:
    from shiftlab.runs.intake import Data

RECORD = "added.json"
SEEN_FROM = 3
"""A file with so many of the run's marks holds tracks that its models were trained on."""


@dataclass(frozen=True)
class Added:
    name: str
    dataset: Dataset
    """With the file as its one test place, and no training scenes."""
    facts: dict[str, Any]

    @classmethod
    def of(cls, run: Run, data: Data, read: Mapping[str, Any] | None) -> Added:
        """Name the domain after the file. A name that stands for other scenes gets a number."""
        from shiftlab.runs.intake import Intake
        from shiftlab.runs.weights import stored_shape

        model, seeds = next(iter(run.trained().items()))
        intake = Intake.of(run, stored_shape(run.model_path(model, seeds[0])))
        named = isinstance(data, str | Path)
        sources: Sequence[Data] = files_at(os.path.expanduser(str(data))) if named else [data]
        recordings = [intake.read(each, read) for each in sources]
        files = intake.for_recording(recordings[0])
        marks = np.array(run.manifest.get("marks", ()), np.uint64)
        seen = shared(marks, stretches_of(each.tracks for each in recordings)) >= SEEN_FROM
        origin = str(data) if named else recordings[0].name
        stem = Path(origin).stem.strip(" *?")[:50] * named or "data"
        splits = files.added(stem, recordings)
        scenes = splits.test[stem]
        facts: dict[str, Any] = {"digest": scenes.digest(), "truth": truth_of(scenes), "seen": seen}
        facts |= {"file": origin, "scenes": len(scenes), "agents": scenes.agents}
        name = _free_name(run, stem + "-seen" * seen, facts["digest"])
        if name != stem:
            splits = files.added(name, recordings)
        return cls(name, files.shifted(splits), facts)

    def beside(self, own: Dataset) -> Dataset:
        """Return the dataset with a run's training domains."""
        return replace(self.dataset, train=own.train, validation=own.validation)

    def is_same_as(self, run: Run, place: str) -> bool:
        """Tell whether the run knows these scenes under another name."""
        return _digests(run).get(place) == str(self.facts["digest"])

    def record(self, run: Run) -> None:
        """The caller holds the run's lock."""
        if f"test/{self.name}" not in run.manifest["data"]:
            known = added_files(run) | {self.name: self.facts}
            run.store.write(run.path / RECORD, json.dumps(known, indent=2))


def added_files(run: Run) -> dict[str, dict[str, Any]]:
    return dict(read_json(run.path / RECORD)) if (run.path / RECORD).is_file() else {}


def _digests(run: Run) -> dict[str, str]:
    """Return the hash of each test place and each added file."""
    parts = ((*key.split("/", 1), digest) for key, digest in run.manifest["data"].items())
    own = {name: digest for part, name, digest in parts if part == "test"}
    return own | {name: facts["digest"] for name, facts in added_files(run).items()}


def _free_name(run: Run, stem: str, digest: str) -> str:
    known = _digests(run)
    others = [*(name + LATE for name in known), *run.manifest["test_domains"]]
    taken = dict.fromkeys(others, "") | known
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if taken.get(name, digest) == digest)
