"""Helpers that several test files share."""

import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from shiftlab.envs.scenes import Scenes
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.forecaster import Shape
from shiftlab.training.loop import fit

CHECKOUT = Path(__file__).parents[1]
SMALL = (
    "data.scenes=40",
    "data.alpha.test=[1,8,64]",
    "training.steps=20",
    "training.hidden=32",
    "seeds=2",
)


def walkers(sizes, seed=0, observe=8, predict=12):
    """Scenes of random walks with drift."""
    rng, sizes = np.random.default_rng(seed), np.array(sizes)
    moves = rng.normal(0, 0.1, (sizes.sum(), observe + predict, 2))
    moves += rng.normal(0, 0.4, (sizes.sum(), 1, 2))
    positions = rng.normal(0, 3, (sizes.sum(), 1, 2)) + moves.cumsum(1)
    return Scenes.episodes(positions, sizes, observe, f"walkers-{seed}")


def prepared(kind, domains, **settings):
    """An untrained model with its statistics fitted to the domains."""
    model = MODELS[kind].build(settings, Shape.of(domains))
    model.prepare(Batch.of(domains))
    return model.eval()


def trained(kind, domains, **settings):
    model = prepared(kind, domains, **settings)
    fit(model, Batch.of(domains), model.settings)
    return model


def command(*arguments, module="shiftlab", **options):
    """Run the real command line."""
    arguments = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, **options)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def wait_for(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.02)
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
