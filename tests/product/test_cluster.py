"""Commands that join a cluster of simulated nodes, all on loopback."""

import ipaddress
import os
import signal
import sys
from pathlib import Path
from threading import Thread

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster
from support import (
    SMALL,
    checkpoints,
    command,
    contents,
    ended,
    hosts_in_use,
    titled,
    trained,
    trials,
    wait_for,
)

import shiftlab
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.logging import log
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.execution.cluster.process import environment
from shiftlab.execution.cluster.ray_internals import loopback_only, private_home
from shiftlab.execution.cluster.reaper import ProcessReaper
from shiftlab.execution.cluster.resources import ResourceRequest
from shiftlab.execution.executors import RayExecutor

pytestmark = pytest.mark.slow

ONE_MODEL = (*SMALL, "data.alpha.test=[1,64]", "models={gcrl: {}}", "baselines=[]", "seeds=1")
FAST_HEALTH_CHECKS = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
UNUSED_SERVICES = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}


class PrivateCluster(Cluster):
    def __init__(self, folder):
        super().__init__(shutdown_at_exit=False)
        self.folder = folder

    def add_node(self, **options):
        with private_home(self.folder):
            return super().add_node(**options)


@pytest.fixture(scope="module")
def head():
    """A head without CPUs, to which each test adds its own nodes."""
    with ProcessReaper() as folder, loopback_only(), environment(RAY_TMPDIR=str(folder)):
        cluster = PrivateCluster(folder)
        try:
            cluster.add_node(num_cpus=0, **UNUSED_SERVICES, _system_config=FAST_HEALTH_CHECKS)
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def cluster(head):
    yield head
    ray.shutdown()
    for node in list(head.worker_nodes):
        head.remove_node(node)


def next_checkpoint():
    def versions():
        return {(path.name, path.stat().st_mtime_ns) for path in checkpoints()}

    before = versions()
    wait_for(lambda: versions() - before)


def test_a_killed_worker_and_a_killed_node_change_nothing_in_the_model(
    cluster, start, made_up_recordings
):
    arguments = "eth_ucy", "models={gcrl: {}}", "baselines=[]", "seeds=1", "training.steps=600"
    arguments += "data.alpha.test=1", "data.validate_on=30", "training.batch=16"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SHIFTLAB_DATA")  # only the driver can read the data
        node = cluster.add_node(num_cpus=1)
        with Path("output").open("w") as file:
            joined = "--out", "run", "--address", cluster.address
            env = os.environ | {"SHIFTLAB_DATA": str(made_up_recordings.parent)}
            process = start("train", *arguments, *joined, stdout=file, env=env)
        next_checkpoint()
        wait_for(lambda: titled(r"ray::\w+\.train\s*"))[0].kill()
        wait_for(lambda: "was killed" in Path("output").read_text())
        next_checkpoint()
        cluster.remove_node(node, allow_graceful=False)
        patch.undo()
        shiftlab.train(*arguments, out="uninterrupted")  # while the loss of the node is detected
        wait_for(lambda: "Waiting for more" in Path("output").read_text())
        patch.delenv("SHIFTLAB_DATA")
        cluster.add_node(num_cpus=1)
    process.wait(120)
    output = Path("output").read_text()
    assert process.returncode == 0, output
    assert output.count("was killed or crashed, and it goes on from its checkpoint") == 2
    assert not checkpoints()
    assert contents(Path("run/models")) == contents(Path("uninterrupted/models"))


def test_trials_on_ray_train_diverge_and_lose_a_worker_without_a_deadlock(cluster, start):
    arguments = (
        *ONE_MODEL,
        "models.gcrl={z_dim: 8, s_dim: 8, k: 5, components: 2, beta: 0.01}",
        "models.gcrl.lr=[0.006, 0.004, 0.002, 1e-7, 1e30]",
        "training.steps=40",
        "search.trials=9",
        "models.social-gan={steps: 10, trials: 0}",
    )
    trained("social-gan", [walkers([64])], steps=1)  # or each worker compiles the same kernels
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    joined = "sweep", "ood", *arguments, "--out", "run", "--address", cluster.address
    refused = command(*joined, "workers=3")
    assert refused.stderr == "Error: workers=3 needs 3 CPUs at a time, and there can be only 2\n"

    process = start(*joined, "workers=2")
    wait_for(lambda: len(ended()))
    process.send_signal(signal.SIGSTOP)  # so that the search cannot end before the kill
    hosts = hosts_in_use(psutil.Process().children(recursive=True))
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts)
    workers = titled("ray::RayTrainWorker.*")
    assert len({worker.ppid() for worker in workers}) == 2, "one on each node"
    workers[1].kill()
    process.send_signal(signal.SIGCONT)
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    assert output.count("was killed or crashed, and it") == 1
    assert len(ended()) == 5
    assert set(trials().state) == {"complete", "diverged"}
    wait_for(lambda: not titled("ray::(RayTrainWorker|TrainController).*"))

    alone = shiftlab.train("run/best.yaml", "workers=1", "parallel=1", out="one")
    tables = alone, shiftlab.report("run")
    one, two = (table.set_index(["model", "domain", "metric"]).sort_index() for table in tables)
    assert list(two.index) == list(one.index)
    for key in [(model, "alpha=64", "joint_ade") for model in ("gcrl", "social-gan")]:
        assert two.value[key] == pytest.approx(one.value[key], rel=0.02)


