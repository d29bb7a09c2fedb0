"""How rough a track is. Trackers differ in their noise, and so in how much smoothing they need."""

import torch
from torch import Tensor

from shiftlab.models.forecaster import Shape
from shiftlab.models.settings import BackboneSettings

FLOOR = 2e-3
"""Changes under this many mean step lengths count as none."""


def roughness_width(settings: BackboneSettings, shape: Shape) -> int:
    return 8 if settings.roughness and shape.observe > 3 else 0


@torch.no_grad()
def roughness_of(track: Tensor, pace: Tensor) -> Tensor:
    """Describe complex tracks [A, O] and their frames' units [A], both in mean steps, as [A, 8].

    These are the log sizes of the second and third differences, the correlation of consecutive
    second differences, which noise makes negative and a curve positive, and the log of the unit.
    """
    changes = track.diff(n=2, dim=1)
    second, third = changes.abs(), changes.diff(dim=1).abs()
    sizes = second.mean(1), second.amin(1), *second[:, -2:].unbind(1), third.mean(1), third[:, -1]
    products = (changes[:, 1:] * changes[:, :-1].conj()).real.sum(1)
    correlation = products / (second.square().sum(1) + FLOOR**2)
    logs = (torch.stack(sizes, 1) + FLOOR).log() / 2 + 1.5
    return torch.cat([logs, 2 * torch.stack([correlation, pace.log()], 1)], 1)
