"""STGAT (Huang et al., ICCV 2019), and its counterfactual form (Chen et al., ICCV 2021).

An LSTM decoder starts from [m, g, z]: the agent's own motion, what graph attention has gathered of
the others, and noise that the scene shares. It reads each move out of its state h.

The counterfactual decoder also runs from [0, g, z], on the same inputs, and reads out h - h'. What
would be forecast without the agent's history is thus taken away.
"""

from functools import partial

import torch
from torch import Tensor

from shiftlab.models.baselines.settings import StgatSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Shape
from shiftlab.models.layers.normalizer import Normalizer
from shiftlab.models.layers.recurrent import MoveDecoder
from shiftlab.models.layers.stgat import StgatEncoder
from shiftlab.models.losses import Decode, best_noise, mean_square


class Stgat(Forecaster):
    settings: StgatSettings

    def __init__(self, settings: StgatSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.normalizer = Normalizer()
        self.encoder = StgatEncoder(2 + len(shape.channels))
        self.decoder = MoveDecoder(StgatEncoder.WIDTH + settings.noise)

    def loss(self, batch: Batch) -> Loss:
        """The squared error of the moves, for each scene's best of K. Only that has gradients."""
        past, settings, decode = batch.past, self.settings, self._conditioned(batch.past)
        target = batch.future.diff(dim=1, prepend=past.positions[:, -1:]) / self.normalizer.unit
        noise = past.scene_noise(settings.k, settings.noise)[past.scene]
        moves = decode(best_noise(decode, noise, target, past))
        return Loss(past.scene_mean(mean_square(moves[:, 0], target)), moves, target)

    def sample(self, past: Past, k: int) -> Tensor:
        noise = past.scene_noise(k, self.settings.noise)[past.scene]
        moves = self._conditioned(past)(noise) * self.normalizer.unit
        return past.positions[:, -1:] + moves.cumsum(2).transpose(0, 1)

    def _conditioned(self, past: Past) -> Decode:
        """Encode the past as [m, g], and return the decoder for it. Feature channels go in raw."""
        moves = past.positions.diff(dim=1, prepend=past.positions[:, :1]) / self.normalizer.unit
        code = self.encoder(torch.cat([moves, past.features], dim=-1), past)
        blank = StgatEncoder.WIDTH // 2 * self.settings.counterfactual
        return partial(self.decoder.forecast, code, moves[:, -1], self.shape.predict, blank=blank)
