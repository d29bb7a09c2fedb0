"""What the default network sees: each agent's scene from where it stands, facing where it goes.

The unit of length is halfway between the agent's own step and the mean step of the training data.
So metres, feet and pixels train alike, and a fast walker looks much like a slow one.
Points in the plane are complex numbers here, which makes a change of frame one multiplication.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Shape, Statistics
from shiftlab.models.layers.channels import Channels
from shiftlab.models.layers.normalizer import mean_step
from shiftlab.models.settings import Backbone

EDGE_WIDTH = 10


@dataclass(frozen=True)
class Frame:
    """A frame of reference for each agent."""

    origin: Tensor
    """[A], complex."""
    axis: Tensor
    """[A], complex: the frame's unit of length and the direction of its first axis."""

    def enter(self, points: Tensor) -> Tensor:
        """Express points [A, N, 2] in each agent's frame."""
        moved = torch.view_as_complex(points) - self.origin[:, None]
        return torch.view_as_real(moved * self.axis.reciprocal()[:, None])

    def leave(self, forecasts: Tensor) -> Tensor:
        """Turn forecasts [A, K, T, 2] in the frames into [K, A, T, 2] in the scene's axes."""
        turned = torch.view_as_complex(forecasts.contiguous()) * self.axis[:, None, None]
        return torch.view_as_real(turned + self.origin[:, None, None]).transpose(0, 1)


@dataclass(frozen=True)
class View:
    """The past as a network takes it."""

    past: Past
    frame: Frame
    track: Tensor
    """[A, O, 2]: the agent's own positions in its frame."""
    edges: Tensor
    """[A, N, EDGE_WIDTH]: where its nearest neighbours are and how they move."""
    stable: Tensor
    """[A, W]: feature channels that any part of a network may use."""
    shifting: Tensor
    """[A, W]: feature channels that vary with the domain."""
    stretch: Tensor | None = None
    """[A, 1, 2]: the factors on both axes by which augmentation has mirrored and scaled them."""

    @cached_property
    def moves(self) -> Tensor:
        """[A, O, 2]: the move into each observed step, which is zero for the first."""
        return self.track.diff(dim=1, prepend=self.track[:, :1])


class AgentFrameTransform(Statistics):
    """Makes views, and augments them for training."""

    step_length: Tensor

    def __init__(
        self, settings: Backbone, shape: Shape, channels: Literal["all", "screened", "none"]
    ) -> None:
        super().__init__()
        self.settings = settings
        self.channels = Channels(shape, channels)
        self.register_buffer("step_length", torch.tensor(1.0))

    def fit(self, train: Batch) -> None:
        self.step_length.copy_(mean_step(train))

    def plain(self, past: Past) -> View:
        return self._view(past, torch.view_as_complex(past.positions), None, None)

    def augmented(self, batch: Batch) -> tuple[View, Tensor]:
        """Return a view of randomly altered scenes, and their future [A, T, 2] in its frames.

        Half of the scenes are mirrored or scaled. Nothing says what that does to a feature
        channel, so those scenes are seen without their channels.
        """
        settings, past = self.settings, batch.past
        draws = past.scene_noise(5, fill=Tensor.uniform_)[past.scene]
        altered, flip, zoom, noise, hide = draws.unbind(1)
        altered = altered < 0.5
        scale = torch.where(altered, settings.zoom ** (2 * zoom - 1), 1)
        sign = torch.where(altered & (flip < 0.5) & settings.mirror, -1, 1)
        stretch = torch.stack([scale, scale * sign], dim=1)[:, None]
        noise = (2 * noise - 1).clamp(min=0) * settings.jitter * self.step_length
        positions = past.positions * stretch
        positions = positions + noise[:, None, None] * past.agent_noise(*positions.shape[1:])
        shown = torch.stack([~altered, hide < 0.5], dim=1)
        view = self._view(past, torch.view_as_complex(positions), batch.domain, shown)
        return replace(view, stretch=stretch), view.frame.enter(batch.future * stretch)

    def _view(self, past: Past, track: Tensor, domain: Tensor | None, shown: Tensor | None) -> View:
        back = min(3, track.shape[1] - 1)
        here, move = track[:, -1], track[:, -1] - track[:, -2]
        drift = (here - track[:, -1 - back]) / back
        heading = torch.where(drift.abs() > 1e-4 * self.step_length, drift.sgn(), 1)
        frame = Frame(here, heading * (self.step_length + drift.abs()) / 2)

        state = torch.stack([here, move, drift], dim=1)
        others = torch.arange(len(track), device=track.device)[:, None] + past.neighbours
        relative = (state[others] - state[:, None]) * frame.axis.reciprocal()[:, None, None]

        inputs = self.channels(past.features, torch.view_as_real(heading), domain, shown)
        own = frame.enter(torch.view_as_real(track))
        return View(past, frame, own, describe_edges(relative), *inputs)


class Translation:
    """Makes views that only move each agent's last position to the origin, also for training."""

    def plain(self, past: Past) -> View:
        last = torch.view_as_complex(past.positions)[:, -1]
        frame, unused = Frame(last, torch.ones_like(last)), past.features[:, 0, :0]
        return View(past, frame, frame.enter(past.positions), unused, unused, unused)

    def augmented(self, batch: Batch) -> tuple[View, Tensor]:
        view = self.plain(batch.past)
        return view, view.frame.enter(batch.future)


def describe_edges(relative: Tensor) -> Tensor:
    """Turn a neighbour's offset and N relative moves, complex [..., 1 + N], into [..., 6 + 2N]."""
    offset, motion = relative[..., 0], torch.view_as_real(relative[..., 1:]).flatten(-2)
    near = 1 / (1 + offset.abs()[..., None] / 4)
    offset = torch.view_as_real(offset) / 4
    return torch.cat([offset * near, offset * near**3 * 4, motion, near, near**4], dim=-1)
