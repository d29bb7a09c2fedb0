"""Finds the Ray cluster that a command joins, if any, without importing Ray."""

import os
import socket
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster.ray_internals import address_file


def cluster_to_join(address: str | None) -> str | None:
    """Return HOST:PORT of the cluster to join, or None for a private Ray.

    Args:
        address: HOST:PORT, "local" for no cluster, or "auto" for this process's, `$RAY_ADDRESS` or
            the user's own on this machine. None is like "auto", but need not find a cluster.

    Raises:
        ShiftlabError: No cluster answers there, or this process is connected to another.
    """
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
        _check_reachable(address)
    except OSError as error:
        raise ShiftlabError(f"No Ray cluster answers at {address}: {error}") from None
    return address


def _own_cluster() -> str | None:
    """Return the address of a local cluster, unless another user started it."""
    with suppress(OSError, ShiftlabError):
        if os.name != "nt" and address_file().stat().st_uid == os.getuid():
            _check_reachable(address := address_file().read_text(encoding="utf-8").strip())
            return address
    return None


def _check_reachable(address: str) -> None:
    """Fail within seconds. Ray itself retries an unreachable address for minutes."""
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
