"""A command's connection to Ray: its own, a cluster's, or the one that the caller has."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private.utils import get_num_cpus
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.exceptions import RayError

from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster.process import signals_held
from shiftlab.execution.cluster.resources import Nodes, ResourceRequest, cores


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    try:
        with signals_held():
            try:
                _check_on_a_node(address)
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, RuntimeError, RayError) as error:
                cause = error.__cause__ or error
                raise ShiftlabError(f"Cannot join the Ray cluster at {address}: {cause}") from None
        yield
    finally:
        ray.shutdown()


def _check_on_a_node(address: str) -> None:
    """Anywhere else, Ray would look for a node's socket for long, and then abort the process."""
    nodes = GcsClient(address=address).get_all_node_info(timeout=10).values()
    if os.name != "nt" and not any(os.path.exists(node.raylet_socket_name) for node in nodes):
        raise ConnectionError("this machine is none of its nodes. Run the command on its head")


def local_cpus(jobs: int, workers: int, parallel: int | None) -> int:
    """Return how many CPUs a private Ray offers. Single workers may share cores, if asked to."""
    if parallel and workers == 1:
        return jobs
    most = min(cores(), max(1, int(get_num_cpus())))  # a container may have fewer than it sees
    ResourceRequest.on([Nodes(most)], workers, jobs)
    return min(most, jobs * workers)


def cluster_nodes(possible: list[Nodes]) -> list[Nodes]:
    """Return the nodes that are there, or those that the autoscaler may start if they are more."""

    def size(cluster: list[Nodes]) -> tuple[int, int]:
        return ResourceRequest(1, gpu=1).room(cluster), ResourceRequest(1, gpu=0).room(cluster)

    alive = [Nodes.of(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return max(alive, possible, key=size)
