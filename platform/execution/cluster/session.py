"""Starts a private Ray or joins a cluster, and lists the nodes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray.exceptions import RayError

from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster import ray_internals
from shiftlab.execution.cluster.process import deferred_signals, environment
from shiftlab.execution.cluster.resources import Nodes


@contextmanager
def private_ray(cpus: int, gpus: int, folder: Path) -> Iterator[None]:
    """Run a Ray that listens on loopback, contacts nothing outside and writes only to `folder`."""
    with ray_internals.loopback_only():
        try:
            with (
                deferred_signals(),  # an interrupted start would leave processes behind
                ray_internals.private_home(folder),
                environment(RAY_TMPDIR=str(folder)),
            ):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Connect to the cluster at HOST:PORT, or raise `ShiftlabError`."""
    try:
        with deferred_signals():
            try:
                ray_internals.check_on_a_node(address)
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, RuntimeError, RayError) as error:
                cause = error.__cause__ or error
                raise ShiftlabError(f"Cannot join the Ray cluster at {address}: {cause}") from None
        yield
    finally:
        ray.shutdown()


def live_nodes() -> list[Nodes]:
    return [Nodes.of(node["Resources"]) for node in ray.nodes() if node["Alive"]]
