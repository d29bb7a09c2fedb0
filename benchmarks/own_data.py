"""Time the reading of five million rows, and forecasts for 50 agents.

python benchmarks/own_data.py
"""

import statistics
import subprocess
import sys
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from pyarrow import Table, csv

import shiftlab

LOAD = """
import sys, time
started = time.perf_counter()
from shiftlab.envs.sources.files import Files
Files(train=sys.argv[1]).load()
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{time.perf_counter() - started:.1f} s, {int(peak) / 2**20:.2f} GB")
"""


def walks(agents, steps, apart):
    rng = np.random.default_rng(0)
    moves = rng.normal(0, 0.3, (agents, 1, 2)) + rng.normal(0, 0.02, (agents, steps, 2)).cumsum(1)
    x, y = (rng.normal(0, 10, (agents, 1, 2)) + moves.cumsum(1)).reshape(-1, 2).T
    agent, frame = np.indices((agents, steps)).reshape(2, -1)
    table = pd.DataFrame({"frame": frame + apart * agent, "agent": agent, "x": x, "y": y})
    return table.sort_values("frame", kind="stable")


def median_of(action, times):
    def timed():
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return statistics.median(timed() for _ in range(times))


def reading():
    table = walks(50_000, 100, apart=4)
    wide = table.assign(agent="P" + table.agent.astype(str), time_ms=table.frame * 100.1)
    wide = wide.assign(kind="pedestrian", vx=table.x, vy=table.y)
    csv.write_csv(Table.from_pandas(wide, preserve_index=False), "wide.csv")
    wide.to_parquet("wide.parquet")
    plain = csv.WriteOptions(include_header=False, delimiter=" ")
    csv.write_csv(Table.from_pandas(table.round(3), preserve_index=False), "spaces.txt", plain)
    table.sample(frac=1).round(3).to_csv("shuffled.csv", sep=";", decimal=",", index=False)
    for name in ("wide.csv", "wide.parquet", "spaces.txt", "shuffled.csv"):
        done = subprocess.run([sys.executable, "-c", LOAD, name], capture_output=True, text=True)
        print(
            f"{name}, {Path(name).stat().st_size / 1e6:.0f} MB: {done.stdout or done.stderr}",
            end="",
        )


def forecasting():
    data = {"source": "files", "train": walks(100, 60, apart=5)}
    with redirect_stdout(None):
        shiftlab.train(
            {"data": data, "models": ["gcrl"], "baselines": []}, "seeds=1", "training.steps=20"
        )
    model = shiftlab.load()
    for agents in (2, 50, 1000):
        table = walks(agents, 8, apart=0).astype({"agent": str})
        array = table.sort_index()[["x", "y"]].to_numpy().reshape(agents, 8, 2)
        table.to_csv("live.csv", index=False)
        for name, given in {"array": array, "DataFrame": table, "CSV file": "live.csv"}.items():
            seconds = median_of(lambda given=given: model.predict(given, 20), 200)
            print(f"{agents} agents, {name}: {1000 * seconds:.1f} ms")
        command = [sys.executable, "-m", "shiftlab", "predict", "live.csv", "--out", "out.csv"]
        seconds = median_of(lambda command=command: subprocess.check_output(command), 3)
        print(f"{agents} agents, the command: {seconds:.1f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        forecasting()
        reading()
