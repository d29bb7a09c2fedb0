"""Files that `evaluate` and `adapt` have added to a run as domains."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

from shiftlab.core.tables import Data, as_tables
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import LATE, Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.overlap import Fingerprint, nearly_same
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.storage import migrations
from shiftlab.storage.metadata import (
    FINGERPRINT,
    dump_fingerprint,
    futures_digest,
    load_fingerprint,
)
from shiftlab.storage.run import Run


@dataclass(frozen=True)
class AddedDomain:
    """A file that is read as a new test domain of a run."""

    name: str
    dataset: Dataset
    """Has the file as its only test place, and no training scenes."""
    metadata: dict[str, Any]
    """Its entry in `added.json`."""

    @classmethod
    def of(cls, run: Run, data: Data, read: Mapping[str, Any] | None) -> Self:
        """Read the data and name the domain after the file, with a number if that is taken."""
        reader = run.reader()
        recordings = reader.read(data, read)
        paths = [str(each) for each in as_tables(data) if isinstance(each, str | Path)]
        origin = paths[0] if paths else recordings[0].name
        stem = Path(origin).stem.strip(" *?")[:50] * bool(paths) or "data"
        splits = reader.files.added(stem, recordings, reader.units)
        scenes, (timeline,) = splits.test[stem], splits.recorded[stem].timelines
        trained = load_fingerprint(run.path / FINGERPRINT) or migrations.training_fingerprint(run)
        fingerprint = trained and Fingerprint.of([timeline], trained.cell)
        seen = bool(trained and fingerprint and trained.overlaps(fingerprint))
        seen = seen or migrations.matches_legacy_hashes(run, [each.tracks for each in recordings])
        entry: dict[str, Any] = {
            "digest": scenes.digest(),
            "truth": futures_digest(scenes),
            "seen": seen,
            "file": origin,
            "scenes": len(scenes),
            "agents": scenes.scored_agents,
            "paths": [os.path.abspath(os.path.expanduser(path)) for path in paths],
            "where": str((read or {}).get("where", "")),
        }
        if fingerprint and not reader.files.features:  # equal tracks may differ in their features
            entry["sketch"] = fingerprint.sketch()
        name, earlier = _free_name(run, stem + "-seen" * seen, scenes)
        if original := next((n for n in earlier if _is_version_of(run, n, entry, timeline)), None):
            entry["version_of"] = original
        if name != stem:
            splits = reader.files.added(name, recordings, reader.units)
        return cls(name, reader.files.shifted(splits), entry)

    def with_training_data(self, run_data: Dataset) -> Dataset:
        """Return the dataset with a run's training domains."""
        return replace(self.dataset, train=run_data.train, validation=run_data.validation)

    def is_same_as(self, run: Run, place: str) -> bool:
        """Return whether the run's domain `place` has exactly these scenes."""
        digest = _digests(run).get(place, "")
        return migrations.same_scenes(run, digest, self.dataset.splits.test[self.name])

    def is_version_of(self, run: Run, place: str) -> bool:
        """Return whether `place` is another version of this file."""
        return str(self.metadata.get("version_of", self.name)) == original_of(run, place)

    def record(self, run: Run, adapted: bool = False) -> None:
        """Store the file as the latest entry of `added.json`. The caller holds the lock."""
        entries = dict(run.added)
        if f"test/{self.name}" in run.manifest["data"]:
            if adapted:  # the sweep's own file is now the version that was adapted on last
                for name, entry in entries.items():
                    if entry.get("version_of") == self.name:
                        entries[name] = entry | {"adapted": 0}
        else:
            order = 1 + max((entry.get("adapted", 0) for entry in entries.values()), default=0)
            before = entries.pop(self.name, {})
            entries[self.name] = before | self.metadata | ({"adapted": order} if adapted else {})
        if entries:
            run.write_added(entries)


def original_of(run: Run, place: str) -> str:
    """Return the name of the first version of a file."""
    return str(run.added.get(place, {}).get("version_of", place))


