"""Every agent repeats its last move."""

from __future__ import annotations

from torch import Tensor

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss
from shiftlab.models.losses import distance
from shiftlab.models.ops.extrapolation import extrapolate


class ConstantVelocity(Forecaster):
    def loss(self, batch: Batch) -> Loss:
        error = distance(self.sample(batch.past, 1)[0], batch.future).mean(-1)
        return Loss(batch.past.scene_mean(error))

    def sample(self, past: Past, k: int) -> Tensor:
        return extrapolate(past.positions, self.shape.predict).expand(k, -1, -1, -1)
