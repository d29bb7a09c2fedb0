"""Constant-velocity extrapolation."""

import torch
from torch import Tensor


def extrapolate(positions: Tensor, steps: int) -> Tensor:
    """Continue tracks [A, O, 2] in a straight line, to [A, steps, 2]."""
    ahead = torch.arange(1, steps + 1, device=positions.device)[:, None]
    return positions[:, -1:] + ahead * (positions[:, -1:] - positions[:, -2:-1])
