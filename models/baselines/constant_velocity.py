"""Every agent repeats its last move."""

from torch import Tensor

from shiftlab.models.batch import Past
from shiftlab.models.forecaster import Forecaster
from shiftlab.models.ops.extrapolation import extrapolate


class ConstantVelocity(Forecaster):
    def sample(self, past: Past, k: int) -> Tensor:
        return extrapolate(past.positions, self.shape.predict).expand(k, -1, -1, -1)

    def ignored_channels(self) -> tuple[str, ...]:
        return self.shape.channels
