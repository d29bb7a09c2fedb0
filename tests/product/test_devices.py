"""The choice of a device. torch's answers about a GPU are imitated, in its own words."""

import ctypes

import pytest
import torch

from shiftlab.core import devices, gpus
from shiftlab.core.devices import default_device, raise_if_gpu_failed, repeatable
from shiftlab.core.errors import DeviceError, ModelError, ShiftlabError

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for"
ILLEGAL = "CUDA error: an illegal memory access was encountered"


@pytest.fixture
def driver(monkeypatch):
    """This machine has a GPU's driver."""
    monkeypatch.setattr(gpus, "has_gpu_driver", lambda: True)
    default_device.cache_clear()
    yield
    default_device.cache_clear()


def raising(error):
    def call(*_, **__):
        raise error

    return call


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (None, "is a CPU-only build"),
        (OLD_DRIVER, "too old (found version 12040). torch "),
        (NO_KERNEL, "no kernel image is available for execution on the device. torch "),
    ],
)
def test_an_unusable_gpu_gives_the_cpu_or_the_cause(error, cause, monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: bool(error))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raising(RuntimeError(error)))
    assert default_device("cpu").type == "cpu"
    assert not caplog.text
    assert default_device().type == default_device().type == "cpu"
    assert caplog.text.count(cause) == 1
    with pytest.raises(ShiftlabError, match="No GPU can be used") as raised:
        default_device("cuda")
    assert cause in str(raised.value)


@pytest.mark.usefixtures("driver")
def test_a_working_gpu_is_used_unless_the_cpu_is_asked_for(monkeypatch):
    monkeypatch.setattr(devices, "cuda_problem", lambda: None)
    assert [default_device(d).type for d in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_seeding_does_not_start_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_device", raising(RuntimeError(OLD_DRIVER)))
    with repeatable(3):
        assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(3))


def test_no_process_is_started_where_no_gpu_can_be_meant(monkeypatch):
    monkeypatch.setattr("subprocess.run", raising(AssertionError))
    monkeypatch.setattr("pathlib.Path.exists", lambda path: False)
    monkeypatch.setattr(ctypes, "CDLL", raising(OSError))  # as on a Mac
    assert gpus.usable_gpus("auto") == 0
    monkeypatch.setattr(ctypes, "CDLL", str)
    assert gpus.usable_gpus("cpu") == 0
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.usable_gpus("auto") == 0


@pytest.mark.usefixtures("driver")
def test_gpus_are_counted_by_torch_in_another_process(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(ShiftlabError, match=r"No GPU can be used: .*torch \d"):
        gpus.usable_gpus("cuda")
    monkeypatch.setattr(gpus, "_PROBE", "print('[null, 3]')")
    assert gpus.usable_gpus("auto") == 3
    monkeypatch.setattr(gpus, "_PROBE", "raise OSError('libcudart.so is missing')")
    assert gpus.usable_gpus("auto") == 0
    assert "libcudart.so is missing" in caplog.text


def test_only_cuda_errors_other_than_lack_of_memory_mean_a_failed_gpu():
    in_own_model = ModelError("mine.py, line 3")
    in_own_model.__cause__ = RuntimeError(f"{ILLEGAL}\nCUDA kernel errors might be")
    for error in (RuntimeError(ILLEGAL), in_own_model):
        with pytest.raises(DeviceError, match=f"^{ILLEGAL}$"):
            raise_if_gpu_failed(error)
    raise_if_gpu_failed(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"))
    raise_if_gpu_failed(RuntimeError("CUDA error: out of memory"))
    raise_if_gpu_failed(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"))
    raise_if_gpu_failed(ValueError("shapes differ"))
