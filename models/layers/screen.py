"""Which feature channels vary with the domain, in their values or in their link to the future?

The screen knows no channel by name or form. It only compares the training domains.
"""

from __future__ import annotations

import torch
from torch import Tensor

from shiftlab.models.batch import Batch
from shiftlab.models.layers.links import link_varies

BETWEEN_SHARE = 0.5
"""A channel differs between domains if more of its variance than this lies between them."""
SPREAD_RATIO = 3.0
"""It also does if it spreads this many times as wide in one domain as in another."""
EXPLAINED_SHARE = 0.5
"""Yet it is stable if one linear map of the motion explains this much of it in every domain."""
AGENTS_PER_DOMAIN = 20_000
AGENTS_PER_COEFFICIENT = 10
"""With fewer, a linear map could explain anything."""


def varies_with_domain(train: Batch, domains: int) -> Tensor:
    """Return a flag [C] for each channel."""
    members = [(train.domain == index).nonzero()[:, 0] for index in range(domains)]
    members = [rows[:: 1 + len(rows) // AGENTS_PER_DOMAIN] for rows in members]
    features = [train.past.features[rows].double() for rows in members]
    within = torch.stack([values.var(0, correction=0).mean(0) for values in features])
    between = torch.stack([values.mean(0) for values in features]).var(0, correction=0).mean(0)
    moved = between > BETWEEN_SHARE * (between + within.mean(0))
    stretched = within.amax(0) > SPREAD_RATIO**2 * within.amin(0)

    # A velocity or a goal differs between places only because the motion does.
    tracks = [torch.cat([train.past.positions[rows], train.future[rows]], 1) for rows in members]
    tracks = [each.double() for each in tracks]
    explained = (_unexplained(tracks, features) < (1 - EXPLAINED_SHARE) * within).all(0)
    varies = (moved | stretched) & ~explained
    if (rest := ~varies).any():
        linked = link_varies(tracks, [values[..., rest] for values in features])
        varies[rest] = varies.new_tensor(linked)
    return varies


def _unexplained(tracks: list[Tensor], features: list[Tensor]) -> Tensor:
    """Regress features on moves and speeds in all domains at once. Return errors [domains, C]."""
    moves, targets = torch.cat(tracks).diff(dim=1), torch.cat(features)
    motion = torch.cat([moves.flatten(1), moves.norm(dim=-1)], dim=1)
    motion, errors = motion - motion.mean(0), (targets - targets.mean(0)).flatten(1)
    if len(motion) >= AGENTS_PER_COEFFICIENT * motion.shape[1]:
        errors = errors - motion @ (torch.linalg.pinv(motion.T @ motion) @ (motion.T @ errors))
    parts = errors.view_as(targets).split([len(values) for values in features])
    return torch.stack([part.square().mean((0, 1)) for part in parts])
