"""Which folder a command uses when it is given none."""

from __future__ import annotations

from contextlib import suppress
from itertools import count
from pathlib import Path

from shiftlab.config.experiment import Experiment
from shiftlab.errors import ShiftlabError
from shiftlab.runs.files import file_name, write
from shiftlab.runs.folder import MANIFEST, Run

RUNS = Path("runs")
LATEST = RUNS / ".latest"


def folder_for(experiment: Experiment, out: str | Path | None) -> Run:
    """Return `out`, or the first of `runs/NAME`, `runs/NAME-2`, ... that suits the experiment."""
    if out is not None:
        run = Run(out)
        run.check_free_for(experiment)
        return run
    name, numbers = file_name(experiment.file.name), count(2)
    run = Run(RUNS / name)
    while True:
        try:
            run.check_free_for(experiment)
        except ShiftlabError:
            run = Run(RUNS / f"{name}-{next(numbers)}")
        else:
            return run


def remember(run: Run) -> None:
    """Note the run as the latest one that was started from this directory."""
    with suppress(OSError):  # with --out, the working directory may be read-only
        write(LATEST, bytes(run.short_path))


def latest_run() -> Run | None:
    if LATEST.is_file() and (run := Run(LATEST.read_text(encoding="utf-8"))).exists():
        return run
    manifests = sorted(RUNS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
    return Run(manifests[-1].parent) if manifests else None
