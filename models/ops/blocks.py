"""Scenes as padded blocks, for matrix products over all pairs of their agents."""

import numpy as np
import torch
from torch import Tensor

from shiftlab.core.devices import to_device
from shiftlab.envs.scenes import Ints, offsets_of


class Blocks:
    """Scenes of similar size as padded blocks [scenes, slots, ...], for dense attention.

    Scenes are grouped by the power of two above their size. So a batch has only a few blocks, and
    small scenes are not padded to the size of the largest.
    """

    def __init__(self, sizes: Ints, device: torch.device) -> None:
        starts = offsets_of(sizes)[:-1]
        group = np.ceil(np.log2(np.maximum(sizes, 4)))
        self.rows: list[Tensor] = []
        self.masks: list[Tensor] = []
        """For each block [scenes, slots]: whether a slot holds an agent."""
        slot_of_agent, slots_so_far = np.empty(sizes.sum(), np.int64), 0
        for members in (group == value for value in np.unique(group)):
            slots = np.arange(sizes[members].max())
            mask = slots < sizes[members, None]
            rows = starts[members, None] + slots * mask
            slot_of_agent[rows[mask]] = slots_so_far + np.flatnonzero(mask)
            slots_so_far += mask.size
            self.rows.append(to_device(rows, device))
            self.masks.append(to_device(mask, device))
        self.slot_of_agent = to_device(slot_of_agent, device)

    def pad(self, values: Tensor) -> list[Tensor]:
        """Spread [A, ...] over the blocks. Empty slots repeat an agent of their scene."""
        flat = gather_rows(values, torch.cat([rows.flatten() for rows in self.rows]))
        parts = flat.split([rows.numel() for rows in self.rows])
        return [part.unflatten(0, rows.shape) for part, rows in zip(parts, self.rows, strict=True)]

    def unpad(self, blocks: list[Tensor]) -> Tensor:
        """Undo `pad`."""
        flat = torch.cat([block.flatten(0, 1) for block in blocks])
        return gather_rows(flat, self.slot_of_agent)


def gather_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Return `values[rows]`. Of torch's ways to do so, this has the fastest backward pass."""
    return torch.nn.functional.embedding(rows, values.flatten(1)).view(-1, *values.shape[1:])
