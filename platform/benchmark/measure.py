"""Measures the time, memory and floating-point operations of a call."""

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

from shiftlab.models.ops.fused import fused_linear

SCALES = (1, 10)
MIN_SECONDS, MAX_CALLS = 0.2, 50
MATRIX_SIZE = {"cpu": 768, "cuda": 8192}

Work = Callable[[], object]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float = math.nan
    """In addition to what the process held before."""
    flops: float = math.nan
    """Counted for matrix products only."""


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    """The smaller of the two sizes at which it is measured."""
    unit: str
    measure: Callable[[int], Cost]


@dataclass(frozen=True)
class Setup:
    """The models, sizes and device for the benchmark's cases."""

    models: list[str]
    scenes: int
    """The number of scenes in the smaller batch."""
    agents: int
    observe: int
    predict: int
    device: torch.device
    folder: Path
    """A temporary folder."""


def timed(work: Work, device: torch.device | None = None, warm_up: Work | None = None) -> Cost:
    """Return the median time of several calls after a warm-up, and the peak memory of one."""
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
    while sum(times) < MIN_SECONDS and len(times) < MAX_CALLS:
        times.append(once())
    return Cost(statistics.median(times), peak)


def flops_of(work: Work) -> float:
    """Count a call's operations, with fused kernels off because the counter misses theirs."""
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.backends.cudnn.flags(enabled=False),
        FlopCounterMode(display=False) as counter,
    ):
        work()
    return float(counter.get_total_flops())


def peak_flops(device: torch.device) -> float:
    """Return the FLOP/s of the faster kernel for multiplying large float matrices."""
    side = MATRIX_SIZE[device.type]
    a, b = torch.randn(2, side, side, device=device)
    products: list[Work] = [lambda: a @ b, lambda: fused_linear(a, b)]
    return 2 * side**3 / min(timed(product, device).seconds for product in products)


def _watch_gpu() -> Callable[[], float]:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return lambda: torch.cuda.max_memory_allocated() - before


def _watch_process() -> Callable[[], float]:
    """Return a function for the growth of peak memory from now on. It is NaN except on Linux."""

    def peak() -> float:
        status = Path("/proc/self/status").read_text(errors="replace")
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # reused free memory would not raise the peak
        Path("/proc/self/clear_refs").write_text("5")
        before = peak()
        return lambda: max(0, peak() - before)
    return lambda: math.nan
