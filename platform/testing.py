"""Checks of the contract that every model must satisfy. They need no test framework.

from shiftlab.testing import check_model

def test_my_model():
    check_model(MyModel, hidden=16)
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from shiftlab.config.checking import check_settings
from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import alpha_shift
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS, Entry
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster, Shape
from shiftlab.models.settings import Training
from shiftlab.plugins.code import Code
from shiftlab.plugins.loading import entry_for, entry_of
from shiftlab.plugins.outputs import SAMPLERS, check_outputs, expect
from shiftlab.plugins.outputs import BrokenContract as BrokenContract
from shiftlab.storage.weights import dump_model, load_model
from shiftlab.training.trainer import fit

SIZES = (3, 1, 9, 2)


@dataclass(frozen=True)
class ModelUnderTest:
    """A model class with settings, from which each check builds its own instances."""

    entry: Entry
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: type[Forecaster] | str, **settings: Any) -> Self:
        """Take a class, `my_file.py:MyModel`, or the name of a built-in model."""
        if not isinstance(model, str):
            return cls(entry_for(model), settings)
        return cls(MODELS.get(model) or entry_of(Code.read(model), guard=False), settings)

    def prepared(self, domains: Sequence[Scenes]) -> Forecaster:
        """Return an untrained model whose statistics are fitted to the domains."""
        settings = check_settings(self.entry.settings, {**self.entry.implied, **self.settings})
        model = self.entry.model_class(settings, Shape.of(domains))
        model.prepare(Batch.of(domains))
        return model.eval()

    def trained(self, domains: Sequence[Scenes], **training: Any) -> Forecaster:
        model = self.prepared(domains)
        if isinstance(model.settings, Training):
            settings = replace(model.settings, **{"epochs": None, "risk": "erm", **training})
            fit(model, Batch.of(domains), settings)
        return model


def check_model(model: type[Forecaster] | str, **settings: Any) -> None:
    """Check that a model does what training and scoring rely on.

    Args:
        model: A subclass of `Forecaster`, `"my_file.py:MyModel"`, or a built-in model's name.
        **settings: Values for its settings.

    Raises:
        BrokenContract: A check failed. The message names the cause.
    """
    for check in CHECKS:
        with repeatable():
            check(ModelUnderTest.of(model, **settings))


def two_domains() -> list[Scenes]:
    return [alpha_shift(walkers(SIZES, seed), alpha) for seed, alpha in enumerate([1, 8])]


def forecast(model: Forecaster, scenes: Scenes, sampler: str = "sample", k: int = 4) -> Tensor:
    with repeatable(), torch.no_grad():
        return Forecast.of(getattr(model, sampler)(Batch.of([scenes]).past, k)).paths


def any_number_of_futures_and_agents(subject: ModelUnderTest) -> None:
    model = subject.prepared(domains := two_domains())
    for k in (1, 20, 33):
        check_outputs(model, Batch.of(domains), k)
        for sampler in SAMPLERS:
            expect(forecast(model, domains[0], sampler, k).isfinite().all(), f"{sampler} gave NaN")


def other_horizons_and_no_channels(subject: ModelUnderTest) -> None:
    for observe, predict in ((2, 1), (5, 30)):
        scenes = walkers(SIZES, observe=observe, predict=predict)
        check_outputs(model := subject.prepared([scenes]), batch := Batch.of([scenes]))
        if isinstance(model.settings, Training):
            finite = model.loss(batch).per_scene.isfinite().all()
            expect(finite, f"The loss is NaN from {observe} steps")


def inputs_stay_as_they_are(subject: ModelUnderTest) -> None:
    model = subject.prepared(domains := two_domains())
    calls: dict[str, Callable[[Batch], object]] = {
        "sample": lambda batch: model.sample(batch.past, 2),
        "diverse": lambda batch: model.diverse(batch.past, 2),
        "prepare": model.prepare,
        "calibrate": model.calibrate,
        **({"loss": model.loss} if isinstance(model.settings, Training) else {}),
    }
    for method, call in calls.items():
        batch = Batch.of(domains)
        before = {name: each.clone() for name, each in batch.tensors().items()}
        with torch.no_grad():
            call(batch)
        for name, after in batch.tensors().items():
            advice = "Write x = x - y, and not x -= y"
            expect(torch.equal(before[name], after), f"{method} changes {name} in place. {advice}")


def the_future_never_reaches_a_forecast(subject: ModelUnderTest) -> None:
    model = subject.prepared([scenes := walkers(SIZES)])
    before = [forecast(model, scenes, sampler) for sampler in SAMPLERS]
    for change in (100, np.nan):
        positions = scenes.positions.copy()
        positions[:, scenes.observe :] += change
        changed = replace(scenes, positions=positions)
        for sampler, futures in zip(SAMPLERS, before, strict=True):
            same = torch.equal(futures, forecast(model, changed, sampler))
            expect(same, f"{sampler} differs for one past and seed. Draw noise from torch")


def ignored_channels_change_nothing(subject: ModelUnderTest) -> None:
    model, scenes = subject.prepared(domains := two_domains()), domains[0]
    for name in model.ignored_channels():
        for factor in (2, np.nan):
            factors = np.where(np.array(scenes.channels) == name, factor, 1)
            changed = replace(scenes, features=scenes.features * factors)
            for sampler in SAMPLERS:
                same = torch.equal(*(forecast(model, each, sampler) for each in (scenes, changed)))
                expect(same, f"{sampler} reads {name}, which is among its ignored_channels")


def map_coordinates_change_nothing(subject: ModelUnderTest) -> None:
    model = subject.prepared(domains := two_domains())
    far = replace(domains[0], positions=domains[0].positions + np.array([500_000.5, 5_400_000.25]))
    same = torch.allclose(forecast(model, domains[0]), forecast(model, far), atol=1e-4)
    expect(same, "Forecasts change with the origin of the map")


def agents_may_stand_on_one_spot(subject: ModelUnderTest) -> None:
    scenes = replace(walkers([1, 2]), positions=np.zeros((3, 20, 2)))
    finite = forecast(subject.trained([scenes], steps=2), scenes).isfinite().all()
    expect(finite, "Forecasts or gradients are NaN for agents that stand on one spot")


def training_lowers_the_loss(subject: ModelUnderTest) -> None:
    if not issubclass(subject.entry.settings, Training):
        return
    domains, losses = two_domains(), []
    for steps in (1, 60):
        with repeatable():
            model = subject.trained(domains, steps=steps, lr=3e-3)
        with repeatable():
            losses.append(model.loss(Batch.of(domains)).per_scene.mean().item())
    decreased = losses[1] < losses[0] - 0.05 * abs(losses[0])
    expect(decreased, f"In 60 steps, the loss only went from {losses[0]:.4g} to {losses[1]:.4g}")


def a_stored_model_forecasts_as_before(subject: ModelUnderTest) -> None:
    model = subject.trained(domains := two_domains(), steps=2)
    with TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(dump_model(model, "any"))
        loaded = load_model(Path(folder, "model"), custom=subject.entry)
    same = torch.equal(forecast(model, domains[1]), forecast(loaded, domains[1]))
    same &= (loaded.settings, loaded.shape) == (model.settings, model.shape)
    expect(same, "A stored model forecasts otherwise. Keep all state in parameters and buffers")


CHECKS: tuple[Callable[[ModelUnderTest], None], ...] = (
    any_number_of_futures_and_agents,
    inputs_stay_as_they_are,
    other_horizons_and_no_channels,
    the_future_never_reaches_a_forecast,
    ignored_channels_change_nothing,
    map_coordinates_change_nothing,
    agents_may_stand_on_one_spot,
    training_lowers_the_loss,
    a_stored_model_forecasts_as_before,
)
