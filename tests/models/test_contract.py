"""What holds for every model in the catalogue."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import partial_scenes, prepared
from torch.overrides import TorchFunctionMode

from shiftlab.envs.shifts import alpha_shift
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.settings import Training
from shiftlab.storage.migrations import stored_key
from shiftlab.testing import (
    CHECKS,
    SAMPLERS,
    ModelUnderTest,
    check_outputs,
    forecast,
    training_lowers_the_loss,
    two_domains,
)

DOMAINS = two_domains()
TRAINABLE = [kind for kind, entry in MODELS.items() if issubclass(entry.settings, Training)]
VARIANTS = [kind for kind, entry in MODELS.items() if entry.implied.keys() & {"risk", "channels"}]
"""Names that only give another name's network another objective or other inputs."""
NETWORKS = [kind for kind in MODELS if kind not in VARIANTS]
STORED_KEYS = {
    "gcrl": "0bb21ad7",
    "gcrl-paper": "674d06be",
    "grin": "b4d123e0",
    "grin-paper": "d555ce60",
    "erm": "c747dae1",
    "stgat": "091644ab",
    "modular": "1d84ded5",
    "nri": "4166d43c",
    "dnri": "013ce325",
    "fqa": "797e16d0",
    "social-gan": "a6268858",
}
"""Hashes of the keys in weights files. A renamed attribute needs an entry in STORED_NAMES."""


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, marks=[pytest.mark.slow] if check is training_lowers_the_loss else [])
        for check in CHECKS
    ],
)
def test_the_contract(kind, check):
    check(ModelUnderTest.of(kind))


@pytest.mark.parametrize("kind", VARIANTS)
def test_a_variant_builds_and_forecasts(kind):
    model = prepared(kind, DOMAINS)
    assert type(model) in {MODELS[each].model_class for each in NETWORKS}
    check_outputs(model, Batch.of(DOMAINS))
    assert all(forecast(model, DOMAINS[0], sampler).isfinite().all() for sampler in SAMPLERS)


@pytest.mark.parametrize(("kind", "expected"), STORED_KEYS.items())
def test_weights_keep_the_keys_of_earlier_releases(kind, expected):
    earlier = dict.fromkeys({"marginal_heads", "mixture"} & {*MODELS[kind].settings.names()}, False)
    model = prepared(kind, [replace(scenes, anchored=True) for scenes in DOMAINS], **earlier)
    keys = " ".join(sorted(map(stored_key, model.state_dict())))
    assert hashlib.sha256(keys.encode()).hexdigest()[:8] == expected, keys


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
@pytest.mark.slow
def test_a_step_stays_on_its_device_and_reads_nothing_back(kind):
    """Meta tensors have no values, so a read by the host or a stray CPU tensor raises."""
    domains = [alpha_shift(partial_scenes(seed=seed), 1 + seed) for seed in range(2)]
    model = prepared(kind, domains).to("meta")
    batch = Batch.of(domains, "meta").select(np.array([2, 0, 5]))
    with NoWaitingCopies():
        model.loss(batch).per_scene.mean().backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
    assert model.sample(batch.past, 3).is_meta
    assert model.diverse(batch.past, 30).is_meta
    assert model.diverse_by_agent(batch.past, 3).is_meta
