"""Compatibility with runs and weights of earlier releases. All of it is in this module.

A run keeps the behaviour that it was made with: see `NEW_DEFAULTS`.

Runs from before 0.6.0 lack some metadata, and their files may give different scenes today:
resampling leaked later samples into the history, files kept their own rates, and some units were
ignored. Where scenes changed, the domain gets the suffix `OLD`, so old and new scores never mix.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shiftlab.config.experiment import Experiment
from shiftlab.config.search import Search
from shiftlab.core.errors import USER_ERRORS, DataError, MissingData
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import LATE, Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.catalog import SOURCES, source_class
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.overlap import Fingerprint, TrackSummary, mix_hashes
from shiftlab.envs.tracks.timeline import Tracks
from shiftlab.models.catalog import MODELS, kind_of
from shiftlab.models.grin.settings import GrinSettings
from shiftlab.models.settings import BackboneSettings, Settings, Training
from shiftlab.storage.folder import RunFolder, read_json
from shiftlab.storage.metadata import SCENES_VERSION, summary_of
from shiftlab.storage.settings import Values, differences

if TYPE_CHECKING:
    from shiftlab.storage.reader import RunReader


class NewDefault(NamedTuple):
    """A setting whose default is not what the releases before it did."""

    owner: type[Source] | type[Settings] | type[Search]
    """It applies to the subclasses too."""
    key: str
    """A source's may be dotted."""
    before: Any
    """The value with which everything is as it was."""
    existed: bool = False
    """Whether those releases had the setting, and only its default has changed."""


NEW_DEFAULTS = (
    NewDefault(Source, "partial", False),
    NewDefault(Files, "columns.kind", None),
    NewDefault(BackboneSettings, "marginal_heads", False),
    NewDefault(BackboneSettings, "roughness", False),
    NewDefault(BackboneSettings, "guess", 0.1, existed=True),
    NewDefault(Training, "size_weight", 0.0),
    NewDefault(Source, "replay", False),
    NewDefault(BackboneSettings, "memory", False),
    NewDefault(BackboneSettings, "mixture", False),
    NewDefault(BackboneSettings, "hide_kinds", 0.0),
    NEW_SEARCH := NewDefault(Search, "trials", 8, existed=True),  # and more settings to search
    NewDefault(GrinSettings, "posterior_draws", 4),
)
"""Settings files, weights, checkpoints and resumed sweeps all follow this table.

Only append to it: a run's manifest records how many rows there were when the run was made.
"""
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


def defaults_since(run: RunFolder) -> tuple[NewDefault, ...]:
    """Return the defaults that are newer than the run."""
    return NEW_DEFAULTS[run.manifest.get("defaults_version", 0) :]


def completed(values: Values, owner: type, newer: Iterable[NewDefault] | None = None) -> Values:
    """Give the settings that a source's or a model's values lack their earlier value."""
    for each in NEW_DEFAULTS if newer is None else newer:
        if issubclass(owner, each.owner):
            values = _with_default(values, each.key, each.before)
    return values


def as_before(values: Values, newer: Iterable[NewDefault] | None = None) -> Values:
    """Return a model's values without the added settings that have their earlier value."""
    rows = NEW_DEFAULTS if newer is None else newer
    added = [(r.key, r.before) for r in rows if issubclass(r.owner, Settings) and not r.existed]
    return {key: value for key, value in values.items() if (key, value) not in added}


def migrated_settings(run: RunFolder, values: Values) -> Values:
    """Return the values of a run's `settings.yaml`, with the settings that the run lacks."""
    newer, data = defaults_since(run), values["data"]

    def model(name: str, own: Values) -> Values:
        if "model" in own or not (kind := kind_of(name)):
            return as_before(own, newer)  # a user's class is unknown until its code may run
        return completed(own, MODELS[kind].settings, newer)

    if data.get("source") in SOURCES:
        data = completed(data, source_class(data["source"]), newer)
    return values | {"data": data, "models": {n: model(n, m) for n, m in values["models"].items()}}


