"""The real command, with real Ray processes. `benchmarks/soak.py` kills it at random moments."""

import ipaddress
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pyte
import pytest
from support import (
    SMALL,
    cli,
    command,
    contents,
    ended,
    hosts_in_use,
    titled,
    trials,
    wait_for,
)

import shiftlab

pytestmark = pytest.mark.slow

TRIALS = 5
ARGUMENTS = ("sweep", "ood", *SMALL, "parallel=2", "--out", "run")
SWEEP = (
    *ARGUMENTS,
    "data.alpha.test=[1,2,4,8,16,32,64]",
    "data.scenes=16",
    "data.max_agents=3",
    "training.batch=8",
    "training.steps=100",
    "models.grin.trials=0",
    "models.grin.steps=20",
    "baselines=[erm]",
    f"search.trials={TRIALS}",
)


def test_a_sweep_survives_every_signal_stays_private_and_exports_what_it_chose(start, tmp_path):
    """The steps share one run, as each start of Ray takes seconds."""
    pytest.importorskip("pty")
    (home := tmp_path / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # would get any HTTP request
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        env |= {"http_proxy": address, "https_proxy": address, "HOME": str(home)}
        env |= {"no_grpc_proxy": "127.0.0.1,localhost", "TERM": "xterm", "PYTHONUTF8": "1"}
        start_sweep = partial(start, *SWEEP, env=env)

        terminate_while_the_workers_start(start_sweep)
        hang_up_then_kill_during_the_search(start_sweep)
        before = ended()
        assert 0 < len(before) < TRIALS
        output = interrupt_during_the_final_trainings(start_sweep)
        assert len(re.findall(r"gcrl trial \d+ complete", output)) == TRIALS - len(before)
        finish_on_an_80_by_24_terminal(start_sweep)
        assert not select.select([proxy], [], [], 0)[0]
    assert not list(home.iterdir())

    assert list(trials())[:5] == ["trial", "model", "state", "score", "seconds"]
    assert trials().trial.tolist() == list(range(TRIALS))
    assert set(trials().state) == {"complete"}
    kept = before.drop(columns="seconds")  # the test against the defaults adds trainings
    pd.testing.assert_frame_equal(trials().loc[kept.index, kept.columns], kept)
    assert cli("report").startswith(f"run: finished\nTrials: {TRIALS} of {TRIALS}")

    shiftlab.train("run/best.yaml", "parallel=1", out="again")
    assert contents(Path("again/models")) == contents(Path("run/models"))
    assert Path("again/results.csv").read_text() == Path("run/results.csv").read_text()


@contextmanager
def leaves_nothing(process):
    """Check that the descendants of a process, and its temporary folder, end with it."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    (reaper,) = titled(r".*reaper\.py.*", process.pid)
    folder = Path(reaper.cmdline()[-1])
    assert folder.is_dir()
    yield
    wait_for(lambda: not any(map(is_alive, descendants)))
    assert not folder.exists()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def terminate_while_the_workers_start(start_sweep):
    process = start_sweep()
    wait_for(lambda: len(trials()))
    with leaves_nothing(process):
        process.terminate()
        assert "The same command goes on from here" in process.communicate(timeout=60)[0]
    assert process.returncode == 130


def hang_up_then_kill_during_the_search(start_sweep):
    ours, theirs = os.openpty()
    process = start_sweep(stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    wait_for(lambda: drain(ours) or titled("ray::.*", process.pid))
    os.close(ours)
    os.killpg(process.pid, signal.SIGHUP)
    wait_for(lambda: len(ended()))
    process.send_signal(signal.SIGSTOP)  # so that it still holds the run, however slow we are

    driver = psutil.Process(process.pid)
    hosts = hosts_in_use([driver, *driver.children(recursive=True)])
    assert hosts
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts)

    second, report = command(*SWEEP), cli("report")
    assert second.returncode == 1
    assert f"Another command is working on {Path.cwd()}/run: process {driver.pid} " in second.stderr
    assert report.startswith(f"run: in progress, by process {driver.pid} ")
    assert "Best trials" in report
    with leaves_nothing(process):
        process.kill()
        process.wait()


def drain(terminal):
    """Discard a terminal's output, whose writer would block once it is full."""
    while select.select([terminal], [], [], 0)[0]:
        os.read(terminal, 65536)


def interrupt_during_the_final_trainings(start_sweep):
    process = start_sweep()
    wait_for(Path("run/search.json").exists)
    with leaves_nothing(process):
        os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C does
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert "The same command goes on from here" in output
    assert "\x1b" not in output
    return output


def finish_on_an_80_by_24_terminal(start_sweep):
    ours, theirs = os.openpty()
    pytest.importorskip("termios").tcsetwinsize(theirs, (24, 80))
    with Path("stderr").open("w") as stderr:
        process = start_sweep(stdin=theirs, stdout=theirs, stderr=stderr)
    os.close(theirs)
    screen = pyte.HistoryScreen(80, 24)
    stream, frames = pyte.ByteStream(screen), []
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            stream.feed(chunk)
            frames.append("\n".join(screen.display))
    os.close(ours)
    assert (process.wait(60), Path("stderr").read_text()) == (0, "")
    assert any("Best trials" in frame and " left" in frame for frame in frames)
    assert all(frame.count("ood on crowds") <= 1 for frame in frames)
    assert not screen.history.top, "something scrolled off the screen"
    assert frames[-1].startswith("Use ")
    assert "Joint best-of-20 ADE in m" in frames[-1]
    assert "Search of gcrl: " in frames[-1]


def test_trials_that_diverge_or_run_out_of_memory_do_not_stop_the_sweep(hungry):
    big = f"gcrl-big: {{{hungry}, objective: coupled, lr: [0.1, 0.2], trials: 2}}"
    models = f"models={{{big}, gcrl: {{lr: [0.006, 1e30]}}}}"
    done = command(*ARGUMENTS, models, "baselines=[]", "seeds=1", "parallel=1")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Every trial of gcrl-big diverged or failed. The last one")
    assert done.stdout.count("failed: ran out of memory: ") == 2
    assert "diverged: at " in done.stdout
    assert len(ended()) == 10
    assert "lr: 0.006" in Path("run/best.yaml").read_text()
    assert set(pd.read_csv("run/results.csv").model) == {"gcrl"}


def test_a_full_disk_is_named_and_what_was_stored_goes_on():
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("no private mounts here")
    arguments = "train", "ood", *SMALL, "models={erm: {}}", "baselines=[]", "seeds=5", "parallel=2"
    shiftlab.train(*arguments[1:], "seeds=1", out="begun")  # or a checkpoint may fill it first
    script = (
        "mkdir disk; mount -t tmpfs -o size=500k none disk; cp -r begun disk/run; "
        '"$@" --out disk/run; cp -r disk/run .'
    )
    shiftlab_ = [sys.executable, "-m", "shiftlab", *arguments]
    done = subprocess.run([*private, "sh", "-c", script, "-", *shiftlab_], capture_output=True)
    assert re.fullmatch(rb"Error: Cannot write \S+: No space left on device\. .*\n", done.stderr)
    stored = contents(Path("run/models"))
    assert 0 < len(stored) < 5
    assert len(shiftlab.evaluate("run"))
    assert shiftlab.train(*arguments[1:], "parallel=1", out="run").seed.nunique() == 5
    assert stored.items() <= contents(Path("run/models")).items()


def test_more_workers_than_cores_are_refused_with_the_numbers():
    done = command(*ARGUMENTS, "workers=999")
    assert done.returncode == 1
    assert re.fullmatch(r"Error: workers=999 needs 999 CPUs .* only \d+\n", done.stderr)
