"""Errors between tracks, and the min-of-K loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from shiftlab.models.batch import Past

Error = Callable[[Tensor, Tensor], Tensor]
"""Maps two sets of tracks [..., T, 2] to one number for each track."""
NESTED = (1, 5, 20)
"""The first so many of K forecasts are also trained as sets of their own."""
NESTED_WEIGHT = 0.1


def distance(a: Tensor, b: Tensor, floor: float = 0.0) -> Tensor:
    """Return the distances between points [..., 2]. A floor keeps the gradient finite at zero."""
    x, y = (a - b).unbind(-1)
    return (x * x + y * y + floor**2).sqrt()


def summed_distance(a: Tensor, b: Tensor) -> Tensor:
    return distance(a, b, floor=1e-3).sum(-1)


def mean_square(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean over the steps of the squared distance."""
    return (a - b).square().sum(-1).mean(-1)


def squared_moves(a: Tensor, b: Tensor) -> Tensor:
    """Return the summed squared error of the moves of two tracks that leave from one point."""
    gap = a - b
    return gap.diff(dim=-2, prepend=torch.zeros_like(gap[..., :1, :])).square().sum((-2, -1))


def student_surprise(squares: Tensor, log_scale: Tensor, freedom: float) -> Tensor:
    """Return -log of Student's t density in the plane, given squared distances from its centre."""
    spread = freedom * (2 * log_scale).exp()
    return math.log(math.tau) + 2 * log_scale + (freedom / 2 + 1) * (squares / spread).log1p()


def winners(errors: Tensor, past: Past, firsts: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
    """Given errors [A, K], return which forecast is best for each agent's scene, and for itself.

    Each is [A, 1 + len(firsts)]: the best of all K, then of the first few.
    """

    def best(errors: Tensor) -> Tensor:
        leaders = errors.cummin(1).indices  # a list as an index would wait for the device
        return torch.stack([leaders[:, count - 1] for count in (errors.shape[1], *firsts)], dim=1)

    return best(past.scene_mean(errors))[past.scene], best(errors)


def best_noise(
    decode: Callable[[Tensor], Tensor], noise: Tensor, target: Tensor, past: Past
) -> Tensor:
    """Return the one [A, 1, D] of K draws whose forecast has the scene's least squared error."""
    with torch.no_grad():
        best, _ = winners(mean_square(decode(noise), target[:, None]), past)
    return noise.take_along_dim(best[..., None], dim=1)


def nested_sets(k: int) -> list[int]:
    return [count for count in NESTED if count < k]


def weigh_sets(errors: Tensor, guess: float) -> Tensor:
    """Add up errors [A, 1 + sets]: of all K, of the first (times `guess`) and of the rest."""
    return errors[:, 0] + guess * errors[:, 1:2].sum(1) + NESTED_WEIGHT * errors[:, 2:].sum(1)


def min_of_k(
    forecasts: Tensor, target: Tensor, past: Past, error: Error, firsts: Sequence[int] = ()
) -> tuple[Tensor, Tensor, Tensor]:
    """Compare forecasts [A, K, T, 2] with the target [A, T, 2].

    Return the joint errors, from the forecast that is best for the agent's scene, and the marginal
    errors, from the agent's own best. Each is [A, 1 + len(firsts)]: the best of all K, then of the
    first few. Also return which of all K forecasts is each agent's best, [A].

    The winners are found without gradients, so the backward pass costs the same for any K.
    """
    with torch.no_grad():
        shared, own = winners(error(forecasts, target[:, None]), past, firsts)
    chosen = torch.cat([shared, own], dim=1)
    best = forecasts.gather(1, chosen[..., None, None].expand(-1, -1, *target.shape[1:]))
    joint, marginal = error(best, target[:, None]).chunk(2, dim=1)
    return joint, marginal, own[:, 0]
