"""Time a piece of work, and find the memory that it takes."""

from __future__ import annotations

import ctypes
import math
import re
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from shiftlab.models.ops.fused import layer

SCALES = (1, 10)
LEAST_SECONDS, MOST_CALLS = 0.2, 50
MATRIX = {"cpu": 768, "cuda": 8192}

Work = Callable[[], object]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: float = math.nan
    """Beyond what the process held before."""
    flops: float = math.nan
    """Of its matrix products."""


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    """The smaller of its two sizes."""
    unit: str
    measure: Callable[[int], Measured]


@dataclass(frozen=True)
class Setup:
    """What the cases are run on."""

    models: list[str]
    scenes: int
    """In the smaller batch."""
    agents: int
    observe: int
    predict: int
    device: torch.device
    folder: Path
    """For their files."""


def timed(work: Work, device: torch.device | None = None, warm_up: Work | None = None) -> Measured:
    """Return the median time of some calls after a first, and the memory that one of them adds."""
    gpu = device is not None and device.type == "cuda"

    def once() -> float:
        started = time.perf_counter()
        work()
        if gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - started

    (warm_up or once)()
    added = _watch_gpu() if gpu else _watch_process()
    times, peak = [once()], added()
    while sum(times) < LEAST_SECONDS and len(times) < MOST_CALLS:
        times.append(once())
    return Measured(statistics.median(times), peak)


def flops_of(work: Work) -> float:
    """Count without the fused kernels, into which the counter cannot look."""
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.backends.cudnn.flags(enabled=False),
        FlopCounterMode(display=False) as counter,
    ):
        work()
    return float(counter.get_total_flops())


def multiply_rate(device: torch.device) -> float:
    """Return the operations in a second of the faster kernel for large matrices of floats."""
    side = MATRIX[device.type]
    a, b = torch.randn(2, side, side, device=device)
    products: list[Work] = [lambda: a @ b, lambda: layer(a, b)]
    return 2 * side**3 / min(timed(product, device).seconds for product in products)


def _watch_gpu() -> Callable[[], float]:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return lambda: torch.cuda.max_memory_allocated() - before


def _watch_process() -> Callable[[], float]:
    """Only Linux lets a process reset its peak. Freed memory is first given back, or it hides."""

    def peak() -> float:
        status = Path("/proc/self/status").read_text(errors="replace")
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = peak()
        return lambda: max(0, peak() - before)
    return lambda: math.nan
