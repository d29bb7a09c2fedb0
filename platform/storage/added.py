"""Files that `evaluate` and `adapt` have added to a run as domains."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.envs.dataset import LATE, Dataset
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.overlap import Fingerprint, nearly_same
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.storage import migrations
from shiftlab.storage.fingerprints import FINGERPRINT, load_fingerprint
from shiftlab.storage.manifest import truth_of
from shiftlab.storage.run import Run

if TYPE_CHECKING:
    from shiftlab.storage.reader import Data


@dataclass(frozen=True)
class AddedDomain:
    name: str
    dataset: Dataset
    """With the file as its one test place, and no training scenes."""
    facts: dict[str, Any]

    @classmethod
    def of(cls, run: Run, data: Data, read: Mapping[str, Any] | None) -> AddedDomain:
        """Name the domain after the file. A name that stands for other scenes gets a number."""
        from shiftlab.storage.reader import tables_in

        reader = run.reader()
        recordings = reader.read(data, read)
        paths = [str(each) for each in tables_in(data) if isinstance(each, str | Path)]
        origin = paths[0] if paths else recordings[0].name
        stem = Path(origin).stem.strip(" *?")[:50] * bool(paths) or "data"
        splits = reader.files.added(stem, recordings, reader.standard)
        scenes, (timeline,) = splits.test[stem], splits.maker.recorded[stem].timelines
        trained = load_fingerprint(run.path / FINGERPRINT) or migrations.training_fingerprint(run)
        own = trained and Fingerprint.of([timeline], trained.cell)
        seen = bool(trained and own and trained.overlaps(own))
        seen = seen or migrations.has_old_marks(run, [each.tracks for each in recordings])
        facts: dict[str, Any] = {"digest": scenes.digest(), "truth": truth_of(scenes), "seen": seen}
        facts |= {"file": origin, "scenes": len(scenes), "agents": scenes.agents}
        facts["paths"] = [os.path.abspath(os.path.expanduser(path)) for path in paths]
        facts["where"] = str((read or {}).get("where", ""))
        if own and not reader.files.features:  # other features make another domain
            facts["sketch"] = own.sketch()
        name, earlier = _free_name(run, stem + "-seen" * seen, scenes)
        if original := next((n for n in earlier if _is_version_of(run, n, facts, timeline)), None):
            facts["version_of"] = original
        if name != stem:
            splits = reader.files.added(name, recordings, reader.standard)
        return cls(name, reader.files.shifted(splits), facts)

    def beside(self, own: Dataset) -> Dataset:
        """Return the dataset with a run's training domains."""
        return replace(self.dataset, train=own.train, validation=own.validation)

    def is_same_as(self, run: Run, place: str) -> bool:
        """Tell whether the run knows these scenes under another name."""
        digest = digests_in(run).get(place, "")
        return migrations.same_scenes(run, digest, self.dataset.splits.test[self.name])

    def is_version_of(self, run: Run, place: str) -> bool:
        """Tell whether that place is this file as it was at another time."""
        return str(self.facts.get("version_of", self.name)) == original_of(run, place)

    def record(self, run: Run, adapted: bool = False) -> None:
        """Note the file as the latest. The caller holds the run's lock."""
        known = dict(run.added)
        if f"test/{self.name}" in run.manifest["data"]:
            if adapted:  # so no later version of it is the latest any more
                for name, facts in known.items():
                    if facts.get("version_of") == self.name:
                        known[name] = facts | {"adapted": 0}
        else:
            turn = 1 + max((facts.get("adapted", 0) for facts in known.values()), default=0)
            before = known.pop(self.name, {})
            known[self.name] = before | self.facts | ({"adapted": turn} if adapted else {})
        if known:
            run.write_added(known)


def original_of(run: Run, place: str) -> str:
    """Return the name that a file had when the run first met it."""
    return str(run.added.get(place, {}).get("version_of", place))


def latest_adapted(run: Run, domain: str) -> str:
    """A file's first name stands for the version of it that was last adapted on."""
    place = domain if domain in run.added else Domain.place_in(domain)
    turns = {
        name: facts["adapted"]
        for name, facts in run.added.items()
        if original_of(run, name) == place and facts.get("adapted")
    }
    return domain.replace(place, max(turns, key=turns.__getitem__, default=place), 1)


def repeated_places(run: Run) -> set[str]:
    """Return the places that are another one again, or an earlier version of a file."""
    digests, latest = digests_in(run), {original_of(run, name): name for name in run.added}
    latest |= {name: name for name in digests if name not in run.added}  # the sweep's own stay
    sketches = run.manifest.get("sketches", {}) | {
        n: f.get("sketch", ()) for n, f in run.added.items()
    }
    firsts: dict[str, str] = {}
    for name, digest in digests.items():
        others = (sketches.get(first, ()) for first in firsts.values())
        again = name in run.added and any(nearly_same(sketches[name], each) for each in others)
        if latest[original_of(run, name)] == name and not again:
            firsts.setdefault(digest, name)
    return digests.keys() - set(firsts.values())


def digests_in(run: Run) -> dict[str, str]:
    """Return the hash of each test place and each added file."""
    parts = ((*key.split("/", 1), digest) for key, digest in run.manifest["data"].items())
    own = {name: digest for part, name, digest in parts if part == "test"}
    return own | {name: facts["digest"] for name, facts in run.added.items()}


def _free_name(run: Run, stem: str, scenes: Scenes) -> tuple[str, list[str]]:
    """Also return the names that were passed over."""
    known = digests_in(run)
    others = [*(name + LATE for name in known), *run.manifest["test_domains"]]
    taken, passed = dict.fromkeys(others, "") | known, []
    for name in (stem if number == 1 else f"{stem}-{number}" for number in count(1)):
        if name not in taken or migrations.same_scenes(run, taken[name], scenes):
            break
        passed.append(name)
    return name, passed


def _is_version_of(run: Run, name: str, facts: dict[str, Any], timeline: Timeline) -> bool:
    """It is if it has that one's path and filter, or tracks that were adapted on there."""
    source, earlier = run.experiment.source, run.added.get(name, {})
    paths = earlier.get("paths", [])
    if isinstance(source, Files) and name in source.test:
        paths = list(source.test[name].path)
    if earlier.get("where", "") != facts["where"]:
        return False
    moved = list(map(run.find, paths))
    if paths and facts["paths"] in (paths, moved):
        return True
    tuned_on = load_fingerprint(run.tuning_path(name))
    return tuned_on is not None and tuned_on.found_in([timeline])
