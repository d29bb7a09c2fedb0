"""The nodes that a cluster may grow to. Ray tells no driver, so the head's own file is read."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from shiftlab.execution.cluster.resources import Nodes


def possible_nodes(address: str) -> list[Nodes]:
    """Return each node type at its cap, if this cluster's autoscaler runs on this machine."""
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        path = options.get("--autoscaling-config")
        if path and options.get("--gcs-address") == address:
            with suppress(OSError):
                return _at_their_caps(yaml.safe_load(Path(path).expanduser().read_bytes()))
    return []


def _at_their_caps(config: dict[str, Any]) -> list[Nodes]:
    most = config.get("max_workers", 0)
    caps = {
        name: min(kind.get("max_workers", most), most)
        for name, kind in config["available_node_types"].items()
    } | {config["head_node_type"]: 1}
    return [Nodes.of(config["available_node_types"][n]["resources"], caps[n]) for n in caps]
