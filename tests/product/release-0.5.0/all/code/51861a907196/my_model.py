"""A model of your own: a small network that turns a past and some noise into a future."""

import torch
from torch import nn

from shiftlab import Forecaster, Loss, Range, Training


class MyModel(Forecaster):
    class Settings(Training):  # which brings steps, batch, lr and weight_decay
        hidden: int = 64
        noise: int = 4

        searched = {"hidden": [32, 64, 128], "lr": Range(low=1e-3, high=1e-2, log=True)}

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.net = nn.Sequential(
            nn.Linear(2 * (shape.observe - 1) + settings.noise, settings.hidden),
            nn.SiLU(),
            nn.Linear(settings.hidden, 2 * shape.predict),
        )
        self.register_buffer("unit", torch.ones(()))

    def prepare(self, train):
        """Optional. Measuring in mean steps makes metres, feet and pixels train alike."""
        self.unit.fill_(train.past.velocities.norm(dim=-1).mean().clamp(min=1e-9))

    def sample(self, past, k):
        """Return k futures, [k, agents, steps, 2], in the coordinates of `past.positions`."""
        moves = past.positions.diff(dim=1)  # [agents, observe - 1, 2]
        noise = past.agent_noise(k, self.settings.noise).transpose(0, 1)
        inputs = torch.cat([(moves / self.unit).flatten(1).expand(k, -1, -1), noise], dim=-1)
        changes = self.net(inputs).view(k, len(moves), -1, 2) * self.unit
        return past.positions[:, -1:] + (moves[:, -1:] + changes).cumsum(2)

    def loss(self, batch):
        """The error of the best of 10 futures, for each scene."""
        errors = (self.sample(batch.past, 10) - batch.future).norm(dim=-1).mean(-1)  # [10, agents]
        return Loss(batch.past.scene_mean(errors.T / self.unit).amin(1))
