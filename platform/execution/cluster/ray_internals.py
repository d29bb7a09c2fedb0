"""Every use of Ray's private API and undocumented behaviour, as of Ray 2.61.

Each is needed for correctness, for a quick start, or to keep a private Ray on loopback. After an
upgrade, `test_ray_internals.py` names what has changed. Ray and torch are imported only where used.
"""

import os
import secrets
import site
import socket
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import yaml

from shiftlab.execution.cluster.process import environment
from shiftlab.execution.cluster.resources import Nodes, ResourceRequest

OUT_OF_MEMORY_MESSAGE = "running low on memory"
ACTOR_SETUP_MESSAGE = "raised in its creation task"
COLLECTIVE_TIMEOUT_S = 24 * 3600
"""Ranks wait while one of them evaluates a large domain. Ray Train detects a dead rank sooner."""
IDLE_ACTOR_S = 15
"""How long an actor waits for another job before it gives its resources back."""


@contextmanager
def loopback_only() -> Iterator[None]:
    """Make a Ray that is started here listen on loopback, require a token and report no usage.

    By default it finds its address through a public DNS server's, and listens on the LAN.
    """
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Ray's processes read the variable. This one has already read it into the constant.
    previous, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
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
        ray_constants.ENABLE_RAY_CLUSTER = previous
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def private_home(folder: Path) -> Iterator[None]:
    """Give Ray a home with a cluster file. Without one, it queries cloud metadata services."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with environment(HOME=str(folder), USERPROFILE=str(folder), PYTHONUSERBASE=site.getuserbase()):
        yield


def address_file() -> Path:
    """Return the file in which `ray start` stores the cluster's address."""
    temp = os.environ.get("TMPDIR") if sys.platform == "linux" else None
    return Path(os.environ.get("RAY_TMPDIR") or temp or "/tmp", "ray", "ray_current_cluster")


def check_on_a_node(address: str) -> None:
    """Refuse a machine that is no node, where `ray.init` would hang and then abort the process."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    nodes = GcsClient(address=address).get_all_node_info(timeout=10).values()
    if os.name != "nt" and not any(os.path.exists(node.raylet_socket_name) for node in nodes):
        raise ConnectionError("this machine is none of its nodes. Run the command on its head")


def autoscaler_nodes(address: str) -> list[Nodes]:
    """Return the largest cluster that the autoscaler may start, if that runs on this machine."""
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        path = options.get("--autoscaling-config")
        if path and options.get("--gcs-address") == address:
            with suppress(OSError):
                return Nodes.scaled_up(yaml.safe_load(Path(path).expanduser().read_bytes()))
    return []


def validated_cluster_config(config: dict[str, Any]) -> dict[str, Any]:
    """Fill in the defaults of `ray up`, and check the result against Ray's schema."""
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(config := prepare_config(config))
    return config


@contextmanager
def keeping_actors() -> Iterator[None]:
    """Make Tune keep every free actor for a while, and store no trial's config.

    By default it ends a free actor whenever a trial with other resources waits, and replaces an
    actor that is still starting by a free one. Each new actor takes seconds to import torch.
    """
    from unittest.mock import patch

    from ray.tune.execution.tune_controller import TuneController

    kept: deque[tuple[float, Any]] = deque()

    class Controller(TuneController):
        def _maybe_cache_trial_actor(self, trial: Any) -> bool:
            kept.append((time.monotonic() + IDLE_ACTOR_S, trial.placement_group_factory))
            self._actor_cache.increase_max(trial.placement_group_factory)
            return super()._maybe_cache_trial_actor(trial)

        def _maybe_reuse_cached_actor(self, trial: Any) -> bool:
            own = self._trial_to_actor.get(trial)
            starting = own is not None and self._actor_manager.is_actor_started(own)
            return not starting and super()._maybe_reuse_cached_actor(trial)

        def _cleanup_cached_actors(self, force_all: bool = False) -> None:
            while kept and kept[0][0] < time.monotonic():
                self._actor_cache.decrease_max(kept.popleft()[1])
            super()._cleanup_cached_actors(force_all)

        def _process_trial_failure(self, trial: Any, exception: Any) -> None:
            """End the free actors too. Those of a lost node would each fail the job's retry."""
            self._cleanup_cached_actors(force_all=True)
            super()._process_trial_failure(trial, exception)

        def _get_trial_checkpoints(self) -> dict[str, str]:
            """Ray never frees an object, here a split's data, once its reference was pickled."""
            return {}

    with patch("ray.tune.tune.TuneController", Controller):
        yield


