"""The content of a checkpoint: all that is needed to resume a training."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from safetensors.torch import load, save
from torch import Tensor

from shiftlab.core.files import BLANK_CHECKSUM, with_checksum
from shiftlab.execution.jobs import Validation
from shiftlab.storage.migrations import state_for
from shiftlab.training.trainer import Trainer


@dataclass
class TrainingState:
    """A training's state at a validation. It is stored as a safetensors file."""

    validations: list[Validation] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    """The weights at the best validation."""

    def dump(self, trainers: list[Trainer]) -> bytes:
        """Add the trainers' states. A leave-one-domain-out trial has one for each domain."""
        first, *others = (trainer.state() for trainer in trainers)
        rows = [[v.share, v.loss, v.score, v.seconds, *v.blocks] for v in self.validations]
        # Validations from before 0.10.0 have no blocks.
        checks = torch.tensor(list(zip(*rows, strict=False)), dtype=torch.float64).T
        tree = {"checks": checks, "best": self.best}
        tree |= {"loop": first, "others": dict(enumerate(others))}
        return with_checksum(save(dict(_flatten(tree)), {"checksum": BLANK_CHECKSUM}))

    @classmethod
    def load(cls, content: bytes, trainers: list[Trainer]) -> Self:
        """Read a checkpoint, and restore the trainers from it."""
        tree: dict[str, Any] = {"others": {}}
        for name, tensor in load(content).items():
            *parents, last = json.loads(name)
            branch = tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[last] = tensor
        keys = trainers[0].model.state_dict()
        states = [tree["loop"], *(state for _, state in sorted(tree["others"].items()))]
        for trainer, state in zip(trainers, states, strict=True):
            trainer.restore(state | {"model": state_for(keys, state["model"])})
        validations = [
            Validation(share, loss, score, seconds, tuple(blocks))
            for share, loss, score, seconds, *blocks in tree["checks"].tolist()
        ]
        return cls(validations, state_for(keys, tree["best"]))


def _flatten(tree: dict[Any, Any], *path: str) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor of nested dictionaries, named by the JSON list of its keys."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, *path, key)
        else:
            yield json.dumps([*path, key]), value.cpu().contiguous()
