"""The resources that each job requests, and how many jobs fit on a cluster."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shiftlab.core.errors import ShiftlabError

MAX_JOBS_PER_GPU = 4
CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Nodes:
    """`count` machines, each with `cpus` CPUs and `gpus` GPUs."""

    cpus: int
    gpus: int = 0
    count: int = 1

    @classmethod
    def of(cls, resources: Mapping[str, float], count: int = 1) -> Self:
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)

    @classmethod
    def scaled_up(cls, config: Mapping[str, Any]) -> list[Self]:
        """Return each node type of a cluster file at its maximum count."""
        types, limit = config["available_node_types"], config.get("max_workers", 0)
        counts = {name: min(each.get("max_workers", limit), limit) for name, each in types.items()}
        counts[config["head_node_type"]] = 1
        return [cls.of(types[name]["resources"], count) for name, count in counts.items()]


@dataclass(frozen=True)
class ResourceRequest:
    """A job has `workers` processes, each with one CPU and the fraction `gpu` of a GPU."""

    workers: int
    gpu: float

    @classmethod
    def on(cls, cluster: Sequence[Nodes], workers: int, jobs: int) -> Self:
        """Spread up to `jobs` evenly over the GPUs, if there are any. NCCL cannot share one.

        >>> ResourceRequest.on([Nodes(cpus=16, gpus=2)], workers=1, jobs=6)
        ResourceRequest(workers=1, gpu=0.33)
        """
        gpus = cls(1, 1).capacity(cluster)
        sharing = min(math.ceil(jobs / gpus), MAX_JOBS_PER_GPU) if gpus and workers == 1 else 1
        request = cls(workers, 100 // sharing / 100 if gpus else 0)
        if not request.capacity(cluster):
            kind, limit = "GPUs" if gpus else "CPUs", cls(1, request.gpu).capacity(cluster)
            raise ShiftlabError(
                f"workers={workers} needs {workers} {kind} at a time, and there can be only {limit}"
            )
        return request

    def capacity(self, cluster: Sequence[Nodes]) -> int:
        """Return how many jobs the cluster can run at a time."""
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
    """Return how many cores this process may use, within a container's quota (cgroup v2 or v1)."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # without a limit, the quota is "max" or -1
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            if quota > 0:
                return max(1, min(count or 1, quota // period))
    return count or 1


def local_cpus(jobs: int, workers: int, parallel: int | None) -> int:
    """Return the CPUs of a private Ray. With `parallel` set, one-worker jobs may share cores."""
    if parallel and workers == 1:
        return jobs
    ResourceRequest.on([Nodes(cores())], workers, jobs)  # raises before Ray is started
    return min(cores(), jobs * workers)