def latest_adapted(run: Run, domain: str) -> str:
    """Replace a file's name in `domain` by that of its version that was adapted on last."""
    place = domain if domain in run.added else Domain.place_in(domain)
    orders = {
        name: entry["adapted"]
        for name, entry in run.added.items()
        if original_of(run, name) == place and entry.get("adapted")
    }
    return domain.replace(place, max(orders, key=orders.__getitem__, default=place), 1)


def inherited_fingerprints(run: Run, domain: str) -> list[Fingerprint]:
    """Return the tracks that models had been adapted on before they were adapted to a domain."""
    paths = sorted(run.adaptation_fingerprint_path(domain).parent.glob(f"*-{FINGERPRINT}"))
    return [found for path in paths if (found := load_fingerprint(path))]


def adaptation_fingerprints(run: Run, domain: str) -> list[Fingerprint]:
    """Return all tracks that the models which were adapted to a domain have learned from."""
    own = load_fingerprint(run.adaptation_fingerprint_path(domain))
    return [*filter(None, [own]), *inherited_fingerprints(run, domain)]


def inherit_fingerprints(run: Run, earlier: str, domain: str) -> None:
    """Record that models which were adapted to `earlier` go on to `domain`."""
    for each in adaptation_fingerprints(run, earlier):
        name = f"{hashlib.sha256(each.hashes.tobytes()).hexdigest()[:16]}-{FINGERPRINT}"
        path = run.adaptation_fingerprint_path(domain).with_name(name)
        run.store.write(path, dump_fingerprint(each))


def repeated_places(run: Run) -> set[str]:
    """Return the places that duplicate another one, or are an outdated version of a file."""
    digests, latest = _digests(run), {original_of(run, name): name for name in run.added}
    latest |= {name: name for name in digests if name not in run.added}  # keep the sweep's own
    sketches = {name: entry.get("sketch", ()) for name, entry in run.added.items()}
    sketches = run.manifest.get("sketches", {}) | sketches
    kept: dict[str, str] = {}
    for name, digest in digests.items():
        others = (sketches.get(other, ()) for other in kept.values())
        similar = name in run.added and any(nearly_same(sketches[name], each) for each in others)
        if latest[original_of(run, name)] == name and not similar:
            kept.setdefault(digest, name)
    return digests.keys() - set(kept.values())


def _digests(run: Run) -> dict[str, str]:
    """Return the hash of each test place and each added file."""
    parts = ((*key.split("/", 1), digest) for key, digest in run.manifest["data"].items())
    tests = {name: digest for part, name, digest in parts if part == "test"}
    return tests | {name: entry["digest"] for name, entry in run.added.items()}


def _free_name(run: Run, stem: str, scenes: Scenes) -> tuple[str, list[str]]:
    """Return the first name that is free or has these scenes, and the names skipped before it."""
    digests = _digests(run)
    others = [*(name + LATE for name in digests), *run.manifest["test_domains"]]
    taken, skipped = dict.fromkeys(others, "") | digests, []
    for name in (stem if number == 1 else f"{stem}-{number}" for number in count(1)):
        if name not in taken or migrations.same_scenes(run, taken[name], scenes):
            break
        skipped.append(name)
    return name, skipped


def _is_version_of(run: Run, name: str, entry: dict[str, Any], timeline: Timeline) -> bool:
    """Return whether a file has the filter of `name`, and its paths or its adaptation tracks."""
    source, earlier = run.experiment.source, run.added.get(name, {})
    paths = earlier.get("paths", [])
    if isinstance(source, Files) and name in source.test:
        paths = list(source.test[name].path)
    if earlier.get("where", "") != entry["where"]:
        return False
    moved = list(map(run.find, paths))
    if paths and entry["paths"] in (paths, moved):
        return True
    adapted_on = load_fingerprint(run.adaptation_fingerprint_path(name))
    return adapted_on is not None and adapted_on.found_in([timeline])
