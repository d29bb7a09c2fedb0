"""A run of any release: starting it, resuming it, and checking that its data is unchanged."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import distributions
from typing import TYPE_CHECKING, Any

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.dataset import Dataset
from shiftlab.plugins.trust import trust
from shiftlab.storage import migrations
from shiftlab.storage.fingerprints import FINGERPRINT, dump_fingerprint
from shiftlab.storage.folder import FORMAT, RunFolder
from shiftlab.storage.manifest import SCENES_VERSION, facts_of, known_of
from shiftlab.storage.settings import (
    SETTINGS,
    as_yaml,
    change_paths,
    differences,
    with_budget_raised,
    without_paths,
)

if TYPE_CHECKING:
    from shiftlab.models.forecaster import Shape
    from shiftlab.storage.reader import RunReader

PACKAGES = ("shiftlab", "torch", "numpy", "numba", "dgl", "ray", "optuna")


class Run(RunFolder):
    """A run folder that is read through the migrations."""

    @cached_property
    def added(self) -> dict[str, dict[str, Any]]:
        return {name: migrations.added_facts(self, each) for name, each in super().added.items()}

    def domain_name(self, stored: str) -> str:
        return migrations.marked(self, stored)

    def reader(self, shape: Shape | None = None) -> RunReader:
        """Return what reads new files as this run reads its own."""
        from shiftlab.storage.reader import RunReader

        return RunReader.of(self, migrations.data_facts(self), shape)

    def load_data(self) -> Dataset:
        """Load the run's data, and refuse it if it has changed."""
        self.check_data(dataset := self.experiment.source.load())
        return dataset

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Hold the lock, to add scores."""
        with self.store.locked():
            for name in ("manifest", "added"):  # another command may have worked meanwhile
                vars(self).pop(name, None)
            migrations.upgrade(self)
            yield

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
        if not (changed := migrations.changed_data(self, dataset)):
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

    def _holds_other_files(self, experiment: Experiment) -> bool:
        """Hidden files do not count, nor do the settings of a `begin` that was cut short."""
        settings, ours = self.path / SETTINGS, as_yaml(experiment.resolved()).encode()
        others = self.store.names()
        if settings.is_file() and settings.read_bytes() == ours:
            others.discard(settings.name)
        return self.path.is_file() or bool(others)
