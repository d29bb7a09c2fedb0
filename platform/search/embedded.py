"""A private Ray on this machine that listens on loopback and contacts nothing outside.

Left to itself, Ray looks up its address through a public DNS server, listens on the LAN, asks cloud
metadata addresses who it is, and writes to the user's home.
"""

from __future__ import annotations

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

LONGEST_TEMP_PATH = 20
"""Ray puts sockets far below its folder, and a socket's path may have only about 100 bytes."""


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def output_to(path: Path) -> Iterator[None]:
    """Send what Ray prints to a file, also from its C++ core. Earlier handles on stdout stay."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sys.stderr.flush()
    terminal = os.dup(2)
    with path.open("a", encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)


@contextmanager
def embedded_ray(cpus: int, exact: bool) -> Iterator[Path]:
    """Start Ray, unless the caller already has, and yield a scratch folder.

    Unless `exact`, it gets no more CPUs than the container that it runs in.
    """
    parent = "/tmp" if len(tempfile.gettempdir()) > LONGEST_TEMP_PATH and os.name != "nt" else None
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="sl", dir=parent, ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(folder))
        if not ray.is_initialized():
            stack.enter_context(_private_settings())
            stack.callback(ray.shutdown)
            # Ray asks the cloud's metadata service unless it finds this file in its home.
            (scratch / "ray_bootstrap_config.yaml").write_text("{}")
            home = str(scratch)
            away = environment(HOME=home, USERPROFILE=home, PYTHONUSERBASE=site.getuserbase())
            with _signals_held(), away:
                ray.init(
                    address="local",
                    num_cpus=cpus if exact else min(cpus, max(1, int(get_num_cpus()))),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _temp_dir=home,
                )
        yield scratch


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off Ctrl-C, as a half-started Ray leaves processes behind. Undo its signal handlers."""
    held: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda number, frame: held.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if main else ())
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])


@contextmanager
def _private_settings() -> Iterator[None]:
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
