"""The choice of an executor, and the parts of the Ray executor that need no running Ray."""

import os
import signal
import subprocess
import sys
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.logging import log
from shiftlab.execution import executors
from shiftlab.execution.cluster.adapter import ScheduleAdapter
from shiftlab.execution.cluster.process import OutputRedirect, deferred_signals
from shiftlab.execution.cluster.resources import Nodes, Slots
from shiftlab.execution.cluster.worker import WorkerConfig, code_digest
from shiftlab.execution.executors import LocalExecutor, RayExecutor, choose_executor
from shiftlab.execution.jobs import Job, WorkerLost
from shiftlab.execution.tasks import Started, Task


def schedule_of(trainings, trials=0, parallel=None, workers=1):
    file = SimpleNamespace(parallel=parallel, workers=workers, seeds=3)
    models = {
        "erm": SimpleNamespace(trials=trials, trainable=True),
        "untrained": SimpleNamespace(trials=0, trainable=False),
    }
    return SimpleNamespace(
        experiment=SimpleNamespace(file=file, models=models),
        waiting=lambda: +Counter(erm=trainings, untrained=3),
    )


@pytest.mark.parametrize(
    ("schedule", "cores", "expected"),
    [
        (schedule_of(1), 8, LocalExecutor),
        (schedule_of(5), 1, LocalExecutor),
        (schedule_of(5, parallel=1), 8, LocalExecutor),
        (schedule_of(0, workers=2), 8, LocalExecutor),
        (schedule_of(5), 8, RayExecutor(5)),
        (schedule_of(5, parallel=2), 1, RayExecutor(2)),
        (schedule_of(1, workers=2), 8, RayExecutor(1)),
        (schedule_of(1, trials=8), 8, RayExecutor(3)),
    ],
)
def test_ray_is_chosen_only_where_it_helps(schedule, cores, expected, monkeypatch):
    monkeypatch.setattr(executors, "cores", lambda: cores)
    chosen = choose_executor(schedule, None)
    assert expected in (chosen, type(chosen))
    assert choose_executor(schedule, "head:1").cluster == "head:1"


def test_without_ray_only_clusters_and_several_workers_are_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert isinstance(choose_executor(schedule_of(5, trials=8, parallel=2), None), LocalExecutor)
    for schedule, cluster in (schedule_of(1, workers=2), None), (schedule_of(1), "head:1"):
        with pytest.raises(ShiftlabError, match="need Ray, which is not installed"):
            choose_executor(schedule, cluster)


def loaded_by(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.slow
def test_the_driver_loads_ray_only_to_use_it_and_never_torch():
    cluster = "shiftlab.execution.cluster"
    assert not {"ray", "torch"} & loaded_by("shiftlab.execution.executors", f"{cluster}.address")
    assert not {"ray.train.torch", "torch"} & loaded_by(f"{cluster}.tune")


@pytest.mark.slow
def test_the_digest_covers_every_module_that_the_runner_imports(monkeypatch):
    names = [
        name
        for name in loaded_by("shiftlab.execution.runner", "shiftlab.execution.tasks")
        if "shiftlab." in name
    ]
    paths = {find_spec(name).origin for name in names}
    digest, hashed = code_digest(), set()
    monkeypatch.setattr(Path, "read_bytes", lambda path: hashed.add(str(path)) or b"")
    assert code_digest() != digest
    assert paths
    assert not paths - hashed


def test_sigterm_during_the_start_of_ray_reaches_the_callers_handler():
    def start_as_ray_does():
        with deferred_signals():
            signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(number))
            signal.raise_signal(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            start_as_ray_does()
    finally:
        signal.signal(signal.SIGTERM, before)


def write_everywhere(text):
    print(text, "out")
    print(text, "err", file=sys.stderr, flush=True)
    os.write(2, f"{text} fd\n".encode())


@pytest.fixture
def adapt(monkeypatch):
    """Makes an adapter for a list of nodes, which the test may change, and a made-up sweep."""

    def made(nodes, output, **calls):
        task = Task("", Job("erm", 0, None, "erm", {}), 1)
        calls = {"next_task": lambda capacity: task, "record": lambda task, event: False} | calls
        sweep = SimpleNamespace(open={"": None}, dataset=str, **calls)
        slots = Slots(lambda: nodes, [], "auto", 1, 99)
        return ScheduleAdapter(
            sweep, output, slots, partial(WorkerConfig, home=None, digest=None), []
        )

    monkeypatch.setattr("ray.put", str)
    return made


def test_a_long_wait_for_the_first_worker_is_reported_ever_less_often(adapt, monkeypatch, caplog):
    def told_at(*minutes):
        for minute in minutes:
            caplog.clear()
            monkeypatch.setattr("time.monotonic", lambda minute=minute: 60 * minute)
            adapter.on_step_begin(0, [])
            yield from caplog.messages

    adapter = adapt([Nodes(4, 1)], SimpleNamespace(bypass=lambda call: call()))
    adapter.start("trial")
    first, second = told_at(*range(12))
    assert first.startswith("No worker has started for 4 minutes. A job needs 1 CPU and 0.25 GPU")
    assert "GPU quota" in first
    assert "for 9 minutes" in second
    adapter("trial", {"event": Started("cpu")})
    assert not list(told_at(*range(12, 60)))


def test_each_call_into_the_schedule_has_the_callers_streams(adapt, capfd, monkeypatch):
    task, nodes = Task("", Job("erm", 0, None, "erm", {}), 1), [Nodes(1)]
    monkeypatch.setattr(log, "warning", lambda text: write_everywhere("note"))
    with OutputRedirect(Path("ray.txt")) as output:
        adapter = adapt(
            nodes,
            output,
            next_task=lambda capacity: write_everywhere("next") or task,
            record=lambda task, event: write_everywhere("record") or True,
        )
        adapter.start("trial")
        adapter("trial", {"event": WorkerLost("killed")})
        nodes.clear()
        adapter.on_step_begin(0, [])
        adapter.sweep.next_task = lambda capacity: 1 / 0
        assert adapter.start("other") is None
        write_everywhere("ray")
    write_everywhere("after")

    assert isinstance(adapter.error, ZeroDivisionError)
    assert adapter.stop_all()
    calls, captured = ("next", "record", "note", "after"), capfd.readouterr()
    assert captured.out == "".join(f"{call} out\n" for call in calls)
    assert captured.err == "".join(f"{call} err\n{call} fd\n" for call in calls)
    assert Path("ray.txt").read_text() == "ray out\nray err\nray fd\n"