def resumed(run: RunFolder, experiment: Experiment) -> Experiment:
    """Take the settings whose defaults are newer from the run, unless the sweep sets them."""
    if not (run.exists() and (newer := defaults_since(run))):
        return experiment
    file, source = experiment.file, experiment.source
    models, entries = dict(experiment.models), dict(file.models)
    for name in [name for name in models if name in run.experiment.models]:
        plan, stored, own = models[name], run.experiment.models[name], entries.get(name) or {}
        earlier = completed({}, type(plan.settings), newer).items()
        fixed = {k: v for k, v in asdict(stored.settings).items() if k not in stored.space}
        kept = {key: fixed.get(key, old) for key, old in earlier if key not in file.training | own}
        if NEW_SEARCH in newer:
            added = plan.space.keys() - stored.space.keys() - (file.training | own).keys()
            kept |= {key: fixed[key] for key in plan.space if key in added and key in fixed}
            asked = "trials" in own or file.search.trials is not None or file.search.minutes
            plan = replace(plan, trials=plan.trials if asked else min(plan.trials, stored.trials))
        space = {k: v for k, v in plan.space.items() if k not in kept or k in stored.space}
        settings, trials = replace(plan.settings, **kept), plan.trials if space else 0
        models[name] = replace(plan, settings=settings, space=space, trials=trials)
        entries[name] = own | kept
    given = {key: getattr(source, key) for key in source.model_fields_set}
    source = source.model_copy(update=completed(given, type(source), newer))
    data = completed(file.data, type(source), newer)
    return Experiment(file.model_copy(update={"data": data, "models": entries}), source, models)


def trial_record(stored: Values) -> Values:
    """Return a trial's record. Before 0.10.0, a trial was one training of full length."""
    if "trainings" in stored:
        return stored
    result = {"divisor": 1, "seed": 0, "seconds": stored["seconds"], "blocks": []}
    complete = stored["state"] == "complete"
    return stored | {"trainings": [result | {"score": min(stored["curve"])}] if complete else []}


def earlier_choices(run: RunFolder) -> dict[str, Values]:
    """Return the choice behind the final models from before 0.10.0: the trial that scored best."""
    if NEW_SEARCH not in defaults_since(run):
        return {}
    records, choices = list(map(read_json, run.path.glob("trials/[0-9]*.json"))), {}
    for name in run.trained():
        ended = [t for t in records if t["model"] == name and t["state"] != "running"]
        if scores := [(min(t["curve"]), t["number"]) for t in ended if t["state"] == "complete"]:
            choices[name] = {"trial": min(scores)[1], "trials": len(ended)}
    return choices


def stored_key(key: str) -> str:
    """Return the name in a weights file of a key of a built-in model's `state_dict`."""
    return ".".join(STORED_NAMES.get(part, part) for part in key.split("."))


def state_for[T](keys: Collection[str], stored: Mapping[str, T]) -> dict[str, T]:
    """Rename stored tensors to a model's `state_dict` keys, where they differ by `STORED_NAMES`."""
    current = {stored_key(key): key for key in keys} | {key: key for key in keys}
    # A user's model stores its own attributes as they are, also around a built-in layer.
    return {current.get(k) or current.get(stored_key(k), k): tensor for k, tensor in stored.items()}


def is_old(run: RunFolder) -> bool:
    """Return whether the run is from before 0.6.0 and has not been upgraded."""
    return bool(run.manifest.get("scenes_version", 1) < SCENES_VERSION)


def lacks_metadata(run: RunFolder) -> bool:
    """Return whether the run is from before 0.6.0, upgraded or not."""
    return "step" not in run.manifest


def retraining_advice(run: RunFolder) -> str:
    return f"For new scores, train again: give the sweep of {run} another --out"


def domain_name(run: RunFolder, domain: str) -> str:
    """Return a stored domain's name, with `OLD` appended if its scenes have changed."""
    if domain.endswith(OLD) or not is_old(run):
        return domain
    source, in_sweep = run.experiment.source.source, domain in run.manifest.get("test_domains", ())
    parsed = Domain.named(domain)
    added = {domain.removesuffix(LATE), *parsed.places} & (run.added.keys() | run.outdated) - {""}
    speed_shift = "speed" in dict(parsed.shifts) and not in_sweep and (added or source in RECORDED)
    changed = (added or {""}) & run.outdated or (source == "nba" and not added)
    return domain + OLD * bool(changed or speed_shift)


def check_scenes(run: RunFolder) -> None:
    """Fill `run.outdated` for an old run, as far as its files are available."""
    if not (run.exists() and is_old(run)) or run.experiment.source.holdouts():
        return
    source = run.experiment.source
    resampled = getattr(source, "step", None) is not None and source.source in ("files", "nba")
    summary = None
    if isinstance(source, Files):
        try:
            if changed_data(run, dataset := source.load()):
                run.outdated.add("")
            else:
                summary = dataset.splits.summary
        except USER_ERRORS as error:
            if resampled or not isinstance(error, MissingData):
                run.outdated.add("")
    if not (run.added and run.trained()):
        return
    from shiftlab.storage.reader import RunReader

    reader = RunReader(run, complete_manifest(run), None)
    for name, entry in run.added.items():
        if not _is_unchanged(run, reader, entry, summary, default=not resampled):
            run.outdated.add(name)


