"""Ray Train's `TorchTrainer`, fitted into a Tune trial. This rests on details of Ray 2.61.

Left to itself, a nested trainer reserves resources that Tune knows nothing of. They can deadlock
with other trials', and stay taken when the trial is killed. Here it runs on the trial's own.
"""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Callable
from typing import Any

import psutil
import ray
import torch
from ray.exceptions import RayActorError
from ray.train.torch import TorchConfig
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.failure_handling.default import RETRYABLE_CONTROLLER_ERRORS
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2._internal.execution.worker_group import WorkerGroup
from ray.train.v2._internal.execution.worker_group.placement_group_handle import (
    DefaultPlacementGroupHandle,
)
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.util.placement_group import PlacementGroup

from shiftlab.execution.cluster.resources import ResourceRequest

COLLECTIVE_SECONDS = 24 * 3600
"""Members wait for each other while one tests a large domain. Ray Train notices a dead one."""


def train_in_trial(
    work: Callable[[], None], request: ResourceRequest, group: PlacementGroup
) -> None:
    """Run `work` on each of the workers, in a process group."""

    class Trainer(TorchTrainer):
        def _initialize_and_run_controller(self, **parts: Any) -> Any:
            parts["scaling_policy"] = _Placed(self.scaling_config, group)
            parts["callbacks"] = [
                each
                for each in parts["callbacks"]
                if not isinstance(each, PlacementGroupCleanerCallback)
            ]
            return super()._initialize_and_run_controller(**parts)

    os.environ.update(
        RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.5",
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",  # each costs a process
        RAY_TRAIN_ENABLE_STATE_TRACKING="0",
        RAY_TRAIN_METRICS_ENABLED="0",
    )
    Trainer(
        work,
        torch_config=_Config(timeout_s=COLLECTIVE_SECONDS),
        scaling_config=ScalingConfig(
            num_workers=request.workers,
            use_gpu=bool(request.gpu),
            resources_per_worker=request.per_worker,
        ),
        run_config=RunConfig(
            storage_path=os.path.join(_session_folder(), "train"),
            failure_config=FailureConfig(controller_failure_limit=0),  # the schedule tries again
        ),
    ).fit()


def lost_a_process(error: Exception) -> bool:
    """Tell a trainer that lost a worker, a node or its controller from one that cannot work."""
    cause = error.controller_failure if isinstance(error, ControllerError) else error
    return isinstance(cause, (WorkerGroupError, RayActorError, *RETRYABLE_CONTROLLER_ERRORS))


class _Placed(FixedScalingPolicy):
    """Lives in the trainer's controller, which is a process of its own."""

    def __init__(self, scaling: Any, group: PlacementGroup) -> None:
        super().__init__(scaling)
        self.group = group

    def after_controller_start(self, train_run_context: Any) -> None:
        WorkerGroup._create_placement_group = lambda *_: _Lent(self.group)  # type: ignore[method-assign]

    def _maybe_send_resource_request(self) -> None:
        """Tune has asked the autoscaler."""


class _Lent(DefaultPlacementGroupHandle):
    def shutdown(self) -> None:
        """Tune removes the group."""


class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    """Workers on one machine meet in a file, as torch's TCP store listens on every interface."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        addresses, gpus = zip(*worker_group.execute(_prepare_member), strict=True)
        backend_config.backend = "nccl" if all(gpus) else "gloo"
        if len(set(addresses)) > 1:
            super().on_start(worker_group, backend_config)
            return
        folder = worker_group.execute_single(0, lambda: tempfile.mkdtemp(dir=_session_folder()))
        size, url = len(addresses), f"file://{folder}/store"
        settings = [(backend_config.backend, rank, size, url) for rank in range(size)]
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, _setup_torch_process_group, *own, backend_config.timeout_s
                )
                for rank, own in enumerate(settings)
            ]
        )


def _prepare_member() -> tuple[str, bool]:
    """Listen where Ray does. Gloo would go by the host's name, which may be the wrong network."""
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.family == socket.AF_INET and entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
    return address, torch.cuda.is_available()


def _session_folder() -> str:
    node: Any = ray._private.worker.global_worker.node
    return str(node.get_session_dir_path())
