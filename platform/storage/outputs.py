"""Protects input data and the files of runs from being overwritten by a command's output."""

import os
from collections.abc import Iterable
from pathlib import Path

from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.readers.options import SUFFIXES, paths_in
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits
from shiftlab.storage.store import MANIFEST

STORED = {
    *("run.json", "settings.yaml", "best.yaml", "added.json", "fingerprint.npz", "optuna.db"),
    *("results.csv", "adaptation.csv", "probes.csv", "influences.csv", "curves.csv", "trials.csv"),
    *("trials", "models", "adapted", "code", "data", "pictures", "splits", "checkpoints"),
    *("superseded", "logs", "report", "comparison", "replay.csv", "alarms.csv"),
    *("search.json", "devices.csv"),
}
"""The files and folders at the top of a run folder."""


def check_output(
    out: Path,
    option: str,
    runs: Iterable[Run] = (),
    inputs: Iterable[str | Path] = (),
    own: Iterable[str] = (),
) -> None:
    """Raise `ShiftlabError` if `out` is an input, data of one of the `runs`, or a file of any run.

    `option` is named in the message. `own` lists the entries of `STORED` that may be written.
    """
    if out.is_dir():
        raise ShiftlabError(f"{option}: {out} is a folder")
    resolved = out.resolve()
    for folder in resolved.parents:
        top = resolved.relative_to(folder).parts[0].lower()
        if top in STORED.difference(own) and (folder / MANIFEST).is_file():
            raise ShiftlabError(
                f"{option}: {out} belongs to the run in {folder}, and would be lost. Choose another"
            )
    read = {str(path): "the file of tracks" for path in inputs}
    for run in runs:
        read = dict.fromkeys(_inputs(run), f"data of {run}") | read
    for pattern, what in read.items():
        path = Path(pattern).expanduser()
        if path.is_file():
            if out.exists() and out.samefile(path):
                raise ShiftlabError(f"{option}: {out} is {what}, which would be lost")
        elif _matches(path, resolved):
            raise ShiftlabError(
                f"{option}: {out} lies in {pattern}, which is {what}. Choose another"
            )


def _inputs(run: Run) -> list[str]:
    added = [each for split in RunSplits(run).started().values() for each in split.added.values()]
    return [
        *paths_in(run.experiment.source.model_dump()),
        *(run.find(p) for each in added for p in each["paths"]),
    ]


def _matches(pattern: Path, file: Path) -> bool:
    """Return whether a folder or a glob would include a file that may not exist yet."""
    if pattern.is_dir():
        return file.parent == pattern.resolve() and file.suffix.lower() in SUFFIXES
    return file.match(os.path.realpath(pattern))
