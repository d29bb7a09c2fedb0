"""How stored runs differ from what today's code uses. No other module knows that.

Runs from before 0.6.0 lack some facts about their data, and their scenes may not be today's:
resampling let later samples into the past, files kept their own rates, and some units went unread.
Scores on scenes that have changed get `OLD` after their domain's name, and so never meet new ones.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from shiftlab.core.errors import USER_ERRORS, DataError, MissingData
from shiftlab.envs.dataset import LATE, Dataset
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.known import Known
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.overlap import Fingerprint, mixed
from shiftlab.envs.tracks.tracks import Tracks
from shiftlab.storage.folder import RunFolder
from shiftlab.storage.manifest import SCENES_VERSION, known_of
from shiftlab.storage.settings import differences

if TYPE_CHECKING:
    from shiftlab.storage.reader import RunReader

OLD = " (before 0.6.0)"
OLD_SCORES = (
    f"Scores marked{OLD} are old: they are on scenes that are now cut or read otherwise, or "
    "whose files have changed, and may be too good."
)
RECORDED = ("files", "eth-ucy", "nba")
STORED_NAMES = {
    "backward_lstm": "backwards",
    "classifier": "judge",
    "distances": "reach",
    "dynamics": "law",
    "edge_update": "reconsider",
    "forward_lstm": "forwards",
    "head_logits": "odds",
    "key_query": "ask",
    "margins": "slack",
    "max_log_scale": "limit",
    "max_score": "reach",
    "normalizer": "ruler",
    "project": "widen",
    "std": "spread",
    "transform": "viewer",
    "update_memory": "renew",
    "vectors": "scorers",
}
"""The attributes of built-in models that format 1 stores under another name."""
T = TypeVar("T")


def stored_key(key: str) -> str:
    """Return the name in a weights file of a key of a built-in model's `state_dict`."""
    return ".".join(STORED_NAMES.get(part, part) for part in key.split("."))


def state_for(keys: Iterable[str], stored: Mapping[str, T]) -> dict[str, T]:
    """Return stored tensors under the keys that a model has for them."""
    current = {stored_key(key): key for key in keys if key not in stored}
    return {current.get(name, name): tensor for name, tensor in stored.items()}


def is_old(run: RunFolder) -> bool:
    return bool(run.manifest.get("scenes_version", 1) < SCENES_VERSION)


def lacks_facts(run: RunFolder) -> bool:
    """Tell whether it was made before 0.6.0. Unlike `is_old`, this still holds after `upgrade`."""
    return "step" not in run.manifest


def retraining(run: RunFolder) -> str:
    return f"For new scores, train again: give the sweep of {run} another --out"


def marked(run: RunFolder, domain: str) -> str:
    """Return the name under which a stored domain's scores stand."""
    if domain.endswith(OLD) or not is_old(run):
        return domain
    source, own = run.experiment.source.source, domain in run.manifest.get("test_domains", ())
    parsed = Domain.named(domain)
    added = {domain.removesuffix(LATE), *parsed.places} & (run.added.keys() | run.outdated) - {""}
    replayed = "speed" in dict(parsed.shifts) and not own and (added or source in RECORDED)
    changed = (added or {""}) & run.outdated or (source == "nba" and not added)
    return domain + OLD * bool(changed or replayed)


def check_scenes(run: RunFolder) -> None:
    """Find out which of an old run's scenes have changed, as far as its files are at hand."""
    if not (run.exists() and is_old(run)) or run.experiment.source.holdouts():
        return
    source = run.experiment.source
    resampled = getattr(source, "step", None) is not None and source.source in ("files", "nba")
    known = None
    if isinstance(source, Files):
        try:
            if changed_data(run, dataset := source.load()):
                run.outdated.add("")
            else:
                known = dataset.splits.known
        except USER_ERRORS as error:
            if resampled or not isinstance(error, MissingData):
                run.outdated.add("")
    if not (run.added and run.trained()):
        return
    from shiftlab.storage.reader import RunReader

    reader = RunReader.of(run, data_facts(run))
    for name, facts in run.added.items():
        if not _is_unchanged(run, reader, facts, known, otherwise=not resampled):
            run.outdated.add(name)


