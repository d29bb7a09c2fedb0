"""The real command, with real Ray processes."""

import ipaddress
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyte
import pytest
from support import CHECKOUT, SMALL, command, contents, ended, hosts_in_use, trials, wait_for

import shiftlab

ARGUMENTS = ("sweep", "ood", *SMALL, "models.grin.trials=0", "parallel=2", "--out", "run")


def test_a_sweep_stays_on_loopback_survives_ctrl_c_and_exports_what_it_chose(start, tmp_path):
    (tmp_path / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # would get any HTTP request
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        env |= {"HOME": str(tmp_path / "home"), "http_proxy": address, "https_proxy": address}
        process = start(
            *ARGUMENTS, "training.steps=150", env=env | {"no_grpc_proxy": "127.0.0.1,localhost"}
        )
        wait_for(lambda: len(ended()) >= 3)
        assert not select.select([proxy], [], [], 0)[0]

    family = psutil.Process(process.pid).children(recursive=True)
    hosts = hosts_in_use([psutil.Process(process.pid), *family])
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

    done = command(*ARGUMENTS, "training.steps=150")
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


def test_trials_that_diverge_or_run_out_of_memory_do_not_stop_the_sweep(hungry):
    models = (
        f"gcrl-big: {{{hungry}, objective: coupled, lr: [0.1, 0.2]}}, gcrl: {{lr: [0.006, 1e30]}}"
    )
    done = command(*ARGUMENTS, f"models={{{models}}}", "baselines=[]", "seeds=1")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Every trial of gcrl-big diverged or failed. The last one")
    assert done.stdout.count("failed: ran out of memory: ") == 8
    assert "diverged: at " in done.stdout
    assert len(ended()) == 16
    assert "lr: 0.006" in Path("run/best.yaml").read_text()
    assert set(pd.read_csv("run/results.csv").model) == {"gcrl"}


def test_a_sweep_outlives_its_terminal_refuses_a_rival_and_can_be_watched(start):
    ours, theirs = pytest.importorskip("pty").openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    process = start(*ARGUMENTS, "training.steps=100", "models={gcrl: {}}", **terminal)
    os.close(theirs)
    wait_for(lambda: len(trials()))
    os.close(ours)
    os.killpg(process.pid, signal.SIGHUP)
    wait_for(lambda: len(ended()))
    process.send_signal(signal.SIGSTOP)  # so that it is still at work, however slow the others are
    rival = command(*ARGUMENTS, "training.steps=100", "models={gcrl: {}}")
    report = command("report")
    process.send_signal(signal.SIGCONT)
    assert rival.returncode == 1
    assert f"Another command is working on {Path.cwd()}/run: process {process.pid} " in rival.stderr
    assert report.stdout.startswith(f"run: in progress, by process {process.pid} ")
    assert "Best trials" in report.stdout
    assert process.wait(120) == 0
    assert set(trials().state) <= {"complete", "pruned"}
    assert command("report").stdout.startswith("run: finished\nTrials: 8 of 8")


def test_signals_in_every_phase_lose_nothing_and_leave_nothing():
    soak = [sys.executable, CHECKOUT / "benchmarks/soak.py", "--kills", "3"]
    done = subprocess.run(soak, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Survived 3 of 3" in done.stdout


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


def test_the_dashboard_is_whole_on_an_80_by_24_terminal(start):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    more = "data.alpha.test=[1,2,4,8,16,32,64]", "training.steps=100", "search.trials=4"
    process = start(*ARGUMENTS, *more, stdin=theirs, stdout=theirs, env=env)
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
