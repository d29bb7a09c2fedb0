"""Counting this machine's usable GPUs, without importing torch into this process."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.logging import log

Device = Literal["auto", "cpu", "cuda"]

_PROBE = """
import json, torch
from shiftlab.core.devices import cuda_problem
print(json.dumps([cuda_problem(), torch.cuda.device_count()]))
"""


def has_gpu_driver() -> bool:
    """Tell quickly whether NVIDIA's or AMD's driver is installed, and the GPUs are not hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()
    return True


def tries_gpu(device: Device) -> bool:
    return device == "cuda" or (device == "auto" and has_gpu_driver())


def report_unusable(device: Device, problem: str) -> None:
    """Raise `ShiftlabError` if a GPU is required, and otherwise warn."""
    if device == "cuda":
        raise ShiftlabError(f"No GPU can be used: {problem}")
    log.warning(f"Using the CPU, as no GPU can be used: {problem}")


def usable_gpus(device: Device) -> int:
    """Return how many GPUs torch can compute on. Ray's own count ignores what torch supports."""
    if not tries_gpu(device):
        return 0
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    done = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, env=variables)
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        problem, count = f"torch ended with status {done.returncode} as it tried. {last}", 0
    else:
        problem, count = json.loads(done.stdout.splitlines()[-1])
    if problem:
        report_unusable(device, problem.strip())
    return 0 if problem else count