def upgrade(run: RunFolder) -> None:
    """Store the marks before any new score. The caller holds the lock. It may be cut short."""
    if not is_old(run):
        return
    check_scenes(run)
    for table in (run.results, run.influences, run.adaptation):
        if (rows := table.read()).domain.str.endswith(OLD).any():
            table.write(rows)
    if run.added:
        run.write_added({n + OLD * (n in run.outdated): each for n, each in run.added.items()})
    run.write_manifest(run.manifest | {"scenes_version": SCENES_VERSION})


def changed_data(run: RunFolder, dataset: Dataset) -> list[str]:
    """Return the parts of the data whose hashes differ from those that the run has stored."""
    if not lacks_facts(run):
        return differences(run.manifest["data"], dataset.digests())
    parts = dataset.parts().items()
    old = {
        f"{part}/{name}": _digest(run, each) for part, own in parts for name, each in own.items()
    }
    return differences(run.manifest["data"], old)


def same_scenes(run: RunFolder, digest: str, scenes: Scenes) -> bool:
    return digest == scenes.digest() or (lacks_facts(run) and digest == _digest(run, scenes))


def added_facts(run: RunFolder, stored: dict[str, Any]) -> dict[str, Any]:
    """An old run has noted a file as it was typed, from a folder above the run."""
    if "paths" in stored:
        return stored
    found = (os.path.join(folder, stored["file"]) for folder in run.path.parents)
    here = os.path.abspath(stored["file"])
    return stored | {"paths": [next((path for path in found if os.path.exists(path)), here)]}


def data_facts(run: RunFolder) -> dict[str, Any]:
    """Return the manifest, with what an old one lacks read from the training files."""
    manifest, source = run.manifest, run.experiment.source
    if not lacks_facts(run):
        return manifest
    pace = manifest.get("pace")
    facts = {
        "step": getattr(source, "step", None),
        "unit_assumed": False,
        "degrees": False,
        "magnitude": pace and asdict(Magnitude(pace, 0, 0)),
    }
    if isinstance(source, Files):
        with suppress(DataError):
            read = source.recordings({("train", name): each for name, each in source.train.items()})
            standard = source.standard_for(read)
            facts |= {"step": standard.step, "unit_assumed": standard.unit_assumed}
            # Where a stated unit went unread, the models have learned the numbers of that unit.
            if manifest["unit"] == "m" and not (source.unit or source.scale):
                facts["unit"] = standard.unit
            first = next(iter(read.values()))[0]
            facts["magnitude"] = asdict(Magnitude.of(standard.timeline(first)))
    return manifest | facts


def training_fingerprint(run: RunFolder) -> Fingerprint | None:
    """Make the fingerprint that an old run lacks, if its data is at hand."""
    if run.experiment.source.source in RECORDED:
        with suppress(DataError):
            return known_of(run.experiment.source.load()).fingerprint
    return None


def has_old_marks(run: RunFolder, recordings: list[Tracks]) -> bool:
    """Tell whether tracks hold three of the few hashes that 0.5.0 kept of its training files."""
    marks, found = np.array(run.manifest.get("marks", ()), np.uint64), 0
    for tracks in recordings if len(marks) else ():
        x, y = tracks.positions.astype(np.float64, copy=False).view(np.uint64).T
        hashes = mixed(mixed(tracks.frame.view(np.uint64), x), y)
        for length in (1, 2, 4):
            hashes = mixed(hashes[:-length], hashes[length:])
        found += int(np.isin(marks, hashes).sum())
    return found >= 3


def _digest(run: RunFolder, scenes: Scenes) -> str:
    """Without `data.step`, the scenes of files were labelled 0.4 s, whatever their rate."""
    source = run.experiment.source
    return (
        replace(scenes, step=0.4) if isinstance(source, Files) and not source.step else scenes
    ).digest()


def _is_unchanged(
    run: RunFolder, reader: RunReader, facts: dict[str, Any], known: Known | None, otherwise: bool
) -> bool:
    """Tell whether an added file gives the same scenes, and is still as unseen as it seemed."""
    try:
        recordings = reader.read(facts["paths"], None)
    except DataError:  # it is gone, or took settings that the run has not kept
        return otherwise
    try:
        splits = reader.files.added("", recordings, reader.standard)
    except DataError:
        return False
    timelines = splits.maker.recorded[""].timelines
    leaked = known and not facts["seen"] and known.fingerprint.found_in(timelines)
    return not leaked and same_scenes(run, facts["digest"], splits.test[""])
