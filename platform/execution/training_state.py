"""A training at one of its checks, as the bytes of a safetensors file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from shiftlab.core.checksums import BLANK, with_checksum
from shiftlab.execution.jobs import Validation


@dataclass
class Checkpoint:
    checks: list[Validation] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    """The weights at the best check."""
    trainers: list[dict[str, Any]] = field(default_factory=list)
    """See `Trainer.state`. A trial that leaves out each domain in turn has several."""

    def dump(self) -> bytes:
        rows = [[check.share, check.loss, check.score, check.seconds] for check in self.checks]
        checks = torch.tensor(rows, dtype=torch.float64)
        loops = {"loop": self.trainers[0], "others": dict(enumerate(self.trainers[1:]))}
        tensors = _flat({"checks": checks, "best": self.best, **loops})
        return with_checksum(save(tensors, {"checksum": BLANK}))

    @classmethod
    def load(cls, content: bytes) -> Checkpoint:
        tree: dict[str, Any] = {}
        for name, tensor in load(content).items():
            *parents, last = json.loads(name)
            branch = tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[last] = tensor
        others = tree.get("others", {})
        loops = [tree["loop"], *(others[index] for index in range(len(others)))]
        return cls([Validation(*row) for row in tree["checks"].tolist()], tree["best"], loops)


def _flat(tree: dict[Any, Any], *path: str) -> dict[str, Tensor]:
    flat: dict[str, Tensor] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flat(value, *path, key)
        else:
            flat[json.dumps([*path, key])] = value.cpu().contiguous()
    return flat
