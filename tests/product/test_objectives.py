"""Objectives over domains, on a model that is no part of the package."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from shiftlab import Forecaster, Loss, Training
from shiftlab.config.experiment import Experiment
from shiftlab.core.devices import repeatable
from shiftlab.core.distributed import SINGLE_PROCESS
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.models.batch import Batch
from shiftlab.testing import ModelUnderTest
from shiftlab.training.objectives import Objective
from shiftlab.training.trainer import Trainer


class Linear(Forecaster):
    """The one step to come is a weighted sum of the channels, along x."""

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.weights = torch.nn.Parameter(torch.zeros(2))

    def sample(self, past, k):
        x = past.features[:, -1] @ self.weights
        return torch.nn.functional.pad(x[:, None, None], (0, 1)).expand(k, -1, -1, -1)

    def loss(self, batch):
        forecasts = self.sample(batch.past, 1).transpose(0, 1)
        errors = (forecasts[:, 0] - batch.future).square().sum((1, 2))
        return Loss(batch.past.scene_mean(errors), forecasts, batch.future)


def domain(blur, seed, count=4000):
    """The step is a cause plus noise. The second channel is the step, blurred by domain."""
    cause, noise, other = np.random.default_rng(seed).normal(0, 0.3, (3, count))
    positions = np.zeros((count, 3, 2))
    positions[:, 2, 0] = step = cause + noise
    features = np.column_stack([cause, step + blur * other])[:, None].repeat(2, 1)
    scenes = Scenes.episodes(positions, np.ones(count, int), 2, str(seed))
    return replace(scenes, features=features, channels=("cause", "effect"))


def weights(domains, **settings):
    with repeatable():
        model = ModelUnderTest.of(Linear, steps=600, batch=800, lr=0.02, **settings).prepared(
            domains
        )
        shares = [
            stage.share for stage in Trainer(model, Batch.of(domains), model.settings).run(10)
        ]
    return model.weights.tolist(), shares


@pytest.mark.slow
def test_irm_and_vrex_drop_a_spurious_feature_that_erm_keeps():
    domains = [domain(0.2, 0), domain(1.5, 1)]
    (_, effect), _ = weights(domains)
    assert effect == pytest.approx(1 / (1 + (0.2**2 + 1.5**2) / 2), abs=0.03)
    for risk, penalty in (("irm", 3), ("vrex", 300)):
        (cause, effect), shares = weights(domains, risk=risk, penalty=penalty)
        assert abs(effect) < 0.15, risk
        assert cause > 0.75, risk
        assert min(shares) == 0.4, "no weights from before the penalty can be kept"


def test_groupdro_fits_the_worst_domain_however_small():
    domains = [domain(0.2, 0), domain(1.5, 1, count=1000)]
    (_, effect), _ = weights(domains, risk="groupdro", penalty=1)
    assert effect == pytest.approx(1 / (1 + 1.5**2), abs=0.04)


@pytest.mark.parametrize("risk", ["irm", "vrex"])
def test_a_penalty_is_the_published_one_with_its_gradient(risk):
    """There, a domain's risk is a sum over 64 scenes, and the domains are added up."""
    domains = [domain(0.2, 0, 64), domain(1.5, 1, 64)]
    model, batch = ModelUnderTest.of(Linear).prepared(domains), Batch.of(domains)
    model.weights.data += torch.tensor([0.3, 0.9])
    scale = torch.ones(2, 1, requires_grad=True)
    found = model.sample(batch.past, 1)[0, :, 0, 0].view(2, 64)
    errors = (scale * found - batch.future[:, 0, 0].view(2, 64)).square()
    risks = errors.sum(1)
    (slopes,) = torch.autograd.grad(risks.sum(), scale, create_graph=True)
    each = 2 * (found - batch.future[:, 0, 0].view(2, 64)) * found
    penalty = risks.var() if risk == "vrex" else slopes.square().sum() + each.square().sum()
    expected = (risks.sum() + 3 * penalty) / 128

    objective = Objective(Training(risk=risk, penalty=3), 2, batch, SINGLE_PROCESS)
    objective.state = slopes.detach()[:, 0] / 64  # as after many such batches
    value, _ = objective(model.loss(batch), batch, 1, progress=1)
    assert value.item() == pytest.approx(expected.item(), rel=1e-4)
    ours, theirs = (torch.autograd.grad(each, model.weights)[0] for each in (value, expected))
    assert ours.tolist() == pytest.approx(theirs.tolist(), rel=1e-3)


def test_the_number_in_a_name_is_its_penalty():
    plans = Experiment.load("robustness").models
    assert [plans[f"invariant-{n}"].settings.penalty for n in (1, 3, 5)] == [1, 3, 5]
    with pytest.raises(ShiftlabError, match="invariant-3 always has penalty: 3"):
        Experiment.load("robustness", ["models.invariant-3.penalty=2"])


@pytest.mark.parametrize("risk", ["erm", "vrex"])
def test_a_size_weight_of_one_gives_the_mean_over_agents(risk):
    batch, errors = Batch.of([walkers([1, 5, 2])]), torch.rand(8)
    objective = Objective(Training(size_weight=1, risk=risk), 1, batch, SINGLE_PROCESS)
    value, _ = objective(Loss(batch.past.scene_mean(errors)), batch, 1.0, 1.0)
    assert value.item() == pytest.approx(errors.mean().item())
