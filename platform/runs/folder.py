"""A run folder. `docs/runs.md` describes its format."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import read_yaml
from shiftlab.envs.dataset import Dataset
from shiftlab.errors import ShiftlabError
from shiftlab.runs.files import file_name, write
from shiftlab.runs.tables import Table

FORMAT = 1
MANIFEST = "run.json"
LOCK = ".lock"
PACKAGES = ("shiftlab", "torch", "numpy", "numba", "dgl", "ray", "optuna")


class Run:
    """The files of one experiment. All paths inside it are relative, so it can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.results = Table(self.path / "results.csv", ("model", "seed", "domain", "metric"))
        self.probes = Table(self.path / "probes.csv", ("model", "seed", "input", "name", "metric"))
        self.influences = Table(self.path / "influences.csv", ("model", "seed", "domain", "block"))
        self.adaptation = Table(
            self.path / "adaptation.csv", ("model", "seed", "domain", "method", "shots", "metric")
        )

    @property
    def short_path(self) -> Path:
        """The path from the working directory, if the run lies below it."""
        here = Path.cwd()
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @cached_property
    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise ShiftlabError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        manifest: dict[str, Any] = read_json(self.path / MANIFEST)
        if manifest.get("format") != FORMAT:
            raise ShiftlabError(
                f"{self.path} has format {manifest.get('format')}, and this Shiftlab reads format "
                f"{FORMAT}. Upgrade Shiftlab to open it"
            )
        return manifest

    @cached_property
    def experiment(self) -> Experiment:
        _ = self.manifest  # an unknown format is a better message than an unknown key
        return Experiment.of(read_yaml(self.path / "settings.yaml"))

    def check_free_for(self, experiment: Experiment) -> None:
        """Refuse a folder that holds anything but this very experiment."""
        if self.exists():
            if keys := _differences(self.experiment.resolved(), experiment.resolved()):
                raise ShiftlabError(
                    f"{self.path} holds a run with other settings ({', '.join(keys[:4])}). "
                    "Choose another --out"
                )
        elif self._holds_other_files(experiment):
            raise ShiftlabError(f"{self.path} is not an empty folder. Choose another --out")

    def begin(self, experiment: Experiment, dataset: Dataset) -> None:
        """Record a new run, or make sure that the one to resume had the same data."""
        self.check_free_for(experiment)
        if self.exists():
            self.check_data(dataset)
            return
        example = next(iter(dataset.train.values()))
        installed = {package.name: package.version for package in distributions()}
        manifest = {
            "format": FORMAT,
            "versions": {"python": sys.version.split()[0]}
            | {name: installed.get(name) for name in PACKAGES},
            "unit": example.unit,
            "channels": example.channels,
            "test_domains": [str(domain) for domain in dataset.test_domains],
            "left_out": dataset.splits.left_out,
            "data": dataset.digests(),
        }
        self.write_yaml("settings.yaml", experiment.resolved())
        write(self.path / MANIFEST, json.dumps(manifest, indent=2))

    def check_data(self, dataset: Dataset) -> None:
        if changed := _differences(self.manifest["data"], dataset.digests()):
            raise ShiftlabError(
                f"The data has changed since {self.path} was made ({', '.join(changed[:4])}), "
                "so new results would not match the stored ones. Restore it, or start a new run"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands from writing to the folder."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise ShiftlabError(f"Another command is working on {self.path}") from None
        with held:
            yield

    def write_yaml(self, name: str, values: dict[str, Any]) -> None:
        write(self.path / name, _yaml(values))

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

    def _holds_other_files(self, experiment: Experiment) -> bool:
        """Hidden files do not count, nor do the settings of a `begin` that was cut short."""
        settings, ours = self.path / "settings.yaml", _yaml(experiment.resolved()).encode()
        others = {path for path in self.path.glob("*") if not path.name.startswith(".")}
        if settings.is_file() and settings.read_bytes() == ours:
            others.remove(settings)
        return self.path.is_file() or bool(others)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ShiftlabError(f"{path} is damaged: {error}") from None


def _yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [key]
    return [
        found
        for name in old | new
        for found in _differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    ]
