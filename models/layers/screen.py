"""Which feature channels vary with the domain, in their values or in their link to the future?

The screen knows no channel by name or form. It only compares the training domains.

A link relates one number of the channel, c, to one of the track, u. In the strongest link, a
measurement keeps p(c | u) across domains, a cause keeps the slope of u on c, and a relative score
keeps their rank correlation. A channel that keeps none of these cannot be trusted in a new domain.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from shiftlab.models.batch import Batch

BETWEEN_SHARE = 0.5
"""A channel differs between domains if more of its variance than this lies between them."""
SPREAD_RATIO = 3.0
"""It also does if its standard deviation in one domain is this many times that in another."""
EXPLAINED_SHARE = 0.5
"""Yet it is stable if one linear map of the motion explains this much of it in every domain."""
MAX_AGENTS_PER_DOMAIN = 20_000
MIN_AGENTS_PER_COEFFICIENT = 10
"""With fewer, a linear map could explain anything."""
MIN_AGENTS = 100
"""Smaller domains are left out when links are compared."""
MIN_GAIN = 0.02
"""A channel is harmless unless the future explains this much more of it than the past alone."""
SLOPE_GAP, SPREAD_GAP, RANK_GAP = 0.08, 0.25, 0.12
"""Differences that count: as a share of the steepest slope, in log variance, in Fisher's z."""
STANDARD_ERRORS = 3
"""By how many standard errors a difference must exceed its gap."""
BLOCKS = 20
"""Standard errors use blocks of consecutive agents, as overlapping windows are not independent."""
MAX_STEPS, BINS, RIDGE = 8, 32, 1e-3


