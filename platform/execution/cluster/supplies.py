"""What a worker process needs to set up its workbench."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import ray

from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.resources import ResourceRequest

if TYPE_CHECKING:
    from shiftlab.execution.runner import JobRunner


class CannotStart(Exception):
    """A worker cannot be set up, for a cause that another try would not mend."""


@dataclass(frozen=True)
class Supplies:
    dataset: ray.ObjectRef[Dataset]
    """Ray copies it once to each node, whose workers then share its arrays."""
    best_of: int
    request: ResourceRequest
    home: str | None
    """The user's home, if Ray was started with another."""
    code: str | None
    """The driver's `code_digest`, if the workers may run another install."""

    def workbench(self, rank: int = 0) -> JobRunner:
        if self.code and self.code != code_digest():
            node = ray.util.get_node_ip_address()
            raise CannotStart(f"the node {node} has other Shiftlab code than this command")
        if self.home:
            os.environ["HOME"] = os.environ["USERPROFILE"] = self.home
        from shiftlab.core.distributed import DistributedContext
        from shiftlab.execution.runner import JobRunner

        return JobRunner(
            ray.get(self.dataset), self.best_of, DistributedContext(rank, self.request.workers)
        )


def code_digest() -> str:
    """Return a hash of the code on which a job's results depend."""
    digest = hashlib.sha256()
    for package in ("envs", "models", "training", "evaluation"):
        for path in sorted(Path(str(files(f"shiftlab.{package}"))).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
