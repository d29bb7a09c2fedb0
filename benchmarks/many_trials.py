"""Run a search of very short trials, and time each tenth of it and the dashboard's refresh."""

import argparse
import io
import os
import tempfile
import time
from contextlib import chdir, redirect_stdout

from rich.console import Console

from shiftlab.cli.main import app
from shiftlab.rendering.terminal.live import Dashboard

SETTINGS = (
    "models={gcrl: {}}",
    "baselines=[]",
    "data.scenes=8",
    "data.alpha={train: [1], test: [1]}",
    "training={steps: 10, hidden: 8}",
    "search.early_stopping=false",
    "seeds=1",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    marks, update = {}, Dashboard.update

    def timed(dashboard, schedule, progress):
        update(dashboard, schedule, progress)
        ended = schedule.log.histories["gcrl"].states["complete"]
        if ended and ended not in marks and (ended == 1 or ended % (trials // 10) == 0):
            started = time.thread_time()
            for _ in range(10):
                update(dashboard, schedule, progress)
                Console(file=io.StringIO(), width=80).print(dashboard.render())
            marks[ended] = time.perf_counter(), time.process_time(), time.thread_time() - started

    Dashboard.update = timed
    os.environ.update(TTY_COMPATIBLE="1", TTY_INTERACTIVE="1")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        started = time.perf_counter()
        arguments = "ood", *SETTINGS, f"search.trials={trials}", "--out=run", "--address=local"
        app(["sweep", *arguments], standalone_mode=False)
        finished = time.perf_counter()

    print("trials  ms per trial  of the driver's CPU  ms per refresh")
    for before, after in zip(marks, list(marks)[1:], strict=False):
        wall, cpu = (1000 * (marks[after][i] - marks[before][i]) / (after - before) for i in (0, 1))
        print(f"{after:6} {wall:13.0f} {cpu:20.0f} {100 * marks[after][2]:15.1f}")
    print(f"{marks[1][0] - started:.1f} s to the first, {finished - marks[trials][0]:.1f} s after")


if __name__ == "__main__":
    main()
