"""Helpers that several test files share."""

import io
import re
import subprocess
import sys
import time
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import pytest

from shiftlab.cli.main import app
from shiftlab.envs.readers.options import DomainFiles
from shiftlab.envs.simulators.traffic import record
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.files import Files
from shiftlab.models.batch import Batch
from shiftlab.testing import ModelUnderTest
from shiftlab.training.trainer import fit

CHECKOUT = Path(__file__).parents[1]
SMALL = (
    "data.scenes=40",
    "data.alpha.test=[1,8,64]",
    "training.steps=20",
    "training.hidden=32",
    "seeds=2",
)


def prepared(kind, domains, **settings):
    return ModelUnderTest.of(kind, **settings).prepared(domains)


def trained(kind, domains, **settings):
    model = prepared(kind, domains, **settings)
    fit(model, Batch.of(domains), model.settings)
    return model


def partial_scenes(sizes=(4, 3, 5), seed=0):
    """Each scene's first agent is whole. The others start late, end early, or both."""
    scenes, rng = walkers(sizes, seed), np.random.default_rng(seed)
    first, last = rng.integers(0, 8, scenes.agents), rng.integers(7, 20, scenes.agents)
    leaders = np.cumsum(sizes) - sizes
    first[leaders], last[leaders], last[leaders + 1] = 0, 19, 19
    mask = (np.arange(20) >= first[:, None]) & (np.arange(20) <= last[:, None])
    kind = rng.choice(["car", "pedestrian"], scenes.agents)
    return replace(scenes, mask=mask, scored=mask.all(1), kind=kind)


def tracks_table(seed=0, frames=400, turning=0.0):
    """One person after another walks along a curve for 40 frames, about five at a time."""
    rng, people = np.random.default_rng(seed), frames // 8
    heading = rng.uniform(0, 7, (people, 1)) + rng.normal(turning, 0.04, (people, 40)).cumsum(1)
    points = rng.normal(0, 4, (people, 1)) + 0.4 * np.exp(1j * heading).cumsum(1)
    frame = rng.integers(0, frames - 40, (people, 1)) + np.arange(40)
    agent = [f"P{person}" for person in range(people) for _ in range(40)]
    x, y = points.real.ravel(), points.imag.ravel()
    return pd.DataFrame({"frame": frame.ravel(), "agent": agent, "x": x, "y": y})


def site_table(site=11, traffic=0, minutes=2, rate=2.5, **options):
    """A simulated site's recording, with the columns time_s, id, x and y."""
    return record(site, traffic, minutes, rate, **options).table()


def frames_of(table):
    """Each frame of a site's table that shows somebody, as its time, ids and positions [A, 2]."""
    time, agents, positions = table.time_s.to_numpy(), table.id.to_numpy(), table[["x", "y"]].values
    frames = np.split(np.arange(len(table)), np.flatnonzero(np.diff(time)) + 1)
    return [(float(time[rows[0]]), agents[rows].tolist(), positions[rows]) for rows in frames]


def recorded(times, agents=2, seed=0):
    """Random walks that are sampled at these times, or at each agent's own."""
    rng = np.random.default_rng(seed)
    each = times if isinstance(times, list) else [times] * agents
    parts = []
    for agent, own in enumerate(each):
        x, y = rng.normal(0.3, 0.1, (2, len(own))).cumsum(1) + 5 * agent
        parts.append(pd.DataFrame({"time_s": own, "id": agent, "x": x, "y": y}))
    return pd.concat(parts, ignore_index=True)


def cut(source, name="t.csv", **settings):
    """The scenes of a table or a text, as `data` reads it, and what was left out."""
    if not isinstance(source, Path):
        text = source if isinstance(source, str) else source.to_csv(index=False)
        (source := Path(name)).write_text(text, encoding="utf-8")
    files = Files(**{"partial": False, **settings})
    read = files.recordings({("train", "t"): DomainFiles(path=str(source))})
    splits = files.added("t", read["train", "t"], files.units_for(read))
    return splits.test["t"], splits.left_out


def command(*arguments, module="shiftlab", **options):
    """Run the real command line."""
    arguments = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, **options)


def cli(*arguments):
    """Run a command in this process, and return what it prints."""
    with (
        redirect_stdout(io.StringIO()) as shown,
        patch("shiftlab.cli.main.outlive_terminal"),
        patch("gc.disable"),
    ):
        app(list(map(str, arguments)), standalone_mode=False)
    return shown.getvalue()


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def wait_for(condition):
    """Poll for up to four minutes. A costly condition is polled less often."""
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        before = time.thread_time()
        if found := condition():
            return found
        time.sleep(min(0.02 + 20 * (time.thread_time() - before), 0.2))
    pytest.fail("the awaited state never came")


def trials(folder="run"):
    path = Path(folder, "trials.csv")
    return pd.read_csv(path) if path.exists() else pd.DataFrame({"state": []})


def ended():
    return trials().query("state != 'running'")


def checkpoints():
    return list(Path("run/checkpoints").glob("[!.]*"))


def titled(title, pid=None):
    """The descendants of a process whose command line fits a pattern."""
    found = []
    for member in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if re.fullmatch(title, "".join(member.cmdline())):
                found.append(member)
    return found


def hosts_in_use(processes):
    sockets = []
    for member in processes:
        with suppress(psutil.NoSuchProcess):
            sockets += member.net_connections()
    return {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
