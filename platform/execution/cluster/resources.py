"""The resources that each job requests, and how many jobs fit on a cluster."""

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.gpus import Device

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
    def on(cls, cluster: Sequence[Nodes], workers: int, jobs: int, device: Device = "auto") -> Self:
        """Spread up to `jobs` evenly over the GPUs, if there are any. NCCL cannot share one.

        >>> ResourceRequest.on([Nodes(cpus=16, gpus=2)], workers=1, jobs=6)
        ResourceRequest(workers=1, gpu=0.33)
        """
        gpus = 0 if device == "cpu" else cls(1, 1).capacity(cluster)
        if device == "cuda" and not gpus:
            raise ShiftlabError("device=cuda needs a GPU, and no node of the cluster has one")
        sharing = min(math.ceil(jobs / gpus), MAX_JOBS_PER_GPU) if gpus and workers == 1 else 1
        request = cls(workers, 100 // sharing / 100 if gpus else 0)
        if not request.capacity(cluster):
            kind, limit = "GPUs" if gpus else "CPUs", cls(1, request.gpu).capacity(cluster)
            advice = ". With device=cpu, they need no GPU" if gpus else ""
            raise ShiftlabError(
                f"workers={workers} needs {workers} {kind} at a time, and there can be only {limit}"
                + advice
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
    def device(self) -> Device:
        return "cuda" if self.gpu else "cpu"

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": 1, "GPU": self.gpu} if self.gpu else {"CPU": 1}

    def __str__(self) -> str:
        each = f"1 CPU and {self.gpu:g} GPU" if self.gpu else "1 CPU"
        return each if self.workers == 1 else f"{self.workers} Ray Train workers of {each}"


ONE_CPU = ResourceRequest(workers=1, gpu=0)


class Slots:
    """How many jobs may run at a time, and with which request, on a cluster that can change.

    Jobs make `request`, which is for a GPU if the cluster has or can get one. Under `auto`, the
    `spare` cores that feed no GPU also run a job each. Jobs of several workers do not use those:
    their batches are so large that the sweep would wait for the cores.

    Args:
        live_nodes: Returns the nodes that are there now.
        scaled_up: The nodes that the autoscaler may start, if there is one.
        device: The sweep's setting.
        workers: The processes of each job.
        max_jobs: The most jobs that may run at a time.

    Raises:
        ShiftlabError: Not even one job can ever run.
    """

    def __init__(
        self,
        live_nodes: Callable[[], list[Nodes]],
        scaled_up: list[Nodes],
        device: Device,
        workers: int,
        max_jobs: int,
    ) -> None:
        self._live_nodes, self._scaled_up = live_nodes, scaled_up
        self._device, self._max_jobs = device, max_jobs
        self.request = ResourceRequest.on(self._largest(live_nodes()), workers, max_jobs, device)
        self.count()

    def count(self) -> None:
        """Count the slots again. GPUs that have joined a cluster without any are taken into use."""
        largest, workers = self._largest(live := self._live_nodes()), self.request.workers
        if not self.request.gpu:
            with suppress(ShiftlabError):
                self.request = ResourceRequest.on(largest, workers, self._max_jobs, self._device)
        self.capacity = min(self._max_jobs, self.request.capacity(largest))
        fitting = min(self.capacity, self.request.capacity(live))
        mixed = self._device == "auto" and self.request.gpu and workers == 1
        cores_left = ONE_CPU.capacity(live) - fitting if mixed else 0
        self.spare = min(cores_left, self._max_jobs - self.capacity)
        self.total = self.capacity + self.spare
        # Ray may put a CPU job on any node, where it would take the core that a GPU job needs.
        self._placed_first = fitting if sum(each.count for each in live if each.cpus) > 1 else 0

    def free(
        self, taken: Counter[ResourceRequest], placed: Counter[ResourceRequest]
    ) -> ResourceRequest | None:
        """Return the next job's request, or None. Of the `taken` slots, `placed` have a worker."""
        if taken.total() >= self._max_jobs:
            return None
        if taken[self.request] < self.capacity:
            return self.request
        if taken[ONE_CPU] < self.spare and placed[self.request] >= self._placed_first:
            return ONE_CPU
        return None if taken else self.request  # one job waits for nodes to join

    def _largest(self, live: list[Nodes]) -> list[Nodes]:
        def size(nodes: list[Nodes]) -> tuple[int, int]:
            return ResourceRequest(1, gpu=1).capacity(nodes), ONE_CPU.capacity(nodes)

        return max(live, self._scaled_up, key=size)

    def __str__(self) -> str:
        others = f", and {self.spare} with {ONE_CPU}" if self.spare else ""
        return f"{self.capacity} at a time, each with {self.request}{others}"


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
