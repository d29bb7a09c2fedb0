"""A unit of length for networks that were published on pedestrians in metres."""

from __future__ import annotations

import torch
from torch import Tensor

from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Statistics

USUAL_STEP = 0.25
"""About the mean step of ETH-UCY, in metres."""


def mean_step(scenes: Batch) -> Tensor:
    """Return the mean length of an observed move, or 1 if nobody moves."""
    mean = scenes.past.positions.diff(dim=1).norm(dim=-1).mean()
    return torch.where(mean > 0, mean, 1)


class Ruler(Statistics):
    """Lengths that are divided by `unit` have the usual step, so feet and pixels train alike."""

    unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", torch.tensor(1.0))

    def fit(self, train: Batch) -> None:
        self.unit.copy_(mean_step(train) / USUAL_STEP)
