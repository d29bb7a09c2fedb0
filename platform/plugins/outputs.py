"""Checks of the types and shapes that a model returns."""

import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster, Loss
from shiftlab.models.settings import Training

SAMPLERS = ("sample", "diverse", "diverse_by_agent", "mixture")


class BrokenContract(AssertionError):
    """A model does not do what training and scoring rely on."""


def check_outputs(model: Forecaster, batch: Batch, k: int = 2) -> None:
    """Raise `BrokenContract` if a model's loss or forecasts have the wrong type or shape."""
    agents, steps = batch.future.shape[:2]
    with repeatable(), torch.no_grad():
        if isinstance(model.settings, Training):
            _check_loss(model, batch)
        for sampler in SAMPLERS:
            result = getattr(model, sampler)(batch.past, k)
            message = forecast_error(f"The result of {sampler}", result, k, agents, steps)
            expect(not message, message)


def _check_loss(model: Forecaster, batch: Batch) -> None:
    def expect_shape(what: str, found: object, **sizes: int) -> None:
        message = _shape_error(what, found, **sizes)
        expect(not message, message)

    (agents, steps), loss = batch.future.shape[:2], model.loss(batch)
    expect(isinstance(loss, Loss), f"loss returned a {type(loss).__name__}, not a Loss")
    expect_shape("Loss.per_scene", loss.per_scene, scenes=len(batch))
    for name in model.adversaries():
        expect_shape(f"Loss.adversaries[{name!r}]", loss.adversaries.get(name), scenes=len(batch))
    if loss.forecasts is not None:
        expect_shape("Loss.target", loss.target, agents=agents, steps=steps, xy=2)
        expect_shape("Loss.forecasts[:, 0]", loss.forecasts[:, 0], agents=agents, steps=steps, xy=2)


def expect(condition: bool | Tensor, message: str) -> None:
    if not condition:
        raise BrokenContract(message)


def forecast_error(what: str, result: Forecast | Tensor, k: int, agents: int, steps: int) -> str:
    """Describe the first wrong shape in a result of one of `SAMPLERS`, or return ""."""
    found, points = Forecast.of(result), {"k": k, "agents": agents, "steps": steps, "xy": 2}
    messages = [_shape_error(what, found.paths, **points)]
    if found.probabilities is not None:
        messages += [
            _shape_error(f"{what}: probabilities", found.probabilities, k=k, agents=agents)
        ]
    if found.scales is not None:
        messages += [_shape_error(f"{what}: scales", found.scales, **points)]
    return next(filter(None, messages), "")


def _shape_error(what: str, found: object, **sizes: int) -> str:
    """Describe how `found` differs from a tensor of these sizes, or return ""."""
    shape = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
    if shape == (wanted := list(sizes.values())):
        return ""
    return f"{what} is {shape}, and should be [{', '.join(sizes)}] = {wanted}"
