"""Probes of what a model relies on: each disturbs one input and measures the rise in error."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from shiftlab.evaluation.sampling import slices
from shiftlab.evaluation.scoring import score
from shiftlab.metrics.registry import DEFAULT_METRIC, Metric, ade
from shiftlab.metrics.scorer import Sample
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster, LatentForecaster, Posterior
from shiftlab.models.ops.extrapolation import extrapolate
from shiftlab.storage.tables import Row, rows

STRETCH = 10
"""Factor on a channel's deviations. It reveals reliance that shuffling the channel does not."""
ACTIVE_SHARE = 0.01
"""A dimension is active if its mean varies between agents by this share of its own variance."""


@torch.no_grad()
def probe(model: Forecaster, scenes: Batch, k: int) -> list[Row]:
    """Return the rows of `probes.csv` for the tracks, each feature channel and each latent."""
    baseline = score(model.diverse, scenes, k)

    def rise(sampler: Sample, batch: Batch, metric: Metric = DEFAULT_METRIC) -> float:
        error = score(sampler, batch, k, metrics=[metric])[metric.name]
        return (error - baseline[metric.name]) / max(baseline[metric.name], 1e-12)

    found: list[Row] = []
    # Marginal ADE: agents without neighbours share no draws, which alone raises a joint error.
    for name, change in {"neighbours": _without_neighbours, "history": _straightened}.items():
        values = {"error_rise": rise(partial(_with_past, model, change), scenes, ade)}
        found += rows(values, input="tracks", name=name)
    for index, name in enumerate(model.shape.channels):
        channel, ignored = scenes.past.features[..., index], name in model.ignored_channels()
        stretched = channel.mean() + STRETCH * (channel - channel.mean())
        disturbed = {"error_rise": _shuffled(channel), "error_rise_stretched": stretched}
        values = {
            metric: 0.0 if ignored else rise(model.diverse, _with_channel(scenes, index, each))
            for metric, each in disturbed.items()
        }
        values["screened"] = float(name in model.screened_channels())
        found += rows(values, input="channel", name=name)

    if isinstance(model, LatentForecaster):
        parts = [model.posteriors(part.past) for part in slices(scenes, k)]
        for name in parts[0]:
            mean = torch.cat([part[name].mean for part in parts])[scenes.scored]
            variance = torch.cat([(2 * part[name].log_std).exp() for part in parts])[scenes.scored]
            active = mean.var(0, correction=0) > ACTIVE_SHARE * variance.mean(0)
            values = {
                "error_rise": rise(partial(_with_shuffled_latent, model, name), scenes),
                "active_dimensions": float(active.sum()),
                "dimensions": float(len(active)),
            }
            found += rows(values, input="latent", name=name)
    return found


def _with_past(model: Forecaster, change: Callable[[Past], Past], past: Past, k: int) -> Forecast:
    return Forecast.of(model.diverse(change(past), k))


def _without_neighbours(past: Past) -> Past:
    sizes = np.ones(len(past.positions), np.int64)
    return replace(past, neighbours=torch.zeros_like(past.neighbours), sizes=sizes)


def _straightened(past: Past) -> Past:
    """Replace the history with a straight line at the last observed velocity, and mask it."""
    back = extrapolate(past.positions[:, -2:].flip(1), past.positions.shape[1] - 2).flip(1)
    measured = None if past.measured is None else past.measured[:, -1:].expand_as(past.measured)
    positions, mask = torch.cat([back, past.positions[:, -2:]], 1), past.mask.clone()
    mask[:, :-2], mask[:, -2] = False, past.mask[:, :-1].any(1)
    return replace(past, positions=positions, measured=measured, mask=mask)


def _with_channel(scenes: Batch, index: int, values: Tensor) -> Batch:
    features = scenes.past.features.clone()
    features[..., index] = values
    return replace(scenes, past=replace(scenes.past, features=features))


def _with_shuffled_latent(model: LatentForecaster, name: str, past: Past, k: int) -> Forecast:
    posterior = model.posteriors(past)[name]
    swap = {name: Posterior(_shuffled(posterior.mean), _shuffled(posterior.log_std))}
    return Forecast.of(model.diverse(past, k, swap))


def _shuffled(values: Tensor) -> Tensor:
    """Apply a fixed permutation to the rows, without advancing torch's global generator."""
    return values[torch.randperm(len(values), generator=torch.Generator().manual_seed(0))]
