"""A script that waits for its parent to end, however that comes, and clears up after its Ray.

Ray's agents outlive a killed driver by a minute, and its folder stays. They are known by that
folder, whose name is random, on their command lines or among their open files.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LONGEST_TEMP_PATH = 20
"""Ray puts sockets far below its folder, and a socket's path may have only about 100 bytes."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private folder that does not outlast this process."""
    parent = "/tmp" if len(tempfile.gettempdir()) > LONGEST_TEMP_PATH and os.name != "nt" else None
    folder = os.path.realpath(tempfile.mkdtemp(prefix="sl", dir=parent))
    with subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=Path(folder).parent,
        start_new_session=True,
    ) as janitor:
        try:
            yield Path(folder)
        finally:
            janitor.communicate(b"\n")  # a forked child of the caller may hold the pipe open


def _clear_up(folder: str) -> None:
    import psutil

    inside = os.path.join(folder, "session_")

    def is_ours(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            words = process.cmdline()
            if any(word.startswith("ray::") or "ray" in Path(word).parts for word in words[:3]):
                return any(
                    inside in text for text in words + [f.path for f in process.open_files()]
                )
        return False

    while ours := list(filter(is_ours, psutil.process_iter())):  # one may yet start another
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.readline()
    _clear_up(sys.argv[1])
