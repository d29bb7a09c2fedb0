"""Each agent's nearest neighbours within its scene."""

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
    """Search one k-d tree, in which a third coordinate keeps the scenes far apart."""
    from scipy.spatial import KDTree

    flat = points.double().nan_to_num(0, 0, 0).numpy()
    radius = 4 * np.abs(flat).max() + 1
    layered = np.column_stack([flat, np.repeat(np.arange(len(sizes)), sizes) * 2 * radius])
    _, found = KDTree(layered).query(layered, count + 1, distance_upper_bound=radius)
    offsets = np.where(found < len(flat), found - np.arange(len(flat))[:, None], 0)
    others_first = np.argsort(offsets == 0, axis=1, kind="stable")[:, :count]
    return torch.from_numpy(np.take_along_axis(offsets, others_first, axis=1))


def by_blocks(points: Tensor, sizes: Ints, count: int) -> Tensor:
    """Compare all pairs. On a GPU, that is faster than waiting for a tree on the host."""
    blocks, found = Blocks(sizes, points.device), []
    for block, mask in zip(blocks.pad(points), blocks.masks, strict=True):
        slots = torch.arange(block.shape[1], device=points.device)
        squares = (block[:, :, None] - block[:, None]).square().sum(-1)
        squares = squares.masked_fill(~mask[:, None] | (slots[:, None] == slots), torch.inf)
        closest = squares.topk(min(count, len(slots)), largest=False)
        offsets = (closest.indices - slots[:, None]) * closest.values.isfinite()
        found.append(torch.nn.functional.pad(offsets, (0, count - offsets.shape[2])))
    return blocks.unpad(found)
