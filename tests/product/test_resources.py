import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import CHECKOUT

from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.cluster import resources
from shiftlab.execution.cluster.address import cluster_to_join
from shiftlab.execution.cluster.ray_internals import autoscaler_nodes
from shiftlab.execution.cluster.resources import ONE_CPU, Nodes, ResourceRequest, Slots, cores


@pytest.mark.parametrize(
    ("cluster", "workers", "jobs", "gpu", "capacity"),
    [
        ([Nodes(2)], 1, 9, 0, 2),
        ([Nodes(3, count=2)], 4, 9, 0, 1),
        ([Nodes(16, 2)], 1, 2, 1, 2),
        ([Nodes(16, 2)], 1, 5, 0.33, 6),
        ([Nodes(16, 2)], 1, 99, 0.25, 8),
        ([Nodes(2, 1)], 1, 99, 0.25, 2),
        ([Nodes(64), Nodes(8, 1, count=4)], 1, 99, 0.25, 16),
        ([Nodes(0), Nodes(8, 1, count=5)], 2, 99, 1, 2),
    ],
)
def test_what_a_job_asks_for_and_how_many_fit(cluster, workers, jobs, gpu, capacity):
    request = ResourceRequest.on(cluster, workers, jobs)
    assert (request.gpu, request.capacity(cluster)) == (gpu, capacity)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [([Nodes(1, count=3)], "4 CPUs .* only 3"), ([Nodes(64, 2)], "4 GPUs .* only 2")],
)
def test_a_request_that_can_never_be_met(cluster, message):
    with pytest.raises(ShiftlabError, match=message):
        ResourceRequest.on(cluster, 4, 1)


def fill(slots, taken, placed=None):
    """Take every free slot. Return how many jobs then have a GPU, and how many have none."""
    while request := slots.free(taken, taken if placed is None else placed):
        taken[request] += 1
    on_gpus = sum(count for request, count in taken.items() if request.gpu)
    return on_gpus, taken.total() - on_gpus


@pytest.mark.parametrize(
    ("nodes", "device", "workers", "jobs", "expected"),
    [
        ([Nodes(32, 1)], "auto", 1, 99, (4, 28)),
        ([Nodes(32, 1)], "auto", 1, 6, (4, 2)),
        ([Nodes(32, 1)], "auto", 1, 3, (3, 0)),
        ([Nodes(32, 1)], "cuda", 1, 99, (4, 0)),
        ([Nodes(32, 1)], "cpu", 1, 99, (0, 32)),
        ([Nodes(2, 1)], "auto", 1, 99, (2, 0)),
        ([Nodes(12)], "auto", 2, 99, (0, 6)),
        ([Nodes(32, 4)], "auto", 2, 99, (2, 0)),
        ([Nodes(32, 1)], "cpu", 2, 99, (0, 16)),
        ([Nodes(64), Nodes(8, 1, count=2)], "auto", 1, 99, (8, 72)),
    ],
)
def test_the_cores_that_feed_no_gpu_run_jobs_too(nodes, device, workers, jobs, expected):
    assert fill(Slots(lambda: nodes, [], device, workers, jobs), Counter()) == expected


def test_gpus_that_join_are_used_and_their_jobs_are_placed_first():
    nodes, taken = [Nodes(2)], Counter()
    with pytest.raises(ShiftlabError, match="device=cuda needs a GPU"):
        Slots(lambda: nodes, [], "cuda", 1, 99)
    slots = Slots(lambda: nodes, [], "auto", 1, 99)
    assert fill(slots, taken) == (0, 2)
    nodes.append(Nodes(8, 1))
    slots.count()
    assert fill(slots, taken, placed=Counter({ONE_CPU: 2})) == (4, 2)
    assert fill(slots, taken) == (4, 6)
    nodes.pop()
    slots.count()
    assert fill(slots, Counter()) == (0, 2)


def test_no_node_is_started_for_its_spare_cores():
    live = [Nodes(0)]
    slots = Slots(lambda: live, [Nodes(0), Nodes(8, 1, count=4)], "auto", 1, 99)
    assert fill(slots, Counter(), placed=Counter()) == (16, 0)
    live.append(Nodes(8, 1))
    slots.count()
    assert fill(slots, Counter(), placed=Counter({slots.request: 4})) == (16, 4)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "1600000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_a_containers_quota_limits_the_cores(files, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(resources, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert cores() == expected


def test_a_cluster_that_has_scaled_to_zero_counts_as_what_it_may_grow_to():
    options = f"--autoscaling-config={CHECKOUT / 'cluster.yaml'}", "--gcs-address=127.0.0.1:1"
    monitor = [sys.executable, "-c", "print(flush=True); open(0).read()", *options]
    with subprocess.Popen(monitor, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert autoscaler_nodes("127.0.0.1:1") == [Nodes(0), Nodes(4, 1, count=4)]
        assert autoscaler_nodes("127.0.0.1:2") == []


def test_the_users_own_cluster_is_joined_while_it_answers(monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    assert cluster_to_join(None) is None
    Path("ray").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        Path("ray/ray_current_cluster").write_text(address)
        assert cluster_to_join(None) == cluster_to_join("auto") == address
        assert cluster_to_join("local") is None
        with monkeypatch.context() as patch:
            patch.setattr("os.getuid", lambda: -1)
            assert cluster_to_join(None) is None
    assert cluster_to_join(None) is None
    with pytest.raises(ShiftlabError, match="no Ray cluster running"):
        cluster_to_join("auto")
    with pytest.raises(ShiftlabError, match=f"No Ray cluster answers at {address}"):
        cluster_to_join(address)


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "head", "127.0.0.1:port", ""])
def test_what_is_no_address(address):
    with pytest.raises(ShiftlabError, match="is no Ray address"):
        cluster_to_join(address)
