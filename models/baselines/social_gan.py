"""Social GAN (Gupta et al., CVPR 2018).

The generator reads each agent with an LSTM, and max-pools its neighbours' memories with their
relative states. An LSTM decoder starts from both, and from noise that the scene shares. The
discriminator, an LSTM with an optimiser of its own, tells true tracks from generated ones.
"""

from functools import partial

import torch
from torch import Tensor, nn

from shiftlab.models.baselines.settings import SocialGanSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Shape
from shiftlab.models.layers.graph import connect
from shiftlab.models.layers.mlp import ReluMlp
from shiftlab.models.layers.normalizer import StateNormalizer
from shiftlab.models.layers.recurrent import MoveDecoder, run_lstm
from shiftlab.models.losses import Decode, best_noise, mean_square
from shiftlab.models.ops.blocks import gather_rows


class SocialGan(Forecaster):
    settings: SocialGanSettings

    def __init__(self, settings: SocialGanSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        hidden = settings.hidden
        self.normalizer = StateNormalizer(settings.history)
        self.encoder = nn.LSTM(4 + len(shape.channels), hidden)
        self.pool = ReluMlp(StateNormalizer.PAIR + hidden, 2 * hidden, hidden)
        self.context = nn.Sequential(ReluMlp(2 * hidden, 2 * hidden), nn.Linear(2 * hidden, hidden))
        self.decoder = MoveDecoder(hidden + settings.noise)
        self.discriminator = Discriminator(hidden)

    def adversaries(self) -> dict[str, nn.Module]:
        return {"discriminator": self.discriminator}

    def loss(self, batch: Batch) -> Loss:
        """The squared error of each scene's best of K, plus the adversarial loss of one draw."""
        past, settings, decode = batch.past, self.settings, self._conditioned(batch.past)
        true = self.normalizer.track(batch)[..., :2].diff(dim=1)
        seen, target = true.tensor_split([-self.shape.predict], dim=1)
        noise = past.scene_noise(settings.k, settings.noise)[past.scene]
        best = best_noise(decode, noise, target, past)
        moves, drawn = decode(torch.cat([best, noise[:, :1]], dim=1)).unbind(1)

        real, fake = self.discriminator(torch.cat([true, torch.cat([seen, drawn], dim=1)])).chunk(2)
        g_loss = nn.functional.softplus(-fake)
        d_loss = nn.functional.softplus(-real) + nn.functional.softplus(fake)
        own = past.scene_mean(mean_square(moves, target) + settings.adversarial * g_loss)
        return Loss(own, moves[:, None], target, {"discriminator": past.scene_mean(d_loss)})

    def sample(self, past: Past, k: int) -> Tensor:
        noise = past.scene_noise(k, self.settings.noise)[past.scene]
        moves = self._conditioned(past)(noise) * self.normalizer.step
        return past.positions[:, -1:] + moves.cumsum(2).transpose(0, 1)

    def _conditioned(self, past: Past) -> Decode:
        """Encode the past, and return the decoder for it. Feature channels go in raw."""
        graph, states = connect(past, self.settings.neighbours), self.normalizer.observed(past)
        features = past.features[:, -states.shape[1] :]
        steps = torch.cat([self.normalizer.scaled(states), features], dim=-1)
        memory = run_lstm(self.encoder, steps.transpose(0, 1))[-1]
        pairs = self.normalizer.pairs(graph, states[:, -1])
        pooled = graph.max(self.pool(torch.cat([pairs, gather_rows(memory, graph.sender)], dim=1)))
        code = self.context(torch.cat([memory, pooled], dim=1))
        return partial(self.decoder.forecast, code, states[:, -1, 2:], self.shape.predict)


class Discriminator(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(2, hidden)
        self.classifier = nn.Sequential(ReluMlp(hidden, 2 * hidden), nn.Linear(2 * hidden, 1))

    def forward(self, moves: Tensor) -> Tensor:
        """Map whole tracks [A, N, 2] to the logits [A] that they are real."""
        logits: Tensor = self.classifier(run_lstm(self.lstm, moves.transpose(0, 1))[-1])
        return logits[:, 0]