def upgrade(run: RunFolder) -> None:
    """Write the `OLD` suffixes to disk. The caller holds the lock. Safe to interrupt."""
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
    return differences(run.manifest["data"], dataset.digests(partial(_digest, run)))


def same_scenes(run: RunFolder, digest: str, scenes: Scenes) -> bool:
    """Return whether a stored hash is of these scenes. An earlier release read no kinds."""
    if digest == scenes.digest():
        return True
    before_kinds = any(each.key == "columns.kind" for each in defaults_since(run))
    return before_kinds and digest == _digest(run, replace(scenes, kind=None))


def added_entry(run: RunFolder, stored: dict[str, Any]) -> dict[str, Any]:
    """Add `paths` to an old `added.json` entry, whose `file` is relative to a parent folder."""
    if "paths" in stored:
        return stored
    found = (os.path.join(folder, stored["file"]) for folder in run.path.parents)
    here = os.path.abspath(stored["file"])
    return stored | {"paths": [next((path for path in found if os.path.exists(path)), here)]}


def complete_manifest(run: RunFolder) -> dict[str, Any]:
    """Return the manifest. What an old one lacks is read from the training files."""
    manifest, source = run.manifest, run.experiment.source
    if not lacks_metadata(run):
        return manifest
    pace = manifest.get("pace")
    missing = {
        "step": getattr(source, "step", None),
        "unit_assumed": False,
        "degrees": False,
        "magnitude": pace and asdict(Magnitude(pace, 0, 0)),
    }
    if isinstance(source, Files):
        with suppress(DataError):
            read = source.recordings({("train", name): each for name, each in source.train.items()})
            units = source.units_for(read)
            missing |= {"step": units.step, "unit_assumed": units.unit_assumed}
            # If a file's unit was ignored, the models were trained on values in that unit.
            if manifest["unit"] == "m" and not (source.unit or source.scale):
                missing["unit"] = units.unit
            first = next(iter(read.values()))[0]
            missing["magnitude"] = asdict(Magnitude.of(units.timeline(first)))
    return manifest | missing


def training_fingerprint(run: RunFolder) -> Fingerprint | None:
    """Compute the fingerprint that an old run lacks, if its data is available."""
    if run.experiment.source.source in RECORDED:
        with suppress(DataError):
            return summary_of(run.experiment.source.load()).fingerprint
    return None


def matches_legacy_hashes(run: RunFolder, recordings: list[Tracks]) -> bool:
    """Return whether tracks contain three of the hashes that 0.5.0 stored for training files."""
    stored, matches = np.array(run.manifest.get("marks", ()), np.uint64), 0
    for tracks in recordings if len(stored) else ():
        x, y = tracks.positions.astype(np.float64, copy=False).view(np.uint64).T
        hashes = mix_hashes(mix_hashes(tracks.frame.view(np.uint64), x), y)
        for length in (1, 2, 4):
            hashes = mix_hashes(hashes[:-length], hashes[length:])
        matches += int(np.isin(stored, hashes).sum())
    return matches >= 3


def _with_default(values: Values, key: str, default: Any) -> Values:
    first, _, rest = key.partition(".")
    if rest:
        return values | {first: _with_default(values.get(first, {}), rest, default)}
    return values | {key: values.get(key, default)}


def _digest(run: RunFolder, scenes: Scenes) -> str:
    """Hash scenes as the run did. Before 0.6.0, files without `data.step` were labelled 0.4 s."""
    source = run.experiment.source
    if lacks_metadata(run) and isinstance(source, Files) and not source.step:
        scenes = replace(scenes, step=0.4)
    return scenes.digest()


def _is_unchanged(
    run: RunFolder,
    reader: RunReader,
    entry: dict[str, Any],
    summary: TrackSummary | None,
    default: bool,
) -> bool:
    """Return whether an added file gives the same scenes, with no newly found training overlap."""
    try:
        recordings = reader.read(entry["paths"], None)
    except DataError:  # it is missing, or needs read options that the run did not store
        return default
    try:
        splits = reader.files.added("", recordings, reader.units)
    except DataError:
        return False
    timelines = splits.recorded[""].timelines
    leaked = summary and not entry["seen"] and summary.fingerprint.found_in(timelines)
    return not leaked and same_scenes(run, entry["digest"], splits.test[""])
