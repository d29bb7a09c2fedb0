"""Checks of the types and shapes that a model returns."""

from __future__ import annotations

import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster, Loss
from shiftlab.models.settings import Training

SAMPLERS = ("sample", "diverse")


class BrokenContract(AssertionError):
    """A model does not do what training and scoring rely on."""


def check_outputs(model: Forecaster, batch: Batch, k: int = 2) -> None:
    """Check the types and shapes of what a model returns."""
    agents, steps = batch.future.shape[:2]
    with repeatable(), torch.no_grad():
        if isinstance(model.settings, Training):
            _check_loss(model, batch)
        for sampler in SAMPLERS:
            result = getattr(model, sampler)(batch.past, k)
            fault = wrong_forecast(f"The result of {sampler}", result, k, agents, steps)
            expect(not fault, fault)


def _check_loss(model: Forecaster, batch: Batch) -> None:
    (agents, steps), loss = batch.future.shape[:2], model.loss(batch)
    expect(isinstance(loss, Loss), f"loss returned a {type(loss).__name__}, not a Loss")
    _expect_shape("Loss.per_scene", loss.per_scene, scenes=len(batch))
    for name in model.adversaries():
        _expect_shape(f"Loss.adversaries[{name!r}]", loss.adversaries.get(name), scenes=len(batch))
    if loss.forecasts is not None:
        _expect_shape("Loss.target", loss.target, agents=agents, steps=steps, xy=2)
        _expect_shape(
            "Loss.forecasts[:, 0]", loss.forecasts[:, 0], agents=agents, steps=steps, xy=2
        )


def expect(holds: bool | Tensor, otherwise: str) -> None:
    if not holds:
        raise BrokenContract(otherwise)


def _expect_shape(what: str, found: object, **sizes: int) -> None:
    if fault := _wrong_shape(what, found, **sizes):
        raise BrokenContract(fault)


def wrong_forecast(what: str, result: Forecast | Tensor, k: int, agents: int, steps: int) -> str:
    """Say what is wrong with the shapes of a result of `sample` or `diverse`, if anything."""
    found, points = Forecast.of(result), {"k": k, "agents": agents, "steps": steps, "xy": 2}
    faults = [_wrong_shape(what, found.paths, **points)]
    if found.probabilities is not None:
        faults += [_wrong_shape(f"{what}: probabilities", found.probabilities, k=k, agents=agents)]
    if found.scales is not None:
        faults += [_wrong_shape(f"{what}: scales", found.scales, **points)]
    return next(filter(None, faults), "")


def _wrong_shape(what: str, found: object, **sizes: int) -> str:
    """Say how a result differs from a tensor of these sizes, if it does."""
    shape = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
    if shape == (wanted := list(sizes.values())):
        return ""
    return f"{what} is {shape}, and should be [{', '.join(sizes)}] = {wanted}"
