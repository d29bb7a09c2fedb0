"""A private Ray on this machine that listens on loopback and contacts nothing outside.

Left to itself, Ray looks up its address through a public DNS server, listens on the LAN, asks cloud
metadata addresses who it is, and writes to the user's home.
"""

from __future__ import annotations

import logging
import secrets
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from shiftlab.execution.cluster.process import environment, signals_held


@contextmanager
def embedded_ray(cpus: int, scratch: Path) -> Iterator[None]:
    with private_settings():
        try:
            with signals_held(), private_home(scratch):  # a half-started Ray leaves processes
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _temp_dir=str(scratch),
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def private_home(folder: Path) -> Iterator[None]:
    """Ray asks the cloud's metadata service unless it finds a cluster's file in its home."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with environment(HOME=str(folder), USERPROFILE=str(folder), PYTHONUSERBASE=site.getuserbase()):
        yield


@contextmanager
def private_settings() -> Iterator[None]:
    # Ray's processes read the variable. This one has already read it into the constant.
    joinable, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        with environment(
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        ):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = joinable
        AuthenticationTokenLoader.instance().reset_cache()
