"""The real command, with real Ray processes."""

import ipaddress
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyte
import pytest
from support import SMALL, command, contents

import shiftlab

ARGUMENTS = ("ood", *SMALL, "models.grin.trials=0", "parallel=2", "--out", "run")
SWEEP = [sys.executable, "-m", "shiftlab.sweep", *ARGUMENTS]


def trials():
    path = Path("run/trials.csv")
    return pd.read_csv(path) if path.exists() else pd.DataFrame({"state": []})


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("the awaited state never came")


def ended():
    return trials().query("state != 'running'")


@pytest.fixture
def start():
    started = []

    def starter(*more, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        started.append(subprocess.Popen([*SWEEP, *more], start_new_session=True, **options))
        return started[-1]

    yield starter
    for process in started:
        process.kill()


def test_a_sweep_stays_on_loopback_survives_ctrl_c_and_exports_what_it_chose(start, tmp_path):
    (tmp_path / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # would get any HTTP request
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        env |= {"HOME": str(tmp_path / "home"), "http_proxy": address, "https_proxy": address}
        process = start("training.steps=150", env=env | {"no_grpc_proxy": "127.0.0.1,localhost"})
        wait_for(lambda: len(ended()) >= 3)
        assert not select.select([proxy], [], [], 0)[0]

    family = psutil.Process(process.pid).children(recursive=True)
    sockets = []
    for member in [psutil.Process(process.pid), *family]:
        with suppress(psutil.NoSuchProcess):
            sockets += member.net_connections()
    hosts = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert hosts
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts)

    os.killpg(process.pid, signal.SIGINT)
    assert "The same command goes on from here" in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    _, alive = psutil.wait_procs(family, timeout=10)
    assert all(member.status() == "zombie" for member in alive)
    assert not list((tmp_path / "home").iterdir())
    before = ended()
    assert len(before) < 8

    done = command("sweep", *ARGUMENTS, "training.steps=150")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout
    assert done.stdout.count("gcrl trial") == 8 - len(before)
    assert list(trials())[:5] == ["trial", "model", "state", "score", "seconds"]
    assert trials().trial.tolist() == list(range(8))
    assert set(trials().state) <= {"complete", "pruned"}
    pd.testing.assert_frame_equal(trials().loc[before.index], before)

    shiftlab.train("run/best.yaml", "parallel=1", out="again")
    assert contents(Path("again/models")) == contents(Path("run/models"))
    assert Path("again/results.csv").read_text() == Path("run/results.csv").read_text()


def test_a_killed_worker_and_a_diverged_trial_do_not_stop_the_sweep(start):
    process = start("training.steps=300", "models.gcrl.lr=[0.006,1e30]", "baselines=[]", "seeds=1")
    wait_for(lambda: len(ended()) >= 1)
    while "failed" not in set(trials().state):  # a kill may fall between two jobs
        assert process.poll() is None
        for member in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if re.fullmatch(r"ray::\w+\.train\s*", "".join(member.cmdline())):
                    member.kill()
                    break
        time.sleep(1)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    assert "failed: its process was killed or crashed" in output
    assert "diverged: at " in output
    assert len(ended()) == 8


def test_the_dashboard_is_whole_on_an_80_by_24_terminal(start):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    more = "data.alpha.test=[1,2,4,8,16,32,64]", "training.steps=100", "search.trials=4"
    process = start(*more, stdin=theirs, stdout=theirs, env=env)
    os.close(theirs)
    screen = pyte.HistoryScreen(80, 24)
    stream, frames = pyte.ByteStream(screen), []
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            stream.feed(chunk)
            frames.append("\n".join(screen.display))
    assert process.wait(60) == 0
    assert any("Best trials" in frame and " left" in frame for frame in frames)
    assert all(frame.count("ood on crowds") <= 1 for frame in frames)
    assert not screen.history.top, "something scrolled off the screen"
    assert frames[-1].startswith("Joint best-of-20 ADE in m")
    assert "o gcrl  x grin  + erm" in frames[-1]
