"""The one training loop, for trials, final models and adaptation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.models.settings import Training

WARM_UP_SHARE = 0.1
LONGEST_GRADIENT = 5.0


@dataclass(frozen=True)
class Stage:
    """A stretch of training that has just ended."""

    share: float
    """How much of the training is done, up to 1."""
    loss: float
    """The mean loss of the stretch."""


def fit(
    model: Forecaster,
    scenes: Batch,
    settings: Training,
    stages: int = 1,
    parameters: Sequence[nn.Parameter] | None = None,
) -> Iterator[Stage]:
    """Train `parameters`, by default all, and pause after each of `stages` equal stretches.

    Randomness comes from torch's global generator. The host waits for the device only at a pause.
    """
    parameters = list(model.parameters() if parameters is None else parameters)
    model.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_(True)
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    total = settings.total_steps(len(scenes))
    batches = _shuffled(scenes, settings.batch)
    for steps in np.array_split(np.arange(total), min(stages, total)):
        model.train()
        summed = scenes.future.new_zeros(())
        for step, batch in zip(steps.tolist(), batches, strict=False):
            for group in optimiser.param_groups:
                group["lr"] = settings.lr * one_cycle((step + 0.5) / total)
            loss = model.loss(batch).per_scene.mean()
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, LONGEST_GRADIENT, foreach=True)
            optimiser.step()
            summed += loss.detach()
        model.eval()
        yield Stage((int(steps[-1]) + 1) / total, summed.item() / len(steps))


def one_cycle(share: float) -> float:
    """Return the factor on the learning rate: up in a line, then down along a cosine."""
    if share < WARM_UP_SHARE:
        return share / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (share - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2


def _shuffled(scenes: Batch, size: int) -> Iterator[Batch]:
    while True:
        yield from scenes.select(torch.randperm(len(scenes)).numpy()).split(size)
