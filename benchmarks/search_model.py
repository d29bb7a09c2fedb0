"""A user's model with poor defaults and wide ranges, for `search.py`."""

import torch
from torch import nn

from shiftlab import Forecaster, Loss, Range, Training


class Untuned(Forecaster):
    class Settings(Training):
        lr: float = 1e-4
        width: int = 16
        depth: int = 1
        dropout: float = 0.3
        draws: int = 2

        searched = {  # noqa: RUF012
            "lr": Range(low=1e-5, high=0.3, log=True),
            "weight_decay": Range(low=1e-4, high=3.0, log=True),
            "width": Range(low=8, high=128, log=True),
            "depth": Range(low=1, high=4),
            "dropout": Range(low=0.0, high=0.5),
            "draws": Range(low=1, high=16, log=True),
        }

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        layers, inputs = [], 2 * (shape.observe - 1) + 4
        for _ in range(settings.depth):
            layers += [nn.Linear(inputs, settings.width), nn.ReLU(), nn.Dropout(settings.dropout)]
            inputs = settings.width
        self.net = nn.Sequential(*layers, nn.Linear(inputs, 2 * shape.predict))

    def sample(self, past, k):
        moves = past.positions.diff(dim=1).flatten(1).expand(k, -1, -1)
        steps = self.net(torch.cat([moves, past.agent_noise(k, 4).transpose(0, 1)], dim=-1))
        return past.positions[:, -1:] + steps.unflatten(-1, (-1, 2)).cumsum(2)

    def loss(self, batch):
        errors = (self.sample(batch.past, self.settings.draws) - batch.future).norm(dim=-1)
        return Loss(batch.past.scene_mean(errors.mean(-1).T).amin(1))