def train_in_trial(func: Callable[[], None], request: ResourceRequest, group: Any) -> None:
    """Run `func` on each rank of a `TorchTrainer`, in a Tune trial's placement `group`.

    By default a nested trainer reserves resources that Tune does not know of. They can deadlock
    with those of other trials, and stay reserved when the trial is killed.
    """
    from ray.train.v2._internal.callbacks import datasets, placement_group_callback
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2._internal.execution.worker_group import WorkerGroup, placement_group_handle
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.torch.torch_trainer import TorchTrainer

    class TrialGroupHandle(placement_group_handle.DefaultPlacementGroupHandle):
        def shutdown(self) -> None:
            """Leave the removal of the group to Tune."""

    class TrialScalingPolicy(FixedScalingPolicy):
        def after_controller_start(self, train_run_context: Any) -> None:
            """Patch the controller's process, which serves no other trainer."""
            WorkerGroup._create_placement_group = lambda *_: TrialGroupHandle(group)  # type: ignore[method-assign]

        def _maybe_send_resource_request(self) -> None:
            """Leave requests to the autoscaler to Tune."""

    class NestedTrainer(TorchTrainer):
        def _initialize_and_run_controller(self, **parts: Any) -> Any:
            cleaner = placement_group_callback.PlacementGroupCleanerCallback
            unused = cleaner, datasets.DatasetsCallback  # the second starts a process for Ray Data
            parts["callbacks"] = [c for c in parts["callbacks"] if not isinstance(c, unused)]
            parts["scaling_policy"] = TrialScalingPolicy(scaling)
            return super()._initialize_and_run_controller(**parts)

    scaling = ScalingConfig(
        num_workers=request.workers,
        use_gpu=bool(request.gpu),
        resources_per_worker=request.per_worker,
    )
    # Only the schedule restarts a job, as only it has the checkpoint.
    no_retries = FailureConfig(controller_failure_limit=0, max_preemption_failures=0)
    run = RunConfig(storage_path=str(_session_dir() / "train"), failure_config=no_retries)
    # The watcher would be one more process, and no rank reads its notices.
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    backend = _torch_config(bool(request.gpu))
    NestedTrainer(func, torch_config=backend, scaling_config=scaling, run_config=run).fit()


def is_process_failure(error: Exception) -> bool:
    """Tell whether a trainer failed because it lost a worker, a node or its controller."""
    from ray.exceptions import RayActorError
    from ray.train.v2._internal.execution.failure_handling import default
    from ray.train.v2.api.exceptions import ControllerError, PreemptionError, WorkerGroupError

    cause = error.controller_failure if isinstance(error, ControllerError) else error
    lost = WorkerGroupError, PreemptionError, RayActorError, *default.RETRYABLE_CONTROLLER_ERRORS
    return isinstance(cause, lost)


def _torch_config(use_gpu: bool) -> Any:
    """On one machine use a file store, as torch's TCP store listens on every interface."""
    from ray.train.torch.config import TorchConfig, _TorchBackend

    class FileStoreBackend(_TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            addresses, have_gpus = zip(*worker_group.execute(_select_interface), strict=True)
            # NCCL would hide why a rank cannot use its GPU. On Gloo, that rank starts and says so.
            backend_config.backend = "nccl" if use_gpu and all(have_gpus) else "gloo"
            if len(set(addresses)) > 1:
                super().on_start(worker_group, backend_config)
                return
            folder = worker_group.execute_single(0, lambda: tempfile.mkdtemp(dir=_session_dir()))
            url = f"file://{folder}/store"
            worker_group.execute(_init_process_group, backend_config.backend, url)

    class FileStoreConfig(TorchConfig):
        backend_cls = FileStoreBackend

    return FileStoreConfig(timeout_s=COLLECTIVE_TIMEOUT_S)


def _select_interface() -> tuple[str, bool]:
    """Make this rank listen on Ray's interface. Return its address, and whether it has a GPU."""
    import ray
    import torch

    address = ray.util.get_node_ip_address()  # Gloo's default, the host name's, may be another
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.family == socket.AF_INET and entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
    return address, torch.cuda.is_available()


def _init_process_group(backend: str, url: str) -> None:
    import ray.train
    import torch.distributed as dist

    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # as Ray's own backend does
    context = ray.train.get_context()
    size, rank = context.get_world_size(), context.get_world_rank()
    dist.init_process_group(backend, url, timedelta(seconds=COLLECTIVE_TIMEOUT_S), size, rank)


def _session_dir() -> Path:
    import ray

    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name())