def test_declared_gpus_are_shared_by_small_jobs_and_given_back_to_the_callers_ray(
    hungry, cluster, monkeypatch
):
    def bundles():
        groups = ray.util.placement_group_table()
        return [list(groups[key]["bundles"].values()) for key in groups.keys() - earlier]

    def all_free():
        return ray.available_resources().get("GPU") == 2

    def interrupt():
        wait_for(lambda: not all_free())
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "98,99")  # no machine has these
    cluster.add_node(num_cpus=4, num_gpus=2)
    ray.init(cluster.address, log_to_driver=False)
    with pytest.raises(ShiftlabError, match=r"cannot start: .* gave it a GPU\. .*torch \d"):
        shiftlab.train("ood", *ONE_MODEL, out="unusable")
    assert not Path("unusable/results.csv").exists()
    wait_for(all_free)

    monkeypatch.setattr(ResourceRequest, "device", "cpu")  # from here on, the GPUs seem to work
    earlier = set(ray.util.placement_group_table())
    assert shiftlab.train("ood", *ONE_MODEL, "seeds=3", out="shared").seed.nunique() == 3
    assert bundles()
    assert all(asked == [{"CPU": 1, "GPU": 0.5}] for asked in bundles())
    wait_for(all_free)

    with pytest.raises(ShiftlabError, match=r"workers=3 needs 3 GPUs at a time, .* only 2"):
        shiftlab.train("ood", *ONE_MODEL, "workers=3", out="refused")
    too_large = f"models.gcrl={{{hungry}, objective: coupled}}"
    with pytest.raises(ShiftlabError, match="seed 0 failed: ran out of memory"):
        shiftlab.train("ood", *ONE_MODEL, "workers=2", too_large, out="failing")
    assert [{"CPU": 1, "GPU": 1}] * 2 in bundles()
    wait_for(all_free)

    Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        shiftlab.train("ood", *ONE_MODEL, "training.steps=100000", out="interrupted")
    wait_for(all_free)


WITNESS = """
import os
from pathlib import Path

import ray
import torch

import shiftlab


class Witness(shiftlab.Forecaster):
    class Settings(shiftlab.Settings):
        pass

    def prepare(self, batch):
        folder, gpus = Path({folder!r}), len(ray.get_gpu_ids())
        with (folder / "jobs").open("a") as file:
            print(os.getpid(), gpus, file=file)
        if gpus and not (folder / "failed").exists():
            (folder / "failed").write_text(str(os.getpid()))
            raise RuntimeError("CUDA error: unspecified launch failure")

    def sample(self, past, k):
        return past.positions[None, :, -1:].expand(k, -1, self.shape.predict, -1).clone()
"""


def test_gpu_and_cpu_workers_serve_all_splits_and_only_a_failed_gpus_is_replaced(
    cluster, made_up_recordings, monkeypatch, caplog
):
    monkeypatch.setattr(ResourceRequest, "device", "cpu")
    monkeypatch.setattr("shiftlab.execution.cluster.resources.MAX_JOBS_PER_GPU", 1)
    monkeypatch.setattr("shiftlab.api.experiment.execute", lambda s, at: RayExecutor(9, at).run(s))
    Path("witness.py").write_text(WITNESS.format(folder=str(Path.cwd())))
    cluster.add_node(num_cpus=2, num_gpus=1)
    arguments = "models={mine: {model: witness.py:Witness}}", "baselines=[]", "seeds=3"
    arguments += "data.holdout=[hotel,zara1]", "data.alpha={train: 1, test: 1}", "data.best_of=2"
    results = shiftlab.train("eth_ucy_splits", *arguments, out="run", address=cluster.address)

    assert "1 at a time, each with 1 CPU and 1 GPU, and 1 with 1 CPU" in caplog.text
    assert caplog.text.count("its GPU failed (CUDA error: unspecified launch failure), and it") == 1
    jobs = [line.split() for line in Path("jobs").read_text().splitlines()]
    assert len(jobs) == 7
    assert jobs.count([Path("failed").read_text(), "1"]) == 1
    assert sorted(dict(jobs).values()) == ["0", "1", "1"], "the processes, by their GPUs"
    errors = results[results.metric == "ade"].groupby("domain").value
    assert set(errors.size()) == {3}
    assert set(errors.nunique()) == {1}, "each job had its own split's data"
    assert errors.first().is_unique


def test_the_schedule_has_the_callers_streams_and_other_code_is_refused(
    cluster, aws, monkeypatch, capfd
):
    def announced(name, method):
        def call(*arguments):
            calls.append(name)
            print("<out>")
            print("<err>", file=sys.stderr)
            os.write(2, b"<fd>\n")
            return method(*arguments)

        return call

    def run(executor, sweep):
        for name in ("next_task", "record"):
            setattr(sweep, name, announced(name, getattr(sweep, name)))
        original(executor, sweep)

    calls, original = [], RayExecutor.run
    monkeypatch.setattr(RayExecutor, "run", run)
    monkeypatch.setattr(log, "warning", announced("warning", log.warning))
    cluster.add_node(num_cpus=1)
    shiftlab.train("ood", *ONE_MODEL, out="run", address=cluster.address)
    out, err = capfd.readouterr()
    assert set(calls) == {"next_task", "record", "warning"}
    assert out.count("<out>") == err.count("<err>") == err.count("<fd>") == len(calls)

    bucket = aws.resource("s3").create_bucket(Bucket="lab")
    monkeypatch.setattr("shiftlab.execution.cluster.tune.code_digest", lambda: "other")
    with pytest.raises(ShiftlabError, match=r"cannot start: the node .* has other Shiftlab code"):
        shiftlab.train("ood", *ONE_MODEL, out="s3://lab/run", address=cluster.address)
    printed = bucket.Object("run/logs/ray.txt").get()["Body"].read().decode()
    assert "WorkerSetupError" in printed
    assert "<out>" not in printed
