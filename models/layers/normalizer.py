"""Units for the published networks, so that metres, feet and pixels train alike."""

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Statistics
from shiftlab.models.layers.graph import Graph

REFERENCE_STEP = 0.25
"""About the mean step of ETH-UCY, in metres."""


def mean_step(scenes: Batch) -> Tensor:
    """Return the mean length of an observed move, or 1 if nobody moves."""
    mean = scenes.past.positions.diff(dim=1).norm(dim=-1).mean()
    return torch.where(mean > 0, mean, 1)


class Normalizer(Statistics):
    """Divided by `unit`, the training data has a mean step of `REFERENCE_STEP`."""

    unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", torch.tensor(1.0))

    def fit(self, train: Batch) -> None:
        self.unit.copy_(mean_step(train) / REFERENCE_STEP)


class StateNormalizer(Statistics):
    """A state [..., 4] is a position in the arena and a velocity, both in mean steps."""

    PAIR = 8
    CHANGE = 0.2
    """The size of a network's correction to a state."""

    step: Tensor
    centre: Tensor
    scale: Tensor
    """[4]: brings states to about unit size."""

    def __init__(self, history: int) -> None:
        super().__init__()
        self.history = history
        self.register_buffer("step", torch.tensor(1.0))
        self.register_buffer("centre", torch.zeros(2))
        self.register_buffer("scale", torch.ones(4))

    def fit(self, train: Batch) -> None:
        points = train.past.positions[:, -1] + train.past.origin
        self.step.copy_(mean_step(train))
        self.centre.copy_(points.double().mean(0))
        spread = (points - self.centre).square().mean().sqrt()
        self.scale[:2] = self.step / spread.maximum(self.step)

    def observed(self, past: Past) -> Tensor:
        """Return the states [A, N, 4] of the observed steps, at most `history` of them."""
        last = slice(-self.history, None)
        return self._states(past, past.positions[:, last], past.velocities[:, last])

    def track(self, batch: Batch) -> Tensor:
        """Return the observed states, followed by the future ones."""
        future = self._states(batch.past, batch.future, batch.velocities)
        return torch.cat([self.observed(batch.past), future], dim=1)

    def positions(self, past: Past, states: Tensor) -> Tensor:
        """Return the positions of states [..., A, N, 4], in the coordinates of `past.positions`."""
        return states[..., :2] * self.step - (past.origin - self.centre)[:, None]

    def scaled(self, states: Tensor) -> Tensor:
        return states * self.scale

    def pairs(self, graph: Graph, states: Tensor) -> Tensor:
        """Return the sender's state minus the receiver's, and the receiver's: [E, ..., PAIR]."""
        receiver, sender = graph.endpoints(self.scaled(states))
        return torch.cat([(sender - receiver) * self.scale.pow(-0.5), receiver], dim=-1)

    def advance(self, states: Tensor, change: Tensor) -> Tensor:
        """Move states by their velocity for one step, and add a network's correction."""
        drift = nn.functional.pad(states[..., 2:], (0, 2))
        return (states + drift).add(change, alpha=self.CHANGE)

    def _states(self, past: Past, positions: Tensor, velocities: Tensor) -> Tensor:
        points = positions + (past.origin - self.centre)[:, None]
        return torch.cat([points, velocities], dim=-1) / self.step
