"""What holds for every model in the catalogue."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import prepared, trained, walkers
from torch.overrides import TorchFunctionMode

from shiftlab.envs.shifts import alpha_shift
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.settings import Training
from shiftlab.runs.weights import dump_model, load_model
from shiftlab.training.device import repeatable

SIZES = [3, 1, 9, 2]
DOMAINS = [alpha_shift(walkers(SIZES, seed), alpha) for seed, alpha in enumerate([1, 8])]
TRAINABLE = [kind for kind, entry in MODELS.items() if issubclass(entry.settings, Training)]
every_model = pytest.mark.parametrize("kind", MODELS)
both_samplers = pytest.mark.parametrize("sampler", ["sample", "diverse"])


def forecast(model, scenes, sampler="sample", k=4):
    with repeatable(), torch.no_grad():
        return getattr(model, sampler)(Batch.of([scenes]).past, k)


@every_model
@both_samplers
@pytest.mark.parametrize("k", [1, 20, 33])
def test_any_number_of_futures_for_any_number_of_agents(kind, sampler, k):
    futures = forecast(prepared(kind, DOMAINS), DOMAINS[0], sampler, k)
    assert futures.shape == (k, sum(SIZES), 12, 2)
    assert futures.isfinite().all()
    if kind in TRAINABLE:
        assert len(futures.unique(dim=0)) == k


@every_model
@pytest.mark.parametrize(("observe", "predict"), [(2, 1), (5, 30)])
def test_other_horizons_and_no_channels(kind, observe, predict):
    scenes = walkers(SIZES, observe=observe, predict=predict)
    model = prepared(kind, [scenes])
    assert forecast(model, scenes).shape == (4, sum(SIZES), predict, 2)
    assert model.loss(Batch.of([scenes])).per_scene.isfinite().all()


@every_model
@both_samplers
@pytest.mark.parametrize("change", [100, np.nan])
def test_the_future_never_reaches_a_forecast(kind, sampler, change):
    scenes = walkers(SIZES)
    model, positions = prepared(kind, [scenes]), scenes.positions.copy()
    positions[:, 8:] += change
    changed = replace(scenes, positions=positions)
    assert torch.equal(forecast(model, scenes, sampler), forecast(model, changed, sampler))


@every_model
def test_map_coordinates_change_nothing(kind):
    model, scenes = prepared(kind, DOMAINS), DOMAINS[0]
    far = replace(scenes, positions=scenes.positions + np.array([500_000.5, 5_400_000.25]))
    assert torch.allclose(forecast(model, scenes), forecast(model, far), atol=1e-4)


@every_model
def test_agents_that_stand_on_one_spot_have_finite_forecasts_and_gradients(kind):
    scenes = replace(walkers([1, 2]), positions=np.zeros((3, 20, 2)))
    model = trained(kind, [scenes], steps=2) if kind in TRAINABLE else prepared(kind, [scenes])
    assert forecast(model, scenes).isfinite().all()


@every_model
def test_the_loss_is_given_for_each_scene(kind):
    loss = prepared(kind, DOMAINS).loss(Batch.of(DOMAINS))
    assert loss.per_scene.shape == (2 * len(SIZES),)
    if loss.forecasts is not None:
        assert loss.forecasts[:, 0].shape == loss.target.shape == (2 * sum(SIZES), 12, 2)


@pytest.mark.parametrize("kind", TRAINABLE)
def test_training_lowers_the_loss(kind):
    losses = []
    for steps in (1, 60):
        with repeatable():
            model = trained(kind, DOMAINS, steps=steps, lr=3e-3)
        with repeatable():
            losses.append(model.loss(Batch.of(DOMAINS)).per_scene.mean().item())
    assert losses[1] < losses[0] - 0.05 * abs(losses[0])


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


@every_model
def test_a_stored_model_forecasts_as_before(kind):
    model = prepared(kind, DOMAINS)
    Path("model").write_bytes(dump_model(model, kind))
    loaded = load_model(Path("model"))
    assert torch.equal(forecast(model, DOMAINS[1]), forecast(loaded, DOMAINS[1]))
    assert (loaded.settings, loaded.shape) == (model.settings, model.shape)
