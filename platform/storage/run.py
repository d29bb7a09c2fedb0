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
from shiftlab.plugins.code import trust
from shiftlab.storage import metadata, migrations
from shiftlab.storage.folder import FORMAT, RunFolder
from shiftlab.storage.settings import SETTINGS, as_yaml, change_paths, changed_settings

if TYPE_CHECKING:
    from shiftlab.models.forecaster import Shape
    from shiftlab.storage.reader import RunReader

PACKAGES = ("shiftlab", "torch", "numpy", "numba", "dgl", "ray", "optuna")


class Run(RunFolder):
    """A run folder whose contents are migrated to the current release as they are read."""

    @cached_property
    def added(self) -> dict[str, dict[str, Any]]:
        return {name: migrations.added_entry(self, each) for name, each in super().added.items()}

    def domain_name(self, stored: str) -> str:
        return migrations.domain_name(self, stored)

    def migrated(self, settings: dict[str, Any]) -> dict[str, Any]:
        return migrations.migrated_settings(self, settings)

    def reader(self, shape: Shape | None = None) -> RunReader:
        """Return a reader for new files. `shape` defaults to that of the run's first model."""
        from shiftlab.storage.reader import RunReader

        return RunReader(self, migrations.complete_manifest(self), shape)

    def load_data(self) -> Dataset:
        """Load the run's data. Raises `ShiftlabError` if it has changed."""
        self.check_data(dataset := self.experiment.source.load())
        return dataset

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Hold the lock for adding scores, after upgrading a run of an earlier release."""
        with self.store.locked():
            self._invalidate("manifest", "added")  # another command may have changed them
            migrations.upgrade(self)
            yield

    def check_free_for(self, experiment: Experiment) -> None:
        """Raise `ShiftlabError` unless the folder is empty or holds this experiment."""
        if self.exists():
            asked = self.migrated(migrations.resumed(self, experiment).resolved())
            asked = change_paths(asked, self._absolute)
            if keys := changed_settings(self.migrated(self.experiment.resolved()), asked):
                raise ShiftlabError(
                    f"{self.location} holds a run with other settings "
                    f"({', '.join(keys[:4])}). Choose another --out"
                )
            return
        settings, names = self.path / SETTINGS, self.store.names()
        if settings.is_file() and settings.read_bytes() == as_yaml(experiment.resolved()).encode():
            names.discard(SETTINGS)  # left by an interrupted `begin`
        if names or self.path.is_file():
            raise ShiftlabError(f"{self.location} is not an empty folder. Choose another --out")

    def begin(self, experiment: Experiment, dataset: Dataset | None) -> None:
        """Create the run, or check that the existing one has the same settings and data.

        The caller holds the lock. `dataset` is None for the parent of several splits.
        """
        self._invalidate("experiment", "manifest")  # another command may have changed them
        self.check_free_for(experiment)
        settings, summary = experiment.resolved(), None
        if self.exists():
            if dataset:
                self.check_data(dataset)
            stored = self.migrated(self.experiment.resolved())
            if stored != self.migrated(settings):  # more trials or seeds
                self.write_settings(settings, self.manifest)
        elif dataset:
            summary = metadata.summary_of(dataset)
            self._create(settings, metadata.data_metadata(dataset, summary))
        else:
            self._create(settings, {"splits": experiment.source.holdouts()})
        path = self.path / metadata.FINGERPRINT
        if dataset and not path.is_file() and not migrations.is_old(self):
            summary = summary or metadata.summary_of(dataset)
            self.store.write(path, metadata.dump_fingerprint(summary.fingerprint))
        files = dict(experiment.source.in_memory_files())
        for code in (model.code for model in experiment.models.values() if model.code):
            files |= {f"{code.folder}/{name}": source for name, source in code.sources}
            trust(code, self.path)
        for name, content in files.items():
            if not (path := self.path / name).is_file() or path.read_bytes() != content:
                self.store.write(path, content)

    def check_data(self, dataset: Dataset) -> None:
        """Raise `ShiftlabError` if the data differs from what the run was made with."""
        if not (changed := migrations.changed_data(self, dataset)):
            return
        what = f"The data has changed since {self.location} was made ({', '.join(changed[:4])})"
        advice = "Restore it, or start a new run"
        if migrations.lacks_metadata(self):
            what += ", or is cut or read otherwise than before 0.6.0"
            advice = migrations.retraining_advice(self)
        raise ShiftlabError(f"{what}, so new results would not match the stored ones. {advice}")

    def _create(self, settings: dict[str, Any], of_data: dict[str, Any]) -> None:
        versions = {n: next((d.version for d in distributions(name=n)), None) for n in PACKAGES}
        manifest = {
            "format": FORMAT,
            "versions": {"python": sys.version.split()[0], **versions},
            "folder": str(self.path),
            "scenes_version": metadata.SCENES_VERSION,
            "defaults_version": len(migrations.NEW_DEFAULTS),
        }
        self.write_settings(settings, manifest | of_data)
