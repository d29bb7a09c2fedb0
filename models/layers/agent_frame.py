"""Agent-centric inputs: each agent's scene, relative to its last position and its heading.

The unit of length is halfway between the agent's own step and the mean step of the training data.
So metres, feet and pixels train alike, and a fast walker looks much like a slow one.
Points in the plane are complex numbers here, which makes a change of frame one multiplication.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Shape, Statistics
from shiftlab.models.layers.channels import Channels
from shiftlab.models.layers.normalizer import mean_step
from shiftlab.models.layers.precedents import precedent_features
from shiftlab.models.layers.roughness import roughness_of, roughness_width
from shiftlab.models.layers.traits import traits_of
from shiftlab.models.ops.gaps import fill_gaps
from shiftlab.models.settings import BackboneSettings, ChannelMode

EDGE_WIDTH = 10
SHORTENED, BROKEN = 0.05, 0.05
"""The shares of recorded agents whose history training cuts short, and gives random gaps."""
FORGOTTEN, THINNED = 0.2, 0.3
"""The shares of agents from which training hides all precedents, and some."""


@dataclass(frozen=True)
class Frame:
    """A frame of reference for each agent."""

    origin: Tensor
    """[A], complex."""
    axis: Tensor
    """[A], complex: the frame's unit of length and the direction of its first axis."""

    def to_local(self, points: Tensor) -> Tensor:
        """Express points [A, N, 2] in each agent's frame."""
        moved = torch.view_as_complex(points) - self.origin[:, None]
        return torch.view_as_real(moved * self.axis.reciprocal()[:, None])

    def to_scene(self, forecasts: Tensor) -> Tensor:
        """Turn forecasts [A, K, T, 2] in the frames into [K, A, T, 2] in the scene's axes."""
        turned = torch.view_as_complex(forecasts.contiguous()) * self.axis[:, None, None]
        return torch.view_as_real(turned + self.origin[:, None, None]).transpose(0, 1)


@dataclass(frozen=True)
class View:
    """The past in each agent's own frame, as input to a network."""

    past: Past
    frame: Frame
    track: Tensor
    """[A, O, 2]: the agent's own positions in its frame."""
    edges: Tensor
    """[A, N, EDGE_WIDTH]: where its nearest neighbours are and how they move."""
    stable: Tensor
    """[A, W]: inputs that any part of a network may use: channels, and the track's roughness."""
    shifting: Tensor
    """[A, W]: feature channels that vary with the domain."""
    traits: Tensor
    """[A, W]: each agent's kind, and when it was seen. See `traits_of`."""
    stretch: Tensor | None = None
    """[A, 1, 2]: the factors by which augmentation has scaled x and y. A negative one mirrors."""
    future_mask: Tensor | None = None
    """[A, T]: in training, the steps of the future that were seen."""
    precedents: Tensor | None = None
    """[A, N, W]: the site's earlier tracks, if they are known. See `precedent_features`."""

    @cached_property
    def moves(self) -> Tensor:
        """[A, O, 2]: the move into each observed step, which is zero for the first."""
        return self.track.diff(dim=1, prepend=self.track[:, :1])


