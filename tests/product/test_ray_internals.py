"""What `ray_internals` assumes of Ray. After an upgrade, each failure names one change."""

import ast
import importlib
import inspect
import mmap
import pkgutil
import re
from pathlib import Path

import pytest
import ray
from support import CHECKOUT

from shiftlab.execution.cluster import ray_internals

RAY = Path(ray.__file__).parent
TRAIN = "ray.train.v2._internal"
POLICY = f"{TRAIN}.execution.scaling_policy:FixedScalingPolicy"
GROUP = f"{TRAIN}.execution.worker_group:WorkerGroup"
HANDLE = f"{TRAIN}.execution.worker_group.placement_group_handle:DefaultPlacementGroupHandle"
TRAINER = "ray.train.v2.torch.torch_trainer:TorchTrainer"
TUNE = "ray.tune.execution.tune_controller:TuneController"

# The parameters of each function, or None for what only has to exist.
NAMES = {
    "ray._private.ray_constants:ENABLE_RAY_CLUSTER": None,
    "ray._raylet:AuthenticationTokenLoader.instance": "",
    "ray._raylet:AuthenticationTokenLoader.reset_cache": "self",
    "ray._raylet:GcsClient": None,
    "ray._raylet:InnerGcsClient.get_all_node_info": "self, timeout, node_selectors, state_filter",
    "ray.core.generated.gcs_pb2:GcsNodeInfo.RAYLET_SOCKET_NAME_FIELD_NUMBER": None,
    "ray.autoscaler._private.util:prepare_config": "config",
    "ray.autoscaler._private.util:validate_config": "config",
    f"{TUNE}._maybe_cache_trial_actor": "self, trial",
    f"{TUNE}._maybe_reuse_cached_actor": "self, trial",
    f"{TUNE}._cleanup_cached_actors": "self, force_all",
    f"{TUNE}._process_trial_failure": "self, trial, exception",
    f"{TUNE}._get_trial_checkpoints": "self",
    f"{TRAIN}.callbacks.datasets:DatasetsCallback": None,
    f"{TRAIN}.callbacks.placement_group_callback:PlacementGroupCleanerCallback": None,
    f"{TRAIN}.execution.failure_handling.default:RETRYABLE_CONTROLLER_ERRORS": None,
    f"{POLICY}.__init__": "self, scaling_config",
    f"{POLICY}.after_controller_start": "self, train_run_context",
    f"{POLICY}._maybe_send_resource_request": "self",
    f"{GROUP}._create_placement_group": "self, scaling_config, worker_group_context",
    f"{GROUP}.execute": "self, fn, fn_args, fn_kwargs",
    f"{GROUP}.execute_single": "self, rank, fn, fn_args, fn_kwargs",
    f"{HANDLE}.__init__": "self, pg",
    f"{HANDLE}.shutdown": "self",
    f"{TRAINER}._initialize_and_run_controller": "self, controller_init_kwargs",
    "ray.train.v2.api.exceptions:ControllerError.__init__": "self, controller_failure",
    "ray.train.torch.config:_TorchBackend.on_start": "self, worker_group, backend_config",
    "ray.train.torch.config:TorchConfig.backend_cls": None,
}
# Variables, file names, messages and calls, each with the file of Ray that has it.
TEXTS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "_private/ray_constants.py",
    "ray_constants.ENABLE_RAY_CLUSTER": "_private/services.py",
    "RAY_USAGE_STATS_ENABLED": "_common/usage/usage_constants.py",
    "RAY_USAGE_STATS_REPORT_URL": "_common/usage/usage_lib.py",
    "~/ray_bootstrap_config.yaml": "dashboard/modules/usage_stats/usage_stats_head.py",
    "RAY_AUTH_TOKEN": "core/src/ray/raylet/raylet",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "train/v2/_internal/constants.py",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "train/torch/config.py",
    '"ray_current_cluster"': "_common/utils.py",
    'get_default_system_temp_dir(), "ray"': "_common/utils.py",
    'f"session_{': "_private/node.py",
    "os.path.join(self.temp_dir, self._session_name)": "_private/node.py",
    "--autoscaling-config=": "_private/services.py",
    "runner = TuneController(": "tune/tune.py",
    "self._actor_cache.increase_max(": "tune/execution/tune_controller.py",
    "self._actor_cache.decrease_max(": "tune/execution/tune_controller.py",
    "self._actor_manager.is_actor_started(": "tune/execution/tune_controller.py",
    "self._trial_to_actor[trial] = ": "tune/execution/tune_controller.py",
    "--gcs-address=": "_private/services.py",
    "scaling_policy=create_scaling_policy(": "train/v2/api/data_parallel_trainer.py",
    "callbacks=self._create_default_callbacks(": "train/v2/api/data_parallel_trainer.py",
    "self._create_placement_group(": "train/v2/_internal/execution/worker_group/worker_group.py",
    ray_internals.OUT_OF_MEMORY_MESSAGE: "core/src/ray/raylet/raylet",
    ray_internals.ACTOR_SETUP_MESSAGE: "exceptions.py",
}
PRIVATE = re.compile(r"^ray\b.*\.(_(?!_)|v2\b)")


def ray_imports(path):
    """Yield the dotted name of everything that a file imports from Ray."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name for name in names if name.split(".")[0] == "ray")


@pytest.mark.parametrize(("name", "parameters"), NAMES.items(), ids=list(NAMES))
def test_a_private_name_exists_with_its_signature(name, parameters):
    module, _, attributes = name.partition(":")
    found = importlib.import_module(module)
    for attribute in attributes.split("."):
        assert hasattr(found, attribute), f"Ray {ray.__version__} has no {attribute} in {name}"
        found = getattr(found, attribute)
    if parameters is not None:
        actual = ", ".join(inspect.signature(found).parameters)
        assert actual == parameters, f"In Ray {ray.__version__}, {name} takes ({actual})"


@pytest.mark.parametrize(("text", "file"), TEXTS.items(), ids=list(TEXTS))
def test_ray_still_uses_an_undocumented_text(text, file):
    with (RAY / file).open("rb") as opened:
        position = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ).find(text.encode())
    assert position >= 0, f"In Ray {ray.__version__}, {file} no longer has {text}"


@pytest.mark.parametrize("name", sorted(set(ray_imports(Path(ray_internals.__file__)))))
def test_each_import_resolves_and_a_private_one_is_checked_above(name):
    assert pkgutil.resolve_name(name) is not None
    if "._" in name:
        assert any(f"{key.replace(':', '.')}.".startswith(f"{name}.") for key in NAMES)


def test_no_other_module_uses_rays_private_api():
    paths = [path for path in (CHECKOUT / "platform").rglob("*.py") if path.stem != "ray_internals"]
    used = {path: list(ray_imports(path)) for path in paths if "ray" in path.read_text("utf-8")}
    users = [path for path, names in used.items() if names]
    assert users
    assert not [name for path in users for name in used[path] if PRIVATE.search(name)]
    for path in users:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute) and re.match(r"_(?!_)", node.attr):
                assert ast.unparse(node.value) == "self", f"{path.name}: {ast.unparse(node)}"
            if isinstance(node, ast.keyword):
                assert not (node.arg or "").startswith("_"), f"{path.name}: {node.arg}"
