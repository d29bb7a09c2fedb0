"""The benchmark case for the overhead of a search."""

import time
from collections.abc import Iterator
from contextlib import chdir
from importlib import import_module
from logging import NullHandler

import pandas as pd

from shiftlab.api.experiment import sweep
from shiftlab.benchmark.measure import Case, Cost, Setup
from shiftlab.core.logging import logging_to

TINY = {
    "data": {"source": "crowds", "scenes": 8},
    "models": {"gcrl": {"steps": 10, "hidden": 8}},
    "baselines": [],
    "search": {"early_stopping": False},
    "seeds": 1,
    "parallel": 1,
}


def trials(setup: Setup) -> Iterator[Case]:
    """Time a sweep on a private Ray, and divide the time not spent in trials by their number."""
    import_module("ray")

    def measure(count: int) -> Cost:
        out, started = setup.folder / f"run-{count}", time.perf_counter()
        with chdir(setup.folder), logging_to(NullHandler()):
            sweep(TINY, f"search.trials={count}", out=out, address="local")
        wall = time.perf_counter() - started
        return Cost((wall - pd.read_csv(out / "trials.csv").seconds.sum()) / count)

    yield Case("overhead of one", 5, "trials", measure)
