"""Is a feature channel linked to the motion in the same way in every training domain?

The strongest link joins one number of the channel, c, to one of the track, u. A measurement keeps
the law of c given u from domain to domain, a cause keeps the slope of u on c, and a relative score
keeps their rank correlation. A channel that keeps none of these cannot be trusted in a new domain.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

FEWEST_AGENTS = 100
"""Smaller domains are left out."""
LEAST_NEWS = 0.02
"""A channel is harmless unless the future explains this much more of it than the past alone."""
SLOPE_GAP, SPREAD_GAP, RANK_GAP = 0.08, 0.25, 0.12
"""Gaps that count: as a share of the steepest slope, in log variance, and in Fisher's z."""
SURE = 3
"""Standard errors by which a gap must be wider still."""
BLOCKS = 20
"""Errors come from stretches of consecutive agents, as overlapping windows are not independent."""
MOMENTS, BINS, RIDGE = 8, 32, 1e-3


@dataclass(frozen=True)
class _Estimates:
    """One number for each domain, with its variance."""

    values: Tensor
    variances: Tensor

    def differ(self, gap: Tensor | float, errors: float = SURE) -> bool:
        doubt = errors * (self.variances + self.variances[:, None]).sqrt()
        return bool((self.values - self.values[:, None] - doubt).max() > gap)


def link_varies(tracks: Sequence[Tensor], features: Sequence[Tensor]) -> list[bool]:
    """Take each domain's tracks [A, O + T, 2] and channels [A, O, C]. Flag each channel."""
    large = [index for index, values in enumerate(features) if len(values) >= FEWEST_AGENTS]
    if len(large) < 2:
        return [False] * features[0].shape[2]
    sizes, channels = [len(features[i]) for i in large], torch.cat([features[i] for i in large])
    past, future = _describe(torch.cat([tracks[i] for i in large]), channels.shape[1])
    tamed = (4 * future / future.abs().mean(0).clamp(min=1e-30)).asinh()
    motion = [_whitened(torch.cat([past, future, tamed][:count], dim=1)) for count in (1, 2, 3)]
    return [_varies(_whitened(_few(each)), motion, sizes) for each in channels.unbind(2)]


def _describe(tracks: Tensor, observe: int) -> tuple[Tensor, Tensor]:
    """Return columns on the past and on the future: in map axes, along the course, and as sizes."""
    moves = torch.view_as_complex(tracks.contiguous()).diff(dim=1)
    seen, last = moves[:, : observe - 1], moves[:, observe - 2 : observe - 1]
    changes = moves[:, observe - 1 :] - last

    def forms(vectors: Tensor) -> Tensor:
        vectors = _few(vectors)
        turned = vectors * torch.where(last == 0, 1, last.sgn().conj())
        return torch.cat([vectors.real, vectors.imag, turned.real, turned.imag, vectors.abs()], 1)

    past = torch.cat([forms(seen), _few(seen.diff(dim=1, prepend=seen[:, :1]).abs())], dim=1)
    return past, torch.cat([forms(changes), forms(changes.cumsum(1))], dim=1)


def _varies(channel: Tensor, motion: list[Tensor], sizes: list[int]) -> bool:
    """`motion` describes the past, then also the future, then that also without its long tails."""
    pairs = zip(motion[-1].split(sizes), channel.split(sizes), strict=True)
    links = torch.stack([m.T @ (c - c.mean(0)) / len(c) ** 0.5 for m, c in pairs])
    read = torch.linalg.svd(links.flatten(0, 1), full_matrices=False).Vh[0]
    signs = torch.linalg.svd(links @ read, full_matrices=False).U[:, 0].sign()
    c = channel @ read
    # Links of opposite signs would cancel in a fit to all domains.
    aligned = torch.cat([part * sign for part, sign in zip(c.split(sizes), signs, strict=True)])
    known, effect, u = (_fitted(columns, aligned, sizes) for columns in motion)
    if (aligned - known).var() - (aligned - u).var() < LEAST_NEWS:
        return False

    ranked, _ = _regress(_scores(u, sizes), _scores(c, sizes), sizes)
    r = ranked.values.clamp(-0.95, 0.95)  # closer links differ only in how well u was fitted
    if not _Estimates(r.atanh(), ranked.variances / (1 - r * r) ** 2).differ(RANK_GAP):
        return False

    bins = u.argsort().argsort() * BINS // len(u)
    curve = c.new_zeros(BINS).index_add(0, bins, aligned) / bins.bincount(minlength=BINS).clamp(1)
    slope, rest = _regress(curve[bins], c, sizes)
    measures = not (slope.differ(SLOPE_GAP * slope.values.abs().max()) or rest.differ(SPREAD_GAP))

    slope, rest = _regress(c, effect, sizes)
    _, spread = _regress(0 * c, c, sizes)
    steady = not slope.differ(SLOPE_GAP * slope.values.abs().max(), errors=1)
    causes = steady and not (rest.differ(SPREAD_GAP) and spread.differ(SPREAD_GAP))
    return not (measures or causes)


def _regress(xs: Tensor, ys: Tensor, sizes: list[int]) -> tuple[_Estimates, _Estimates]:
    """Regress y on x in each domain. Return the slopes, and the log variances that are left."""

    def variance(terms: Tensor) -> Tensor:
        return torch.stack([block.sum() for block in terms.tensor_split(BLOCKS)]).square().sum()

    found = []
    for x, y in zip(xs.split(sizes), ys.split(sizes), strict=True):
        x, y = x - x.mean(), y - y.mean()
        weights = x / (x @ x).clamp(min=1e-30)
        rest = y - (slope := weights @ y) * x
        squares = rest.square() + RIDGE
        spread = squares.mean().log(), variance(squares / squares.sum() - 1 / len(x))
        found.append(torch.stack([slope, variance(weights * rest), *spread]))
    columns = torch.stack(found, dim=1)
    return _Estimates(*columns[:2]), _Estimates(*columns[2:])


def _fitted(white: Tensor, values: Tensor, sizes: list[int]) -> Tensor:
    """Regress values on white columns. Each block is predicted from the others."""
    block = torch.cat([torch.arange(n, device=white.device) * BLOCKS // n for n in sizes])
    sums = white.new_zeros(BLOCKS, white.shape[1]).index_add(0, block, white * values[:, None])
    return (white @ (sums.sum(0) - sums).T).gather(1, block[:, None])[:, 0] / len(values)


def _scores(values: Tensor, sizes: list[int]) -> Tensor:
    """Return standardised ranks within each domain. Ties share theirs."""
    ranks = []
    for part in values.split(sizes):
        order = part.sort().values
        below, upto = (torch.searchsorted(order, part, right=right) for right in (False, True))
        centred = (below + upto - len(part)).to(values.dtype)
        ranks.append(centred / centred.std().clamp(min=1))
    return torch.cat(ranks)


def _few(steps: Tensor) -> Tensor:
    """Keep at most `MOMENTS` evenly spaced columns, the last among them."""
    every = -(-steps.shape[1] // MOMENTS)
    return steps[:, (steps.shape[1] - 1) % every :: every]


def _whitened(columns: Tensor) -> Tensor:
    """Centre and decorrelate columns. Directions with next to no variance stay small."""
    spread = columns.std(0)
    columns = (columns - columns.mean(0)) / torch.where(spread > 0, spread, 1)
    variances, axes = torch.linalg.eigh(columns.T @ columns / len(columns))
    whitened: Tensor = columns @ (axes / (variances.clamp(min=0) + RIDGE).sqrt())
    return whitened