def varies_with_domain(train: Batch, domains: int) -> Tensor:
    """Return a flag [C] for each channel."""
    members = [(train.domain == index).nonzero()[:, 0] for index in range(domains)]
    members = [rows[:: 1 + len(rows) // MAX_AGENTS_PER_DOMAIN] for rows in members]
    features = [train.past.features[rows].double() for rows in members]
    within = torch.stack([values.var(0, correction=0).mean(0) for values in features])
    between = torch.stack([values.mean(0) for values in features]).var(0, correction=0).mean(0)
    moved = between > BETWEEN_SHARE * (between + within.mean(0))
    stretched = within.amax(0) > SPREAD_RATIO**2 * within.amin(0)

    # A velocity or a goal differs between domains only because the motion does.
    tracks = [torch.cat([train.past.positions[rows], train.future[rows]], 1) for rows in members]
    tracks = [each.double() for each in tracks]
    explained = (_unexplained(tracks, features) < (1 - EXPLAINED_SHARE) * within).all(0)
    varies = (moved | stretched) & ~explained
    if (rest := ~varies).any():
        linked = _link_varies(tracks, [values[..., rest] for values in features])
        varies[rest] = varies.new_tensor(linked)
    return varies


def _unexplained(tracks: list[Tensor], features: list[Tensor]) -> Tensor:
    """Regress features on moves and speeds in all domains at once. Return errors [domains, C]."""
    moves, targets = torch.cat(tracks).diff(dim=1), torch.cat(features)
    motion = torch.cat([moves.flatten(1), moves.norm(dim=-1)], dim=1)
    motion, errors = motion - motion.mean(0), (targets - targets.mean(0)).flatten(1)
    if len(motion) >= MIN_AGENTS_PER_COEFFICIENT * motion.shape[1]:
        errors = errors - motion @ (torch.linalg.pinv(motion.T @ motion) @ (motion.T @ errors))
    parts = errors.view_as(targets).split([len(values) for values in features])
    return torch.stack([part.square().mean((0, 1)) for part in parts])


@dataclass(frozen=True)
class _Estimates:
    """One number for each domain, with its variance."""

    values: Tensor
    variances: Tensor

    def differ(self, gap: Tensor | float, errors: float = STANDARD_ERRORS) -> bool:
        margin = errors * (self.variances + self.variances[:, None]).sqrt()
        return bool((self.values - self.values[:, None] - margin).max() > gap)


def _link_varies(tracks: list[Tensor], features: list[Tensor]) -> list[bool]:
    """Flag each channel, given each domain's tracks [A, O + T, 2] and channels [A, O, C]."""
    large = [index for index, values in enumerate(features) if len(values) >= MIN_AGENTS]
    if len(large) < 2:
        return [False] * features[0].shape[2]
    sizes, channels = [len(features[i]) for i in large], torch.cat([features[i] for i in large])
    past, future = _motion_features(torch.cat([tracks[i] for i in large]), channels.shape[1])
    compressed = (4 * future / future.abs().mean(0).clamp(min=1e-30)).asinh()
    motion = [_whitened(torch.cat([past, future, compressed][:n], dim=1)) for n in (1, 2, 3)]
    return [_varies(_whitened(_subsample(each)), motion, sizes) for each in channels.unbind(2)]


def _motion_features(tracks: Tensor, observe: int) -> tuple[Tensor, Tensor]:
    """Return columns on the past and on the future: in map axes, heading axes and as lengths."""
    moves = torch.view_as_complex(tracks.contiguous()).diff(dim=1)
    observed, last = moves[:, : observe - 1], moves[:, observe - 2 : observe - 1]
    changes = moves[:, observe - 1 :] - last

    def forms(vectors: Tensor) -> Tensor:
        vectors = _subsample(vectors)
        rotated = vectors * torch.where(last == 0, 1, last.sgn().conj())
        return torch.cat([vectors.real, vectors.imag, rotated.real, rotated.imag, vectors.abs()], 1)

    accelerations = observed.diff(dim=1, prepend=observed[:, :1]).abs()
    past = torch.cat([forms(observed), _subsample(accelerations)], dim=1)
    return past, torch.cat([forms(changes), forms(changes.cumsum(1))], dim=1)


def _varies(channel: Tensor, motion: list[Tensor], sizes: list[int]) -> bool:
    """`motion` has three sets of columns: the past, plus the future, plus its compressed copy."""
    pairs = zip(motion[-1].split(sizes), channel.split(sizes), strict=True)
    links = torch.stack([m.T @ (c - c.mean(0)) / len(c) ** 0.5 for m, c in pairs])
    direction = torch.linalg.svd(links.flatten(0, 1), full_matrices=False).Vh[0]
    signs = torch.linalg.svd(links @ direction, full_matrices=False).U[:, 0].sign()
    c = channel @ direction
    # Links of opposite signs would cancel in a fit to all domains.
    aligned = torch.cat([part * sign for part, sign in zip(c.split(sizes), signs, strict=True)])
    known, effect, u = (_fitted(columns, aligned, sizes) for columns in motion)
    if (aligned - known).var() - (aligned - u).var() < MIN_GAIN:
        return False

    ranked, _ = _regress(_ranks(u, sizes), _ranks(c, sizes), sizes)
    r = ranked.values.clamp(-0.95, 0.95)  # closer links differ only in how well u was fitted
    if not _Estimates(r.atanh(), ranked.variances / (1 - r * r) ** 2).differ(RANK_GAP):
        return False

    bins = u.argsort().argsort() * BINS // len(u)
    curve = c.new_zeros(BINS).index_add(0, bins, aligned) / bins.bincount(minlength=BINS).clamp(1)
    slope, residual = _regress(curve[bins], c, sizes)
    same_slope = not slope.differ(SLOPE_GAP * slope.values.abs().max())
    is_measurement = same_slope and not residual.differ(SPREAD_GAP)

    slope, residual = _regress(c, effect, sizes)
    _, spread = _regress(0 * c, c, sizes)
    same_slope = not slope.differ(SLOPE_GAP * slope.values.abs().max(), errors=1)
    is_cause = same_slope and not (residual.differ(SPREAD_GAP) and spread.differ(SPREAD_GAP))
    return not (is_measurement or is_cause)


def _regress(xs: Tensor, ys: Tensor, sizes: list[int]) -> tuple[_Estimates, _Estimates]:
    """Regress y on x in each domain. Return the slopes, and the residuals' log variances."""

    def variance(terms: Tensor) -> Tensor:
        return torch.stack([block.sum() for block in terms.tensor_split(BLOCKS)]).square().sum()

    found = []
    for x, y in zip(xs.split(sizes), ys.split(sizes), strict=True):
        x, y = x - x.mean(), y - y.mean()
        weights = x / (x @ x).clamp(min=1e-30)
        residual = y - (slope := weights @ y) * x
        squares = residual.square() + RIDGE
        spread = squares.mean().log(), variance(squares / squares.sum() - 1 / len(x))
        found.append(torch.stack([slope, variance(weights * residual), *spread]))
    columns = torch.stack(found, dim=1)
    return _Estimates(*columns[:2]), _Estimates(*columns[2:])


def _fitted(x: Tensor, values: Tensor, sizes: list[int]) -> Tensor:
    """Regress values on whitened columns x. Each block is predicted from the others."""
    block = torch.cat([torch.arange(n, device=x.device) * BLOCKS // n for n in sizes])
    sums = x.new_zeros(BLOCKS, x.shape[1]).index_add(0, block, x * values[:, None])
    return (x @ (sums.sum(0) - sums).T).gather(1, block[:, None])[:, 0] / len(values)


def _ranks(values: Tensor, sizes: list[int]) -> Tensor:
    """Return standardised ranks within each domain. Ties share theirs."""
    ranks = []
    for part in values.split(sizes):
        order = part.sort().values
        below, up_to = (torch.searchsorted(order, part, right=right) for right in (False, True))
        centred = (below + up_to - len(part)).to(values.dtype)
        ranks.append(centred / centred.std().clamp(min=1))
    return torch.cat(ranks)


def _subsample(steps: Tensor) -> Tensor:
    """Keep at most `MAX_STEPS` evenly spaced columns, the last among them."""
    every = -(-steps.shape[1] // MAX_STEPS)
    return steps[:, (steps.shape[1] - 1) % every :: every]


def _whitened(columns: Tensor) -> Tensor:
    """Centre and decorrelate columns. Directions with next to no variance stay small."""
    spread = columns.std(0)
    columns = (columns - columns.mean(0)) / torch.where(spread > 0, spread, 1)
    variances, axes = torch.linalg.eigh(columns.T @ columns / len(columns))
    return torch.matmul(columns, axes / (variances.clamp(min=0) + RIDGE).sqrt())
