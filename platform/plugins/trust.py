"""A run's code runs unasked only where this user has trained that very code into that folder.

The record lies in the user's cache, so nothing that comes with a run folder can vouch for it.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from shiftlab.core.files import cache_folder, write
from shiftlab.plugins.code import Code


def trust(code: Code, run: Path) -> None:
    with suppress(OSError):  # later commands then need --trust-code
        write(_record(code, run), b"")


def is_trusted(code: Code, run: Path) -> bool:
    return _record(code, run).is_file()


def _record(code: Code, run: Path) -> Path:
    key = os.fsencode(f"{code.digest} {code.file} {code.name} {run.resolve()}")
    return cache_folder("trusted") / hashlib.sha256(key).hexdigest()
