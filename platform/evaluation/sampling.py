"""Forecasts for any number of scenes, made in slices to bound the memory."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from shiftlab.envs.scenes import Floats
from shiftlab.metrics.scorer import Sample
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast

SLICE_POINTS = 250_000
"""A slice has about this many forecast points."""
PAST_WEIGHT = 5
"""Encoding an observed step takes about as much memory as forecasting this many steps."""


def slices(batch: Batch, k: int) -> Iterator[Batch]:
    """Cut scenes into parts whose pasts and k forecasts fit in little memory."""
    points = max(k * batch.future.shape[1], PAST_WEIGHT * batch.past.positions.shape[1])
    return batch.split_agents(max(1, SLICE_POINTS // points))


def forecast_slice(sample: Sample, batch: Batch, k: int) -> Forecast:
    """Return k futures from one call of a model, with the batch's correction if it has one."""
    found = Forecast.of(sample(batch.past, k))
    return (
        found if batch.correction is None else replace(found, paths=found.paths + batch.correction)
    )


@torch.no_grad()
def forecast(sample: Sample, batch: Batch, k: int) -> Forecast:
    """Return k futures for all agents. Noise comes from torch's global generator."""
    parts = [forecast_slice(sample, part, k).arrays() for part in slices(batch, k)]
    return Forecast(**{name: torch.cat([part[name] for part in parts], 1) for name in parts[0]})


def numpy_arrays(found: Forecast) -> dict[str, Floats]:
    """Return `found.arrays()` on the host, in double precision."""
    return {name: each.cpu().double().numpy() for name, each in found.arrays().items()}
