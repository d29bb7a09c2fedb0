"""What holds for every model in the catalogue."""

import numpy as np
import pytest
import torch
from support import prepared
from torch.overrides import TorchFunctionMode

from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.settings import Training
from shiftlab.testing import CHECKS, SAMPLERS, ModelUnderTest, forecast, two_domains

DOMAINS = two_domains()
TRAINABLE = [kind for kind, entry in MODELS.items() if issubclass(entry.settings, Training)]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("check", CHECKS)
def test_the_contract(kind, check):
    check(ModelUnderTest.of(kind))


@pytest.mark.parametrize("kind", [kind for kind in TRAINABLE if kind != "fqa"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_two_futures_are_the_same(kind, sampler):
    for k in (20, 33):
        assert len(forecast(prepared(kind, DOMAINS), DOMAINS[0], sampler, k).unique(dim=0)) == k


class NoWaitingCopies(TorchFunctionMode):
    """A GPU's host waits for a list that is an index, and for an upload that is not told not to."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else args[1:]
            assert not any(isinstance(index, list | np.ndarray) for index in indices)
        assert function not in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        assert function is not torch.Tensor.to or not args[0].is_cpu or kwargs["non_blocking"]
        return function(*args, **kwargs)


@pytest.mark.parametrize("kind", TRAINABLE)
def test_a_step_stays_on_its_device_and_reads_nothing_back(kind):
    """Meta tensors have no values, so a read by the host or a stray CPU tensor raises."""
    model = prepared(kind, DOMAINS).to("meta")
    batch = Batch.of(DOMAINS, "meta").select(np.array([2, 0, 5]))
    with NoWaitingCopies():
        model.loss(batch).per_scene.mean().backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
    assert model.sample(batch.past, 3).is_meta
    assert model.diverse(batch.past, 30).is_meta
