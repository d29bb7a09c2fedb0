"""Errors between tracks, and the min-of-K loss."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from shiftlab.models.batch import Past

Error = Callable[[Tensor, Tensor], Tensor]
"""Maps two sets of tracks [..., T, 2] to one number for each track."""


def distance(a: Tensor, b: Tensor, floor: float = 0.0) -> Tensor:
    """Return the distances between points [..., 2]. A floor keeps the gradient finite at zero."""
    x, y = (a - b).unbind(-1)
    return (x * x + y * y + floor**2).sqrt()


def summed_distance(a: Tensor, b: Tensor) -> Tensor:
    return distance(a, b, floor=1e-3).sum(-1)


def squared_moves(a: Tensor, b: Tensor) -> Tensor:
    """Return the summed squared error of the moves of two tracks that leave from one point."""
    gap = a - b
    return gap.diff(dim=-2, prepend=torch.zeros_like(gap[..., :1, :])).square().sum((-2, -1))


def min_of_k(
    forecasts: Tensor, target: Tensor, past: Past, error: Error
) -> tuple[Tensor, Tensor, Tensor]:
    """Compare forecasts [A, K, T, 2] with the target [A, T, 2].

    Return the error [A] of each agent in the forecast that is best for its scene (joint), the
    error [A] of its own best forecast (marginal), and which forecast [A] that is. The winners are
    found without gradients, so the backward pass costs the same for any K.
    """
    with torch.no_grad():
        errors = error(forecasts, target[:, None])
        own = errors.argmin(1)
        winners = torch.stack([past.scene_mean(errors).argmin(1)[past.scene], own], dim=1)
    best = forecasts.gather(1, winners[..., None, None].expand(-1, -1, *target.shape[1:]))
    joint, marginal = error(best, target[:, None]).unbind(1)
    return joint, marginal, own
