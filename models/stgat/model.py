"""STGAT (Huang et al., ICCV 2019), and its counterfactual form (Chen et al., ICCV 2021).

An LSTM decoder starts from [m, g, z]: the agent's own motion, what graph attention has gathered of
the others, and noise that the scene shares. It reads each move out of its state h.

The counterfactual decoder also runs from [0, g, z], on the same inputs, and reads out h - h'. What
would be forecast without the agent's history is thus taken away.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Shape
from shiftlab.models.losses import mean_square, winners
from shiftlab.models.recurrent import MoveDecoder, StgatEncoder
from shiftlab.models.ruler import Ruler
from shiftlab.models.stgat.settings import StgatSettings


class Stgat(Forecaster):
    settings: StgatSettings

    def __init__(self, settings: StgatSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.ruler = Ruler()
        self.encoder = StgatEncoder(2 + len(shape.channels))
        self.decoder = MoveDecoder(StgatEncoder.WIDTH + settings.noise)

    def loss(self, batch: Batch) -> Loss:
        """The squared error of the moves, for each scene's best of K. Only that one is derived."""
        past, settings = batch.past, self.settings
        code, last = self._encode(past)
        target = batch.future.diff(dim=1, prepend=past.positions[:, -1:]) / self.ruler.unit
        noise = past.scene_noise(settings.k, settings.noise)[past.scene]
        with torch.no_grad():
            best, _ = winners(mean_square(self._decode(code, last, noise), target[:, None]), past)
        moves = self._decode(code, last, noise.take_along_dim(best[..., None], dim=1))
        return Loss(past.scene_mean(mean_square(moves[:, 0], target)), moves, target)

    def sample(self, past: Past, k: int) -> Tensor:
        noise = past.scene_noise(k, self.settings.noise)[past.scene]
        moves = self._decode(*self._encode(past), noise) * self.ruler.unit
        return past.positions[:, -1:] + moves.cumsum(2).transpose(0, 1)

    def _encode(self, past: Past) -> tuple[Tensor, Tensor]:
        """Return [m, g] as [A, 64], and the last move [A, 2]. Feature channels go in raw."""
        moves = past.positions.diff(dim=1, prepend=past.positions[:, :1]) / self.ruler.unit
        return self.encoder(torch.cat([moves, past.features], dim=-1), past), moves[:, -1]

    def _decode(self, code: Tensor, last: Tensor, noise: Tensor) -> Tensor:
        """Map noise [A, K, D] to moves [A, K, T, 2]."""
        agents, k, _ = noise.shape
        state = torch.cat([code[:, None].expand(-1, k, -1), noise], dim=-1).flatten(0, 1)
        first, steps = last.repeat_interleave(k, dim=0), self.shape.predict
        if self.settings.counterfactual:
            own = StgatEncoder.WIDTH // 2
            blanked = nn.functional.pad(state[:, own:], (own, 0))
            moves = self.decoder.roll_out_difference(state, blanked, first, steps)
        else:
            moves = self.decoder.roll_out(state, first, steps)
        return moves.transpose(0, 1).reshape(agents, k, steps, 2)
