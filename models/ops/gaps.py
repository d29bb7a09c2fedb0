"""Filling the steps of a history at which an agent was not seen."""

import torch
from torch import Tensor


def fill_gaps(track: Tensor, mask: Tensor) -> Tensor:
    """Replace the points of complex tracks [A, O] that the mask lacks. It must have the last.

    Gaps are interpolated. Before its first point, a track continues at its mean velocity.
    """
    steps = torch.arange(last := track.shape[1] - 1, -1, -1, device=track.device)
    after = torch.where(mask.flip(1), steps, last).cummin(1).values.flip(1)
    before = torch.where(mask, steps := steps.flip(0), -1).cummax(1).values
    before = torch.where(before < 0, last, before)
    start, end = track.gather(1, after), track.gather(1, before)
    share = (steps - after) / torch.where(before == after, 1, before - after)
    return start + share * (end - start)
