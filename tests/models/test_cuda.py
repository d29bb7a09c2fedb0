"""Every network on a GPU, against the same on a CPU. These tests skip without a GPU."""

import copy

import pytest
import torch
from support import partial_scenes, prepared

from shiftlab.core.devices import repeatable
from shiftlab.envs.shifts import alpha_shift
from shiftlab.models.batch import Batch, Past
from shiftlab.models.catalog import MODELS
from shiftlab.models.settings import Training
from shiftlab.storage.weights import dump_model, load_model
from shiftlab.testing import SAMPLERS
from shiftlab.training.trainer import Trainer, fit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

DOMAINS = [alpha_shift(partial_scenes([3, 2, 9, 2], seed), 1 + seed) for seed in range(2)]
TRAINABLE = [kind for kind, entry in MODELS.items() if issubclass(entry.settings, Training)]


@pytest.fixture
def _noise_from_the_cpu(monkeypatch):
    """The two devices have different generators."""

    def on_cpu(rows):
        def draw(past, *shape, fill=torch.Tensor.normal_):
            return fill(torch.empty(rows(past), *shape)).to(past.positions.device)

        return draw

    monkeypatch.setattr(Past, "agent_noise", on_cpu(lambda past: len(past.positions)))
    monkeypatch.setattr(Past, "scene_noise", on_cpu(lambda past: len(past.sizes)))


def relative_error(found, expected):
    return ((found.cpu() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("kind", TRAINABLE)
@pytest.mark.usefixtures("_noise_from_the_cpu")
def test_forecasts_losses_and_gradients_are_those_of_a_cpu(kind):
    def outputs(model, device):
        model, batch = copy.deepcopy(model).to(device), Batch.of(DOMAINS, device)
        with repeatable():
            found = {name: getattr(model, name)(batch.past, 3).detach() for name in SAMPLERS}
            (loss := model.train().loss(batch).per_scene).mean().backward()
        gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        return found | {"loss": loss.detach(), "gradients": torch.cat(gradients)}

    model = prepared(kind, DOMAINS)
    expected, found = outputs(model, "cpu"), outputs(model, "cuda")
    errors = {name: relative_error(found[name], expected[name]) for name in expected}
    assert max(errors.values()) < 1e-3, errors


@pytest.mark.parametrize("kind", TRAINABLE)
def test_a_model_that_a_gpu_has_trained_loads_on_a_cpu(kind, tmp_path):
    model, batch = prepared(kind, DOMAINS, steps=5).cuda(), Batch.of(DOMAINS, "cuda")
    model.prepare(batch)
    fit(model, batch, model.settings)
    (tmp_path / "model").write_bytes(dump_model(model, kind))
    loaded = load_model(tmp_path / "model")
    for name, weights in loaded.state_dict().items():
        assert torch.equal(weights, model.state_dict()[name].cpu())
    assert loaded.sample(Batch.of(DOMAINS).past, 2).isfinite().all()


@pytest.mark.parametrize("kind", TRAINABLE)
def test_a_step_never_waits_for_the_gpu(kind):
    model, batch = prepared(kind, DOMAINS).cuda().train(), Batch.of(DOMAINS, "cuda")
    trainer = Trainer(model, batch, model.settings)
    trainer.training_step(batch.shard(0, 8), 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.training_step(batch.shard(0, 8), 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
