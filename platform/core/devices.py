"""Torch's device, and its random state."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftlab.core.errors import DeviceError
from shiftlab.core.gpus import Device, report_unusable, tries_gpu

_GPU_ERROR = re.compile(r"(CUDA|CUDA driver|cuDNN|cusolver|HIP) error: .*")


@cache
def default_device(wanted: Device = "auto") -> torch.device:
    """Return the GPU if one is wanted and works. For "cuda", raise `ShiftlabError` if none does."""
    if tries_gpu(wanted):
        if not (problem := cuda_problem()):
            return torch.device("cuda")
        report_unusable(wanted, problem)
    return torch.device("cpu")


def cuda_problem() -> str | None:
    """Say why torch cannot compute on a GPU. `is_available` is true even for one it cannot."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a CPU-only build"
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        cause = re.split(r"\. |\n", str(error).strip())[0].removesuffix(".")
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else f"ROCm {torch.version.hip}"
        return f"{cause}. torch {torch.__version__} is built for {build}"
    return None


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def raise_if_gpu_failed(error: Exception) -> None:
    """Raise `DeviceError` for a CUDA error other than lack of memory. All later calls may fail."""
    found = _GPU_ERROR.search(str(error.__cause__ or error))
    if found and not re.search("out of memory|ALLOC(ATION)?_FAILED", found[0]):
        raise DeviceError(found[0]) from error


@contextmanager
def repeatable(seed: int = 0) -> Iterator[None]:
    """Seed torch and limit it to one thread. Restore its random state and threads on exit.

    The order of sums depends on the number of threads. With one, a model gets the same weights in
    a Ray worker as in the caller's process. Parallel jobs use the other cores. A GPU is left alone
    unless this process already uses it, as it does once `default_device` has returned it.
    """
    threads = torch.get_num_threads()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes 30 times as long
        if gpus:
            torch.cuda.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def random_state(device: torch.device) -> dict[str, Tensor]:
    gpu = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state(), **gpu}


def set_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    """Restore a `random_state`, which may have been taken on another kind of device."""
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)


def to_device(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """Send an array to a device without waiting for it, which on CUDA takes pinned memory."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
