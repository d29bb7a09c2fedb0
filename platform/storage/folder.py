"""The files of a run folder. `docs/runs.md` describes its format."""

import json
import os
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import DamagedRun, DataError, ShiftlabError
from shiftlab.core.files import file_name
from shiftlab.envs.readers.options import files_at
from shiftlab.storage.metadata import FINGERPRINT
from shiftlab.storage.settings import SETTINGS, as_yaml, read_settings, without_paths
from shiftlab.storage.store import MANIFEST, Store
from shiftlab.storage.tables import ResultTable

FORMAT = 1
ADDED = "added.json"


class RunFolder:
    """The files of one experiment. Paths inside it are relative, so the folder can be moved."""

    def __init__(self, location: str | Path, trust_code: bool = False) -> None:
        self.trust_code = trust_code
        """Whether the user allows running the model code in the folder, whoever wrote it."""
        self.store = store = open_store(location)
        self.path, self.location = store.path, store.location
        self.outdated: set[str] = set()
        """Added domains whose scenes have changed since they were scored. "" is the run's data."""
        table, rename = partial(ResultTable, store), self.domain_name
        self.results = table("results.csv", ("model", "seed", "domain", "metric"), rename)
        self.probes = table("probes.csv", ("model", "seed", "input", "name", "metric"))
        self.influences = table("influences.csv", ("model", "seed", "domain", "block"), rename)
        self.curves = table("curves.csv", ("model", "seed", "percent", "metric"))
        self.adaptation = table(
            "adaptation.csv", ("model", "seed", "domain", "method", "shots", "metric"), rename
        )
        self.replay = table("replay.csv", ("model", "seed", "domain", "second", "metric"))
        self.alarms = table(
            "alarms.csv",
            ("model", "seed", "domain", "recording", "time", "kind"),
            values=("second", "stale", "message"),
        )

    def __str__(self) -> str:
        """Return the location, relative to the working directory if it is inside it."""
        path, here = Path(self.location), Path.cwd()
        return str(path.relative_to(here)) if path.is_relative_to(here) else self.location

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
        recorded = self.manifest.get("settings")
        return read_settings(self.path / SETTINGS, recorded, self.find, self.migrated)

    @cached_property
    def added(self) -> dict[str, dict[str, Any]]:
        """The metadata of each file that was added as a domain, oldest first."""
        return read_json(self.path / ADDED) if (self.path / ADDED).is_file() else {}

    def domain_name(self, stored: str) -> str:
        """Return the name that a stored domain gets when a table is read. `Run` overrides it."""
        return stored

    def migrated(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings as they are read and compared. `Run` overrides it."""
        return settings

    def find(self, path: str) -> str:
        """Return the current absolute path of a data file, which may have moved with the run."""
        if os.path.isabs(path) and (made_in := self.manifest.get("folder")):
            with suppress(ValueError, DataError):
                moved = self._absolute(os.path.relpath(path, made_in))
                if os.path.exists(moved) or files_at(moved):
                    return moved
        return self._absolute(path)

    def write_settings(self, settings: dict[str, Any], manifest: dict[str, Any]) -> None:
        """Write `settings.yaml`, then the manifest, which marks the folder as a run."""
        self.store.write(self.path / SETTINGS, as_yaml(settings))
        self.write_manifest(manifest | {"settings": without_paths(settings)})
        self._invalidate("experiment")

    def write_manifest(self, values: dict[str, Any]) -> None:
        self.store.write(self.path / MANIFEST, json.dumps(values, indent=2))
        self._invalidate("manifest")

    def write_added(self, values: dict[str, dict[str, Any]]) -> None:
        self.store.write(self.path / ADDED, json.dumps(values, indent=2))
        self._invalidate("added")

    def display_path(self, path: Path) -> str:
        """Return the path of one of the run's files as it is shown to the user."""
        return f"{self}/{path.relative_to(self.path).as_posix()}"

    def model_path(self, model: str, seed: int) -> Path:
        return self.path / "models" / model / f"seed-{seed}.safetensors"

    def adapted_path(self, model: str, seed: int, domain: str, shots: int) -> Path:
        folder = self.path / "adapted" / file_name(domain) / model
        return folder / f"seed-{seed}-shots-{shots}.safetensors"

    def adaptation_fingerprint_path(self, domain: str) -> Path:
        """Return the path of the fingerprint of the tracks used to adapt to a domain."""
        return self.path / "adapted" / file_name(domain) / FINGERPRINT

    def trained(self) -> dict[str, list[int]]:
        """Return the seeds of each model that has been trained and tested."""
        experiment = self.experiment
        tested = set(self.results.read()[["model", "seed"]].itertuples(index=False, name=None))
        seeds: dict[str, list[int]] = {}
        for name, seed in product(experiment.models, range(experiment.file.seeds)):
            if (name, seed) in tested and self.model_path(name, seed).is_file():
                seeds.setdefault(name, []).append(seed)
        return seeds

    def _invalidate(self, *properties: str) -> None:
        """Clear cached properties, so that their files are read again."""
        for name in properties:
            vars(self).pop(name, None)

    def _absolute(self, path: str) -> str:
        return os.path.abspath(self.path / path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DamagedRun(f"{path} is damaged: {error}") from None


def open_store(location: str | Path) -> Store:
    """Return the store at a path or an `s3://` URI."""
    scheme, is_uri, _ = str(location).partition("://")
    if is_uri and scheme.lower() == "s3":
        from shiftlab.storage.bucket import BucketStore

        return BucketStore(str(location))
    if is_uri or str(location).lower().startswith("s3:/"):
        raise ShiftlabError(f"{location}: a run lies in a folder, or under s3://BUCKET/PREFIX")
    return Store(Path(os.path.expanduser(location)).absolute())
