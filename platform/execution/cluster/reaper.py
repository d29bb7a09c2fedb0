"""A script that waits for its parent to exit, then removes that one's Ray processes and files.

Ray's agents outlive a killed driver by a minute. They are recognised by the randomly named
temporary folder, on their command lines or among their open files.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

MAX_TEMP_PATH_LENGTH = 16
"""Ray puts sockets far below its folder, and a socket's path may have only about 100 bytes."""


class ProcessReaper:
    """Provides a temporary folder for Ray, and cleans up on exit or if this process is killed."""

    def __enter__(self) -> Path:
        too_long = len(tempfile.gettempdir()) > MAX_TEMP_PATH_LENGTH and os.name != "nt"
        folder = Path(tempfile.mkdtemp(prefix="sl", dir="/tmp" if too_long else None)).resolve()
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=folder.parent,
            start_new_session=True,
        )
        return folder

    def __exit__(self, *error: object) -> None:
        self._process.communicate(b"\n")  # a forked child of the caller may hold the pipe open


def _reap(folder: str) -> None:
    session = os.path.join(folder, "ray", "session_")

    def is_ours(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            words = process.cmdline()
            if any(word.startswith("ray::") or "ray" in Path(word).parts for word in words[:3]):
                files = [file.path for file in process.open_files()]
                return any(session in text for text in words + files)
        return False

    while ours := list(filter(is_ours, psutil.process_iter())):  # one may have started another
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.readline()
    _reap(sys.argv[1])
