"""Errors between tracks, and the min-of-K loss."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from shiftlab.models.batch import Past

Error = Callable[[Tensor, Tensor], Tensor]
"""Maps candidates [A, N, ...] and a target [A, 1, T, 2] to errors [A, N]."""
Decode = Callable[[Tensor], Tensor]
"""Maps noise or codes [A, K, D] to forecasts [A, K, T, 2]."""
NESTED = (1, 5, 20)
"""The first 1, 5 and 20 of K forecasts are also trained as sets of their own."""
NESTED_WEIGHT = 0.1
FINAL_WEIGHT = 0.25
"""The weight of the best final error in `marginal_min_of_k`, beside that of the best mean error."""


def distance(a: Tensor, b: Tensor, floor: float = 0.0) -> Tensor:
    """Return the distances between points [..., 2]. A floor keeps the gradient finite at zero."""
    x, y = (a - b).square().unbind(-1)
    return (x + y).add_(floor**2).sqrt_()


def summed_distance(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    """Sum the distances of tracks [A, N, T, 2] over all steps, or over those of a mask [A, T]."""
    distances = distance(a, b, floor=1e-3)
    return (distances if mask is None else distances * mask[:, None]).sum(-1)


def mean_square(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean over the steps of the squared distance."""
    return (a - b).square().sum(-1).mean(-1)


def squared_moves(a: Tensor, b: Tensor) -> Tensor:
    """Return the summed squared error of the moves of two tracks that leave from one point."""
    gap = a - b
    return gap.diff(dim=-2, prepend=torch.zeros_like(gap[..., :1, :])).square().sum((-2, -1))


def student_t_nll(squares: Tensor, log_scale: Tensor, df: float) -> Tensor:
    """Return -log of Student's t density in the plane, given squared distances from its centre."""
    spread = df * (2 * log_scale).exp()
    return math.log(math.tau) + 2 * log_scale + (df / 2 + 1) * (squares / spread).log1p()


def winners(errors: Tensor, past: Past, subsets: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
    """Given errors [A, K], return which forecast is best for each agent's scene, and for itself.

    Each is [A, 1 + len(subsets)]: the best of all K, then of the first n for each n in `subsets`.
    """

    return _best(past.scene_mean(errors), subsets)[past.scene], _best(errors, subsets)


def _best(errors: Tensor, subsets: Sequence[int]) -> Tensor:
    running = errors.cummin(1).indices  # a list as an index would wait for the device
    return torch.stack([running[:, count - 1] for count in (errors.shape[1], *subsets)], dim=1)


def best_noise(decode: Decode, noise: Tensor, target: Tensor, past: Past) -> Tensor:
    """Return the one [A, 1, D] of K draws whose forecast has the scene's least squared error."""
    with torch.no_grad():
        best, _ = winners(mean_square(decode(noise), target[:, None]), past)
    return noise.take_along_dim(best[..., None], dim=1)


def min_of_k(
    candidates: Tensor, target: Tensor, past: Past, error: Error, subsets: Sequence[int] = ()
) -> tuple[Tensor, Tensor, Tensor]:
    """Compare candidates [A, K, ...], such as forecasts or latents, with the target [A, T, 2].

    Return the joint errors, of the candidate that is best for the agent's scene, and the marginal
    errors, of the agent's own best. Both are laid out as in `winners`. Also return the index [A]
    of each agent's best of all K.

    The winners are found without gradients, so the backward pass costs the same for any K.
    """
    with torch.no_grad():
        shared, own = winners(error(candidates, target[:, None]), past, subsets)
    chosen = torch.cat([shared, own], dim=1).view(len(own), -1, *[1] * (candidates.dim() - 2))
    best = candidates.gather(1, chosen.expand(-1, -1, *candidates.shape[2:]))
    joint, marginal = error(best, target[:, None]).chunk(2, dim=1)
    return joint, marginal, own[:, 0]


def nested_min_of_k(
    candidates: Tensor, target: Tensor, past: Past, error: Error, guess: float, weight: float = 1
) -> tuple[Tensor, Tensor]:
    """Return a loss [A] over all K candidates and their `NESTED` subsets, and each agent's best.

    Each set adds its joint `min_of_k`, plus `weight` times its marginal one. The set of the first
    candidate alone is multiplied by `guess`, and the other subsets by `NESTED_WEIGHT`.
    """
    subsets = [count for count in NESTED if count < candidates.shape[1]]
    joint, marginal, best = min_of_k(candidates, target, past, error, subsets)
    errors = joint + weight * marginal
    return errors[:, 0] + guess * errors[:, 1:2].sum(1) + NESTED_WEIGHT * errors[:, 2:].sum(1), best


def marginal_min_of_k(
    codes: Tensor, decode: Decode, target: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each agent's loss [A] for codes [A, K, D] whose forecasts serve it alone.

    It adds the least summed distance, of all K and of the `NESTED` subsets, and the least final
    one. As in the metrics, these may belong to different forecasts. Also return the errors
    [A, K, T] of all forecasts, without gradients.
    """
    count, steps = codes.shape[1], target.shape[1]
    subsets = [each for each in NESTED[1:] if each < count]
    weights = mask.to(target.dtype)[:, None]
    with torch.no_grad():
        errors = distance(decode(codes), target[:, None])
        chosen = errors[..., -1:].argmin(1), _best((errors * weights).sum(-1), subsets)
    best = decode(codes.take_along_dim(torch.cat(chosen, 1)[..., None], dim=1))
    distances = distance(best, target[:, None], floor=1e-3) * weights
    final, whole, nested = distances[:, 0, -1], distances[:, 1], distances[:, 2:]
    loss = FINAL_WEIGHT * steps * final + whole.sum(1) + NESTED_WEIGHT * nested.sum((1, 2))
    return loss, errors
