"""Multi-layer perceptrons."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from shiftlab.models.ops.fused import fused_linear


def mlp(*widths: int, activation: type[nn.Module] = nn.SiLU) -> nn.Sequential:
    """Return linear layers of these widths with an activation between them."""
    layers = [part for pair in pairwise(widths) for part in (activation(), nn.Linear(*pair))]
    return nn.Sequential(*layers[1:])


class ReluMlp(nn.ModuleList):
    """Linear layers of these widths over the last axis, each with a ReLU after it."""

    def __init__(self, *widths: int) -> None:
        super().__init__(nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        for linear in self.children():
            assert isinstance(linear, nn.Linear)
            rows = fused_linear(rows, linear.weight, linear.bias, relu=True)
        return rows.view(*inputs.shape[:-1], rows.shape[1])


def linear_on_columns(linear: nn.Linear, inputs: Tensor) -> Tensor:
    """Apply a linear layer to inputs [I, N] whose features come first."""
    return torch.addmm(linear.bias[:, None], linear.weight, inputs)
