"""Every agent repeats its last move."""

from __future__ import annotations

import torch
from torch import Tensor

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss
from shiftlab.models.losses import distance


def extrapolate(positions: Tensor, steps: int) -> Tensor:
    """Continue tracks [A, O, 2] in a straight line, to [A, steps, 2]."""
    ahead = torch.arange(1, steps + 1, device=positions.device)[:, None]
    return positions[:, -1:] + ahead * (positions[:, -1:] - positions[:, -2:-1])


class ConstantVelocity(Forecaster):
    def loss(self, batch: Batch) -> Loss:
        error = distance(self.sample(batch.past, 1)[0], batch.future).mean(-1)
        return Loss(batch.past.scene_mean(error))

    def sample(self, past: Past, k: int) -> Tensor:
        return extrapolate(past.positions, self.shape.predict).expand(k, -1, -1, -1)
