"""What a network is told of an agent besides its positions: its kind, and when it was seen."""

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Past
from shiftlab.models.forecaster import Shape


def trait_width(shape: Shape) -> int:
    return len(shape.kinds) + bool(shape.kinds) + shape.observe * shape.partial


def traits_of(past: Past, shape: Shape) -> Tensor:
    """Return [A, trait_width], which is zero for an agent of the only kind with a whole history.

    Kinds are centred one-hot codes. So an unknown kind lies midway between all the known ones,
    however frequent they are, and has a flag of its own for what training learns of such agents.
    """
    parts = [past.positions[:, :0, 0]]
    if count := len(shape.kinds):
        columns = torch.arange(count + 1, device=past.kind.device)
        kinds, unknown = (past.kind_among(shape.kinds)[:, None] == columns).split([count, 1], dim=1)
        parts += [kinds * 1.0 - ~unknown / count, unknown]
    if shape.partial:
        missed = ~past.mask[:, :-1]
        parts += [missed, missed.all(1, keepdim=True)]
    return torch.cat(parts, dim=1)


class TraitEmbedding(nn.Module):
    """Maps traits to several vectors. It starts at zero, so a trait that never occurs does nothing.

    Without traits it has no weights, and adds nothing.
    """

    def __init__(self, shape: Shape, *widths: int) -> None:
        super().__init__()
        self.widths, inputs = widths, trait_width(shape)
        self.weight = nn.Parameter(torch.zeros(inputs, sum(widths))) if inputs else None

    def forward(self, traits: Tensor) -> tuple[Tensor, ...] | None:
        return None if self.weight is None else (traits @ self.weight).split(self.widths, dim=1)
