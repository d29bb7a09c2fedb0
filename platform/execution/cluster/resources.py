"""What each job asks of a cluster, and how many jobs fit."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shiftlab.core.errors import ShiftlabError

JOBS_PER_GPU = 4


@dataclass(frozen=True)
class Nodes:
    """So many machines of one size."""

    cpus: int
    gpus: int = 0
    count: int = 1

    @classmethod
    def of(cls, resources: Mapping[str, float], count: int = 1) -> Nodes:
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)


@dataclass(frozen=True)
class ResourceRequest:
    """A job has `workers` processes, each with one CPU and this much of a GPU."""

    workers: int
    gpu: float

    @classmethod
    def on(cls, cluster: Sequence[Nodes], workers: int, jobs: int) -> ResourceRequest:
        """Spread up to `jobs` evenly over the GPUs, if there are any. NCCL cannot share one.

        >>> ResourceRequest.on([Nodes(cpus=16, gpus=2)], workers=1, jobs=6)
        ResourceRequest(workers=1, gpu=0.33)
        """
        gpus = cls(1, 1).room(cluster)
        sharing = min(math.ceil(jobs / gpus), JOBS_PER_GPU) if gpus and workers == 1 else 1
        request = cls(workers, 100 // sharing / 100 if gpus else 0)
        if not request.room(cluster):
            kind, most = "GPUs" if gpus else "CPUs", cls(1, request.gpu).room(cluster)
            raise ShiftlabError(
                f"workers={workers} needs {workers} {kind} at a time, and there can be only {most}"
            )
        return request

    def room(self, cluster: Sequence[Nodes]) -> int:
        """Return how many jobs the cluster holds at a time."""
        processes = 0
        for nodes in cluster:
            on_gpus = nodes.gpus * int(1 / self.gpu) if self.gpu else nodes.cpus
            processes += nodes.count * min(nodes.cpus, on_gpus)
        return processes // self.workers

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": 1, "GPU": self.gpu} if self.gpu else {"CPU": 1}

    def __str__(self) -> str:
        each = f"1 CPU and {self.gpu:g} GPU" if self.gpu else "1 CPU"
        return each if self.workers == 1 else f"{self.workers} Ray Train workers of {each}"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
