"""Which Ray cluster a command joins, if any. Finding out imports no Ray."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from shiftlab.core.errors import ShiftlabError


def cluster_to_join(address: str | None) -> str | None:
    """Return HOST:PORT of the cluster that was asked for, or that the user runs on this machine."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():  # by the caller
        current: str = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", current):
            raise ShiftlabError(f"This process is connected to Ray at {current}, not at {address}")
        return current
    if address in (None, "auto"):
        address = os.environ.get("RAY_ADDRESS") or address
    if address == "local":
        return None
    if address is None or address == "auto":
        if not (own := _own_cluster()) and address:
            raise ShiftlabError("--address auto: you have no Ray cluster running on this machine")
        return own
    try:
        _knock(address)
    except OSError as error:
        raise ShiftlabError(f"No Ray cluster answers at {address}: {error}") from None
    return address


def _own_cluster() -> str | None:
    """Read the note that `ray start` leaves. Another user's cluster never gets our data unasked."""
    temp = os.environ.get("TMPDIR") if sys.platform == "linux" else None
    note = Path(os.environ.get("RAY_TMPDIR") or temp or "/tmp", "ray", "ray_current_cluster")
    with suppress(OSError, ShiftlabError):
        if os.name != "nt" and note.stat().st_uid == os.getuid():
            _knock(address := note.read_text(encoding="utf-8").strip())
            return address
    return None


def _knock(address: str) -> None:
    """Ray itself would try an address that does not answer for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise ShiftlabError(
            f"{address} is no Ray address. Run the command on a node of the cluster, with "
            "--address HOST:PORT or auto. For a private Ray, give --address local"
        ) from None
    socket.create_connection((parts.hostname, parts.port), timeout=5).close()
