"""A run folder. `docs/runs.md` describes its format."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml

from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import read_yaml
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.errors import DataError
from shiftlab.envs.places import files_at, with_paths
from shiftlab.errors import ShiftlabError
from shiftlab.own.trust import trust
from shiftlab.runs.facts import facts_of
from shiftlab.runs.files import file_name
from shiftlab.runs.store import open_store
from shiftlab.runs.tables import Table

FORMAT = 1
MANIFEST = "run.json"
LARGEST_SETTINGS = 2**26
"""With every default and path spelled out, they are far longer than their sweep file."""
PACKAGES = ("shiftlab", "torch", "numpy", "numba", "dgl", "ray", "optuna")


class Run:
    """The files of one experiment. All paths inside it are relative, so it can be moved."""

    def __init__(self, location: str | Path, trust_code: bool = False) -> None:
        self.trust_code = trust_code
        """Whether the user has asked to run the code of its own models, whoever wrote it."""
        self.store = store = open_store(location)
        self.path, self.location = store.path, store.location
        self.results = Table(store, "results.csv", ("model", "seed", "domain", "metric"))
        self.probes = Table(store, "probes.csv", ("model", "seed", "input", "name", "metric"))
        self.influences = Table(store, "influences.csv", ("model", "seed", "domain", "block"))
        self.curves = Table(store, "curves.csv", ("model", "seed", "percent", "metric"))
        self.adaptation = Table(
            store, "adaptation.csv", ("model", "seed", "domain", "method", "shots", "metric")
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
        return manifest

    @cached_property
    def experiment(self) -> Experiment:
        _ = self.manifest  # an unknown format is a better message than an unknown key
        values = read_yaml(self.path / "settings.yaml", LARGEST_SETTINGS)
        return Experiment.of(self._with_paths(values, self.find), stored=True)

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
            stored = _with_budget_raised(self.experiment, experiment)
            if keys := _differences(stored, self._with_paths(experiment.resolved(), self._whole)):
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
        vars(self).pop("experiment", None)  # another command may have worked since it was read
        self.check_free_for(experiment)
        if self.exists():
            if dataset:
                self.check_data(dataset)
            if self.experiment.resolved() != experiment.resolved():
                self.write_yaml("settings.yaml", experiment.resolved())
                del self.experiment
        else:
            self._create(experiment, dataset)
        files = dict(experiment.source.held())
        for code in (model.code for model in experiment.models.values() if model.code):
            files |= {f"{code.folder}/{name}": source for name, source in code.sources}
            trust(code, self.path)
        for name, content in files.items():
            if not (path := self.path / name).is_file() or path.read_bytes() != content:
                self.store.write(path, content)

    def _create(self, experiment: Experiment, dataset: Dataset | None) -> None:
        installed = {package.name: package.version for package in distributions()}
        manifest = {
            "format": FORMAT,
            "versions": {"python": sys.version.split()[0]}
            | {name: installed.get(name) for name in PACKAGES},
            "folder": str(self.path),
            **(facts_of(dataset) if dataset else {"splits": experiment.source.holdouts()}),
        }
        self.write_yaml("settings.yaml", experiment.resolved())
        self.store.write(self.path / MANIFEST, json.dumps(manifest, indent=2))

    def check_data(self, dataset: Dataset) -> None:
        if changed := _differences(self.manifest["data"], dataset.digests()):
            raise ShiftlabError(
                f"The data has changed since {self.location} was made ({', '.join(changed[:4])}), "
                "so new results would not match the stored ones. Restore it, or start a new run"
            )

    def write_yaml(self, name: str, values: dict[str, Any]) -> None:
        self.store.write(self.path / name, _yaml(values))

    def shown(self, path: Path) -> str:
        """Return the name by which a user finds one of the run's files."""
        return f"{self}/{path.relative_to(self.path).as_posix()}"

    def model_path(self, model: str, seed: int) -> Path:
        return self.path / "models" / model / f"seed-{seed}.safetensors"

    def adapted_path(self, model: str, seed: int, domain: str, shots: int) -> Path:
        folder = self.path / "adapted" / file_name(domain) / model
        return folder / f"seed-{seed}-shots-{shots}.safetensors"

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

    def _with_paths(self, values: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
        data = values.get("data")
        return values | {"data": with_paths(data, change)} if isinstance(data, dict) else values

    def _holds_other_files(self, experiment: Experiment) -> bool:
        """Hidden files do not count, nor do the settings of a `begin` that was cut short."""
        settings, ours = self.path / "settings.yaml", _yaml(experiment.resolved()).encode()
        others = self.store.names()
        if settings.is_file() and settings.read_bytes() == ours:
            others.discard(settings.name)
        return self.path.is_file() or bool(others)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ShiftlabError(f"{path} is damaged: {error}") from None


def _yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _with_budget_raised(stored: Experiment, asked: Experiment) -> dict[str, Any]:
    """Return the stored settings, with as many trials and seeds as asked for if that is more."""
    values = stored.resolved()
    values["seeds"] = max(stored.file.seeds, asked.file.seeds)
    for name in stored.models.keys() & asked.models.keys():
        if 0 < stored.models[name].trials < asked.models[name].trials:
            values["models"][name]["trials"] = asked.models[name].trials
    return values


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [key]
    return [
        found
        for name in old | new
        for found in _differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    ]
