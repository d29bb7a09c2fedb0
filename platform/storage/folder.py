"""A run folder. `docs/runs.md` describes its format."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import DamagedRun, DataError, ShiftlabError
from shiftlab.core.files import file_name
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.readers.places import files_at
from shiftlab.plugins.trust import trust
from shiftlab.storage import migrations
from shiftlab.storage.facts import SCENES_VERSION, facts_of, known_of
from shiftlab.storage.fingerprints import FINGERPRINT, dump_fingerprint
from shiftlab.storage.settings import (
    SETTINGS,
    as_yaml,
    change_paths,
    differences,
    read_settings,
    with_budget_raised,
    without_paths,
)
from shiftlab.storage.store import open_store
from shiftlab.storage.tables import ResultTable

FORMAT = 1
MANIFEST, ADDED = "run.json", "added.json"
PACKAGES = ("shiftlab", "torch", "numpy", "numba", "dgl", "ray", "optuna")


class Run:
    """The files of one experiment. All paths inside it are relative, so it can be moved."""

    def __init__(self, location: str | Path, trust_code: bool = False) -> None:
        self.trust_code = trust_code
        """Whether the user has asked to run the code of its own models, whoever wrote it."""
        self.store = store = open_store(location)
        self.path, self.location = store.path, store.location
        self.outdated: set[str] = set()
        """The added files whose scores are known to be old, and "" for its own data."""
        marked = partial(migrations.marked, self)
        self.results = ResultTable(
            store, "results.csv", ("model", "seed", "domain", "metric"), marked
        )
        self.probes = ResultTable(store, "probes.csv", ("model", "seed", "input", "name", "metric"))
        self.influences = ResultTable(
            store, "influences.csv", ("model", "seed", "domain", "block"), marked
        )
        self.curves = ResultTable(store, "curves.csv", ("model", "seed", "percent", "metric"))
        self.adaptation = ResultTable(
            store,
            "adaptation.csv",
            ("model", "seed", "domain", "method", "shots", "metric"),
            marked,
        )

    def __str__(self) -> str:
        return self.store.short_location

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @cached_property
    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise ShiftlabError(f"{self.location} is not a run folder: it has no {MANIFEST}")
        manifest: dict[str, Any] = read_json(self.path / MANIFEST)
        if manifest.get("format") != FORMAT:
            raise ShiftlabError(
                f"{self.location} has format {manifest.get('format')}, and this Shiftlab reads "
                f"format {FORMAT}. Upgrade Shiftlab to open it"
            )
        needed = ("splits",) if "splits" in manifest else ("unit", "test_domains", "data")
        if missing := [key for key in needed if key not in manifest]:
            raise DamagedRun(f"{self.path / MANIFEST} is damaged: it lacks {missing[0]}")
        return manifest

    @cached_property
    def experiment(self) -> Experiment:
        return read_settings(self.path / SETTINGS, self.manifest.get("settings"), self.find)

    @cached_property
    def added(self) -> dict[str, dict[str, Any]]:
        """What is known of each file that was added as a domain, the latest last."""
        stored = read_json(self.path / ADDED) if (self.path / ADDED).is_file() else {}
        return {name: migrations.added_facts(self, facts) for name, facts in stored.items()}

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Hold the lock, to add scores."""
        with self.store.locked():
            for name in ("manifest", "added"):  # another command may have worked meanwhile
                vars(self).pop(name, None)
            migrations.upgrade(self)
            yield

    def find(self, path: str) -> str:
        """Return where a file that the run names is now. It may have moved along with the run."""
        if os.path.isabs(path) and (made_in := self.manifest.get("folder")):
            with suppress(ValueError, DataError):
                moved = self._whole(os.path.relpath(path, made_in))
                if os.path.exists(moved) or files_at(moved):
                    return moved
        return self._whole(path)

    def check_free_for(self, experiment: Experiment) -> None:
        """Refuse a folder that holds anything but this experiment, whose budget may rise."""
        if self.exists():
            asked = change_paths(experiment.resolved(), self._whole)
            if keys := differences(with_budget_raised(self.experiment.resolved(), asked), asked):
                raise ShiftlabError(
                    f"{self.location} holds a run with other settings "
                    f"({', '.join(keys[:4])}). Choose another --out"
                )
        elif self._holds_other_files(experiment):
            raise ShiftlabError(f"{self.location} is not an empty folder. Choose another --out")

    def begin(self, experiment: Experiment, dataset: Dataset | None) -> None:
        """Record a new run, or make sure that the one to resume had the same data.

        A run of several splits has no data of its own.
        """
        for name in ("experiment", "manifest"):  # another command may have worked meanwhile
            vars(self).pop(name, None)
        self.check_free_for(experiment)
        known = None
        if self.exists():
            if dataset:
                self.check_data(dataset)
            if self.experiment.resolved() != experiment.resolved():
                self.write_yaml(SETTINGS, experiment.resolved())
                self.write_manifest(
                    self.manifest | {"settings": without_paths(experiment.resolved())}
                )
                del self.experiment
        else:
            known = dataset and known_of(dataset)
            facts = facts_of(dataset, known) if dataset and known else None
            self._create(experiment, facts or {"splits": experiment.source.holdouts()})
        if dataset and not (self.path / FINGERPRINT).is_file() and not migrations.is_old(self):
            self.store.write(
                self.path / FINGERPRINT, dump_fingerprint((known or known_of(dataset)).fingerprint)
            )
        files = dict(experiment.source.held())
        for code in (model.code for model in experiment.models.values() if model.code):
            files |= {f"{code.folder}/{name}": source for name, source in code.sources}
            trust(code, self.path)
        for name, content in files.items():
            if not (path := self.path / name).is_file() or path.read_bytes() != content:
                self.store.write(path, content)

    def _create(self, experiment: Experiment, facts: dict[str, Any]) -> None:
        installed = {package.name: package.version for package in distributions()}
        manifest = {
            "format": FORMAT,
            "versions": {"python": sys.version.split()[0]}
            | {name: installed.get(name) for name in PACKAGES},
            "folder": str(self.path),
            "scenes_version": SCENES_VERSION,
            **facts,
            "settings": without_paths(experiment.resolved()),
        }
        self.write_yaml(SETTINGS, experiment.resolved())
        self.write_manifest(manifest)

    def check_data(self, dataset: Dataset) -> None:
        if not (
            changed := differences(self.manifest["data"], migrations.digests_of(self, dataset))
        ):
            return
        what = f"The data has changed since {self.location} was made ({', '.join(changed[:4])})"
        if migrations.lacks_facts(self):
            raise ShiftlabError(
                f"{what}, or is cut or read otherwise than before 0.6.0, so new results would not "
                f"match the stored ones. {migrations.retraining(self)}"
            )
        raise ShiftlabError(
            f"{what}, so new results would not match the stored ones. "
            "Restore it, or start a new run"
        )

    def write_yaml(self, name: str, values: dict[str, Any]) -> None:
        self.store.write(self.path / name, as_yaml(values))

    def write_manifest(self, values: dict[str, Any]) -> None:
        self.store.write(self.path / MANIFEST, json.dumps(values, indent=2))
        vars(self).pop("manifest", None)

    def write_added(self, values: dict[str, dict[str, Any]]) -> None:
        self.store.write(self.path / ADDED, json.dumps(values, indent=2))
        vars(self).pop("added", None)

    def shown(self, path: Path) -> str:
        """Return the name by which a user finds one of the run's files."""
        return f"{self}/{path.relative_to(self.path).as_posix()}"

    def model_path(self, model: str, seed: int) -> Path:
        return self.path / "models" / model / f"seed-{seed}.safetensors"

    def adapted_path(self, model: str, seed: int, domain: str, shots: int) -> Path:
        folder = self.path / "adapted" / file_name(domain) / model
        return folder / f"seed-{seed}-shots-{shots}.safetensors"

    def tuning_path(self, domain: str) -> Path:
        """Where the fingerprint of the tracks that were adapted on lies."""
        return self.path / "adapted" / file_name(domain) / FINGERPRINT

    def trained(self) -> dict[str, list[int]]:
        """Return the seeds of each model that has been trained and tested."""
        experiment = self.experiment
        tested = set(self.results.read()[["model", "seed"]].itertuples(index=False, name=None))
        seeds = {
            name: [
                seed
                for seed in range(experiment.file.seeds)
                if (name, seed) in tested and self.model_path(name, seed).is_file()
            ]
            for name in experiment.models
        }
        return {name: done for name, done in seeds.items() if done}

    def _whole(self, path: str) -> str:
        return os.path.abspath(self.path / path)

    def _holds_other_files(self, experiment: Experiment) -> bool:
        """Hidden files do not count, nor do the settings of a `begin` that was cut short."""
        settings, ours = self.path / SETTINGS, as_yaml(experiment.resolved()).encode()
        others = self.store.names()
        if settings.is_file() and settings.read_bytes() == ours:
            others.discard(settings.name)
        return self.path.is_file() or bool(others)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DamagedRun(f"{path} is damaged: {error}") from None
