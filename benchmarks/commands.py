"""Time every command and its Python twin on a user's files of several shapes.

python benchmarks/commands.py [SHAPE ...]
"""

import os
import subprocess
import sys
import time
from contextlib import chdir, redirect_stdout
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import shiftlab

SHAPES = {  # agents at a time, frames, observe, predict
    "2 agents": (2, 2000, 8, 12),
    "50 agents": (50, 400, 8, 12),
    "1000 agents": (1000, 120, 8, 12),
    "long": (10, 2000, 100, 200),
    "million windows": (100, 11_000, 8, 12),
}
SWEEP = """
data: {{source: files, train: a.parquet, test: b.parquet, observe: {}, predict: {}}}
models: {{gcrl: {{steps: 10}}}}
baselines: []
seeds: 1
"""
VERBS = {
    "data a.parquet": lambda: shiftlab.data("a.parquet"),
    "train s.yaml --out run": lambda: shiftlab.train("s.yaml", out="twin"),
    "evaluate": shiftlab.evaluate,
    "adapt --data b.parquet --shots 8": lambda: shiftlab.adapt(data="b.parquet", shots=[8]),
    "predict b.parquet --out out.csv": lambda: shiftlab.load().predict("b.parquet"),
    "report": shiftlab.report,
    "draw": shiftlab.draw,
    "identify": shiftlab.identify,
}


def tracks(agents, frames, seed):
    rng = np.random.default_rng(seed)
    heading = rng.uniform(0, 7, (agents, 1)) + rng.normal(0, 0.1, (agents, frames)).cumsum(1)
    points = (rng.normal(0, 20, (agents, 1)) + 0.4 * np.exp(1j * heading).cumsum(1)).ravel()
    agent, frame = np.indices((agents, frames)).reshape(2, -1)
    return pd.DataFrame({"frame": frame, "agent": agent, "x": points.real, "y": points.imag})


def command(line):
    """Return the seconds and the peak memory in GB."""
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "shiftlab", *line.split()]
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, line
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def twins():
    """Return the seconds of each call, in a process that has already imported Shiftlab."""
    for module in ("execution.runner", "rendering.report.page", "rendering.figures.model"):
        import_module(f"shiftlab.{module}")
    times = []
    for twin in VERBS.values():
        started = time.perf_counter()
        with redirect_stdout(None):
            twin()
        times.append(time.perf_counter() - started)
    return times


def main():
    for name in sys.argv[1:] or SHAPES:
        agents, frames, observe, predict = SHAPES[name]
        with TemporaryDirectory() as folder, chdir(folder):
            tracks(agents, frames, 0).to_parquet("a.parquet")
            tracks(agents, max(frames // 10, 3 * (observe + predict)), 1).to_parquet("b.parquet")
            Path("s.yaml").write_text(SWEEP.format(observe, predict))
            commands = list(map(command, VERBS))
            with get_context("spawn").Pool(1) as pool:
                calls = pool.apply(twins)
        for line, (seconds, memory), call in zip(VERBS, commands, calls, strict=True):
            verb = line.split()[0]
            print(f"{name:16}{verb:9}{seconds:5.1f} s {memory:4.1f} GB, in Python {call:5.2f} s")


if __name__ == "__main__":
    main()
