"""Commands that join a cluster of simulated nodes, all on loopback."""

import ipaddress
import os
import signal
from contextlib import contextmanager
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
    trials,
    wait_for,
)

import shiftlab
from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster.embedded import private_home, private_settings
from shiftlab.execution.cluster.process import environment
from shiftlab.execution.cluster.reaper import scratch_folder

ONE_MODEL = (*SMALL, "models={gcrl: {}}", "baselines=[]", "seeds=1")
QUICK_TO_MOURN = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}


@contextmanager
def nodes(*sizes):
    """The first is the head."""
    with scratch_folder() as scratch, private_settings(), environment(RAY_TMPDIR=str(scratch)):
        (scratch / "ray").mkdir()  # where a head notes its address
        cluster = Cluster(shutdown_at_exit=False)

        def add(**size):
            with private_home(scratch):
                return cluster.add_node(**size)

        add(
            **sizes[0],
            include_dashboard=False,
            temp_dir=str(scratch),
            _system_config=QUICK_TO_MOURN,
        )
        for size in sizes[1:]:
            add(**size)
        try:
            yield cluster, add
        finally:
            ray.shutdown()
            cluster.shutdown()


def next_checkpoint():
    def versions():
        return {(path.name, path.stat().st_mtime_ns) for path in checkpoints()}

    before = versions()
    wait_for(lambda: versions() - before)


def test_a_killed_worker_and_a_killed_node_change_nothing_in_the_model(start, made_up_recordings):
    arguments = "eth_ucy", "models={gcrl: {}}", "baselines=[]", "seeds=1", "training.steps=1000"
    only_here = {"SHIFTLAB_DATA": os.environ.pop("SHIFTLAB_DATA")}
    with nodes({"num_cpus": 0}, {"num_cpus": 1}) as (cluster, add):
        os.environ.update(only_here)
        with Path("output").open("w") as log:
            joined = "--out", "run", "--address", cluster.address
            process = start("train", *arguments, *joined, stdout=log)
        next_checkpoint()
        wait_for(lambda: titled(r"ray::\w+\.train\s*"))[0].kill()
        next_checkpoint()
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        wait_for(lambda: "Waiting for more" in Path("output").read_text())
        add(num_cpus=1)
        process.wait(120)
    output = Path("output").read_text()
    assert process.returncode == 0, output
    assert output.count("was killed or crashed, and it goes on from its checkpoint") == 2
    assert not checkpoints()
    shiftlab.train(*arguments, out="unbroken")
    assert contents(Path("run/models")) == contents(Path("unbroken/models"))


def test_trials_on_ray_train_are_stopped_fail_and_lose_a_worker_without_a_deadlock(start):
    arguments = (
        *ONE_MODEL,
        "models.gcrl={z_dim: 8, s_dim: 8, k: 5, components: 2}",
        "models.gcrl.lr=[0.006, 0.004, 0.002, 1e-7, 1e30]",
        "training.steps=120",
        "search.trials=9",
        "models.social-gan={steps: 10}",
    )
    with nodes({"num_cpus": 1}, {"num_cpus": 1}) as (cluster, _):
        joined = "sweep", "ood", *arguments, "--out", "run", "--address", cluster.address
        refused = command(*joined, "workers=3")
        assert (
            refused.stderr == "Error: workers=3 needs 3 CPUs at a time, and there can be only 2\n"
        )

        process = start(*joined, "workers=2")
        wait_for(lambda: len(ended()))
        hosts = hosts_in_use(psutil.Process().children(recursive=True))
        assert all(ipaddress.ip_address(host).is_loopback for host in hosts)
        workers = titled("ray::RayTrainWorker.*")
        assert len({worker.ppid() for worker in workers}) == 2, "one on each node"
        workers[1].kill()
        output = process.communicate(timeout=200)[0]
        assert process.returncode == 0, output
        assert output.count("was killed or crashed, and it") == 1
        assert len(ended()) == 9
        assert set(trials().state) == {"complete", "pruned", "diverged"}
        wait_for(
            lambda: not titled("ray::RayTrainWorker.*") and not titled("ray::TrainController.*")
        )

    tables = shiftlab.train("run/best.yaml", "workers=1", out="alone"), shiftlab.report("run")
    alone, team = (table.set_index(["model", "domain", "metric"]).sort_index() for table in tables)
    assert list(team.index) == list(alone.index)
    for key in [(model, "alpha=64", "joint_ade") for model in ("gcrl", "social-gan")]:
        assert team.value[key] == pytest.approx(alone.value[key], rel=0.02)


def test_declared_gpus_are_shared_by_small_jobs_and_given_back_to_the_callers_ray(hungry):
    def bundles():
        groups = ray.util.placement_group_table().values()
        return [list(group["bundles"].values()) for group in groups]

    def all_free():
        return ray.available_resources().get("GPU") == 2

    def interrupt():
        wait_for(lambda: not all_free())
        os.kill(os.getpid(), signal.SIGINT)

    with nodes({"num_cpus": 0}, {"num_cpus": 4, "num_gpus": 2}) as (cluster, _):
        ray.init(cluster.address, log_to_driver=False)
        assert shiftlab.train("ood", *ONE_MODEL, "seeds=3", out="shared").seed.nunique() == 3
        assert all(asked == [{"CPU": 1, "GPU": 0.5}] for asked in bundles())
        wait_for(all_free)

        with pytest.raises(ShiftlabError, match=r"workers=3 needs 3 GPUs at a time, .* only 2"):
            shiftlab.train("ood", *ONE_MODEL, "workers=3", out="team")
        with pytest.raises(ShiftlabError, match="seed 0 failed: ran out of memory"):
            shiftlab.train(
                "ood",
                *ONE_MODEL,
                "workers=2",
                f"models.gcrl={{{hungry}, objective: coupled}}",
                out="failing",
            )
        assert [{"CPU": 1, "GPU": 1}] * 2 in bundles()
        wait_for(all_free)

        Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            shiftlab.train("ood", *ONE_MODEL, "training.steps=100000", out="interrupted")
        wait_for(all_free)
