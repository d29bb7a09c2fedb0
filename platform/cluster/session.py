"""A command's connection to Ray: its own, a cluster's, or the one that the caller has."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private.state import state
from ray._private.utils import get_num_cpus

from shiftlab.cluster.process import signals_held
from shiftlab.cluster.resources import Nodes, Request, cores
from shiftlab.errors import ShiftlabError

UNLIMITED = 1000
"""Stands for a node type that has no cap."""


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    try:
        with signals_held():
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, RuntimeError) as error:
                cause = f"{error}. {error.__cause__ or ''}".strip()
                raise ShiftlabError(f"Cannot join the Ray cluster at {address}: {cause}") from None
        yield
    finally:
        ray.shutdown()


def local_cpus(jobs: int, workers: int, parallel: int | None) -> int:
    """Return how many CPUs a private Ray offers. Single workers may share cores, if asked to."""
    if parallel and workers == 1:
        return jobs
    most = min(cores(), max(1, int(get_num_cpus())))  # a container may have fewer than it sees
    Request.on([Nodes(most)], workers, jobs)
    return min(most, jobs * workers)


def cluster_nodes() -> list[Nodes]:
    """Return the nodes that are there, or those that the autoscaler may start if they are more."""
    alive = [_nodes(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    config = state.get_cluster_config()
    possible = [
        _nodes(dict(group.resources), group.max_count if group.max_count >= 0 else UNLIMITED)
        for group in (config.node_group_configs if config else ())
    ]

    def size(cluster: list[Nodes]) -> tuple[int, int]:
        return Request(1, gpu=1).room(cluster), Request(1, gpu=0).room(cluster)

    return max(alive, possible, key=size)


def _nodes(resources: dict[str, float], count: int) -> Nodes:
    return Nodes(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)
