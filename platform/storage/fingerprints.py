"""Fingerprints of the tracks that a run's models were trained or adapted on, as files."""

from __future__ import annotations

import io
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from shiftlab.core.errors import DamagedRun
from shiftlab.envs.tracks.overlap import Fingerprint

FINGERPRINT = "fingerprint.npz"


def dump_fingerprint(found: Fingerprint) -> bytes:
    np.savez(sink := io.BytesIO(), marks=found.marks, cell=found.cell, limit=np.uint64(found.limit))
    return sink.getvalue()


def load_fingerprint(path: Path) -> Fingerprint | None:
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return Fingerprint(stored["marks"], float(stored["cell"]), int(stored["limit"]))
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise DamagedRun(f"{path} is damaged: {error}") from None
