"""Each agent's nearest neighbours within its scene."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from shiftlab.envs.scenes import Ints
from shiftlab.models.ops.blocks import Blocks
from shiftlab.models.ops.fused import installed


def nearest(points: Tensor, sizes: Ints, count: int) -> Tensor:
    """Return how many rows away the nearest others of points [A, 2] are, [A, count]; 0 for none."""
    tree = points.is_cpu and installed("scipy")
    return by_tree(points, sizes, count) if tree else by_blocks(points, sizes, count)


def by_tree(points: Tensor, sizes: Ints, count: int) -> Tensor:
    """One tree finds them all, in which scenes are layers far apart."""
    from scipy.spatial import KDTree

    flat = points.double().nan_to_num(0, 0, 0).numpy()
    reach = 4 * np.abs(flat).max() + 1
    layered = np.column_stack([flat, np.repeat(np.arange(len(sizes)), sizes) * 2 * reach])
    _, found = KDTree(layered).query(layered, count + 1, distance_upper_bound=reach)
    away = np.where(found < len(flat), found - np.arange(len(flat))[:, None], 0)
    others_first = np.argsort(away == 0, axis=1, kind="stable")[:, :count]
    return torch.from_numpy(np.take_along_axis(away, others_first, axis=1))


def by_blocks(points: Tensor, sizes: Ints, count: int) -> Tensor:
    """Compare all pairs. An accelerator does that sooner than it could wait for the host's tree."""
    blocks, found = Blocks(sizes, points.device), []
    for block, present in zip(blocks.pad(points), blocks.present, strict=True):
        slots = torch.arange(block.shape[1], device=points.device)
        gaps = (block[:, :, None] - block[:, None]).square().sum(-1)
        gaps = gaps.masked_fill(~present[:, None] | (slots[:, None] == slots), torch.inf)
        least = gaps.topk(min(count, len(slots)), largest=False)
        away = (least.indices - slots[:, None]) * least.values.isfinite()
        found.append(torch.nn.functional.pad(away, (0, count - away.shape[2])))
    return blocks.unpad(found)
