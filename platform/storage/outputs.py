"""No command writes over a run's data, or over a file that a run stores."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.readers.places import SUFFIXES, paths_in
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits
from shiftlab.storage.store import MANIFEST

STORED = {
    *("run.json", "settings.yaml", "best.yaml", "added.json", "fingerprint.npz", "optuna.db"),
    *("results.csv", "adaptation.csv", "probes.csv", "influences.csv", "curves.csv", "trials.csv"),
    *("trials", "models", "adapted", "code", "data", "pictures", "splits", "checkpoints"),
    *("superseded", "logs", "report", "comparison"),
}
"""The files and folders at the top of a run folder."""


def check_output(
    out: Path,
    option: str,
    runs: Iterable[Run] = (),
    inputs: Iterable[str | Path] = (),
    own: Iterable[str] = (),
) -> None:
    """Refuse a file that the command or one of the runs reads, or that any run folder keeps.

    `own` names the parts of a run folder that are this command's to write.
    """
    if out.is_dir():
        raise ShiftlabError(f"{option}: {out} is a folder")
    whole = out.resolve()
    for folder in whole.parents:
        top = whole.relative_to(folder).parts[0].lower()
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
        elif _would_hold(path, whole):
            raise ShiftlabError(
                f"{option}: {out} lies in {pattern}, which is {what}. Choose another"
            )


def _inputs(run: Run) -> list[str]:
    parts = RunSplits(run).started().values()
    added = [each for part in parts for each in part.added.values()]
    return [
        *paths_in(run.experiment.source.model_dump()),
        *(run.find(p) for each in added for p in each["paths"]),
    ]


def _would_hold(pattern: Path, file: Path) -> bool:
    """Tell whether a folder or a glob stands for a file, once that is there."""
    if pattern.is_dir():
        return file.parent == pattern.resolve() and file.suffix.lower() in SUFFIXES
    return file.match(os.path.realpath(pattern))
