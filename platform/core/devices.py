"""Torch's device, and its random state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def repeatable(seed: int = 0) -> Iterator[None]:
    """Seed torch and limit it to one thread. Restore its random state and threads on exit.

    The order of sums depends on the number of threads. With one, a model gets the same weights in
    a Ray worker as in the caller's process. Parallel jobs use the other cores.
    """
    threads = torch.get_num_threads()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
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