class AgentFrameTransform(Statistics):
    """Makes views, and augments them for training."""

    step_length: Tensor

    def __init__(self, settings: BackboneSettings, shape: Shape, channels: ChannelMode) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape
        self.channels = Channels(shape, channels)
        self._roughness = roughness_width(settings, shape)
        self.stable_width = self.channels.width + self._roughness
        self.width = self.stable_width + self.channels.width
        """Of a view's stable and shifting inputs together."""
        self.uses_site_memory = settings.memory and shape.pace is not None
        self.register_buffer("step_length", torch.tensor(1.0))

    def fit(self, train: Batch) -> None:
        self.step_length.copy_(mean_step(train))

    def view(self, past: Past) -> View:
        view = self._of(past, torch.view_as_complex(past.positions), None, None)
        return self._with_precedents(view, past.precedents)

    def training_view(self, batch: Batch) -> tuple[View, Tensor]:
        """Return a view of augmented scenes, and their future [A, T, 2] in its frames.

        Half of the scenes are mirrored or scaled. How that would change a feature channel is
        unknown, so the channels of those scenes are hidden.
        """
        settings, past = self.settings, batch.past
        draws = past.scene_noise(5, fill=Tensor.uniform_)[past.scene]
        augmented, flip, zoom, noise, hide = draws.unbind(1)
        augmented = augmented < 0.5
        scale = torch.where(augmented, settings.zoom ** (2 * zoom - 1), 1)
        sign = torch.where(augmented & (flip < 0.5) & settings.mirror, -1, 1)
        stretch = torch.stack([scale, scale * sign], dim=1)[:, None]
        noise = (2 * noise - 1).clamp(min=0) * settings.jitter * self.step_length
        positions = past.positions * stretch
        positions = positions + noise[:, None, None] * past.agent_noise(*positions.shape[1:])
        visible = torch.stack([~augmented, hide < 0.5], dim=1)
        track = torch.view_as_complex(positions)
        if self.shape.partial:
            past = replace(past, mask=past.mask & _kept_steps(past))
            track = fill_gaps(track, past.mask)
        if settings.hide_kinds and len(self.shape.kinds) > 1:
            shown = past.scene_noise(fill=Tensor.uniform_)[past.scene] >= settings.hide_kinds
            past = replace(past, kind=past.kind * shown)
        view = self._of(past, track, batch.domain, visible)
        view = replace(view, stretch=stretch, future_mask=batch.mask)
        if self.uses_site_memory:
            view = self._with_precedents(view, _kept_precedents(past))
        return view, view.frame.to_local(batch.future * stretch)

    def _with_precedents(self, view: View, precedents: Tensor | None) -> View:
        if precedents is None or not (self.uses_site_memory and self.shape.pace):
            return view
        factor = self.shape.pace / view.frame.axis
        features = precedent_features(precedents, factor, view.track, view.stretch)
        return replace(view, precedents=features)

    def _of(self, past: Past, track: Tensor, domain: Tensor | None, visible: Tensor | None) -> View:
        back = min(3, track.shape[1] - 1)
        last, move = track[:, -1], track[:, -1] - track[:, -2]
        drift = (last - track[:, -1 - back]) / back
        heading = torch.where(drift.abs() > 1e-4 * self.step_length, drift.sgn(), 1)
        frame = Frame(last, heading * (self.step_length + drift.abs()) / 2)

        state = torch.stack([last, move, drift], dim=1)
        relative = state[past.neighbour_rows] - state[:, None]
        relative = relative * frame.axis.reciprocal()[:, None, None]

        direction, own = torch.view_as_real(heading), frame.to_local(torch.view_as_real(track))
        stable, shifting = self.channels(past.features, direction, domain, visible)
        if self._roughness:
            unit = self.step_length
            stable = torch.cat([stable, roughness_of(track / unit, frame.axis.abs() / unit)], 1)
        traits = traits_of(past, self.shape)
        return View(past, frame, own, edge_features(relative), stable, shifting, traits)


class Translation:
    """Makes views that only move each agent's last position to the origin, also for training."""

    uses_site_memory = False

    def view(self, past: Past) -> View:
        last = torch.view_as_complex(past.positions)[:, -1]
        frame, unused = Frame(last, torch.ones_like(last)), past.features[:, 0, :0]
        return View(past, frame, frame.to_local(past.positions), unused, unused, unused, unused)

    def training_view(self, batch: Batch) -> tuple[View, Tensor]:
        view = self.view(batch.past)
        return view, view.frame.to_local(batch.future)


def _kept_steps(past: Past) -> Tensor:
    """Draw the observed steps [A, O] that training keeps. The last is always among them."""
    observe = past.mask.shape[1]
    draws = past.agent_noise(observe + 2, fill=Tensor.uniform_)
    way, amount, each = draws.split([1, 1, observe], dim=1)
    age = torch.arange(observe - 1, -1, -1, device=draws.device)
    shortened = (way < SHORTENED) & (age > 1 + amount * (observe - 2))
    dropped: Tensor = (way > 1 - BROKEN) & (each < 0.7 * amount) & (age > 0)
    return ~dropped.logical_or(shortened)


def _kept_precedents(past: Past) -> Tensor | None:
    """Hide some precedents, so that one network serves from an empty memory to a full one."""
    if past.precedents is None:
        return None
    draws = past.agent_noise(past.precedents.shape[1] + 2, fill=Tensor.uniform_)
    forgotten, share, each = draws.tensor_split([1, 2], dim=1)
    return past.precedents * ((forgotten > FORGOTTEN) & (each * THINNED < share))[..., None]


def edge_features(relative: Tensor) -> Tensor:
    """Turn a neighbour's offset and N relative moves, complex [..., 1 + N], into [..., 6 + 2N]."""
    offset, motion = relative[..., 0], torch.view_as_real(relative[..., 1:]).flatten(-2)
    near = 1 / (1 + offset.abs()[..., None] / 4)
    offset = torch.view_as_real(offset) / 4
    return torch.cat([offset * near, offset * near**3 * 4, motion, near, near**4], dim=-1)
