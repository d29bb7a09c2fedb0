"""Choosing the run folder when a command is given none."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import DamagedRun, ShiftlabError
from shiftlab.core.files import file_name, write
from shiftlab.storage.run import Run
from shiftlab.storage.store import MANIFEST

RUNS = Path("runs")
LATEST = RUNS / ".latest"


def folder_for(experiment: Experiment, out: str | Path | None) -> Run:
    """Return `out`, or the first of `runs/NAME`, `runs/NAME-2`, ... that the experiment can use.

    `$SHIFTLAB_RUNS`, a folder or an `s3://` URI, replaces `runs`.
    """
    if out is not None:
        run = Run(out)
        run.check_free_for(experiment)
        return run
    parent = os.environ.get("SHIFTLAB_RUNS") or str(RUNS)
    first = f"{parent.rstrip('/')}/{file_name(experiment.file.name)}"
    run, numbers = Run(first), count(2)
    while True:
        try:
            run.check_free_for(experiment)
            return run
        except DamagedRun:
            raise
        except ShiftlabError:
            run = Run(f"{first}-{next(numbers)}")


def record_as_latest(run: Run) -> None:
    """Record the run as the latest one started from this directory."""
    with suppress(OSError):  # with --out, the working directory may be read-only
        write(LATEST, os.fsencode(str(run)))


def latest_run(trust_code: bool = False) -> Run | None:
    """Return the run last started from this directory, or else the newest in `runs/`."""
    if LATEST.is_file() and (run := Run(os.fsdecode(LATEST.read_bytes()), trust_code)).exists():
        return run
    manifests = sorted(RUNS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
    return Run(manifests[-1].parent, trust_code) if manifests else None
