"""The priors of GCRL: Gaussians or mixtures of them, behind a normalising flow."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from shiftlab.models.backbone import mlp


def log_normal(noise: Tensor, log_std: Tensor) -> Tensor:
    """Return the log density of a diagonal Gaussian at `noise` [..., D] deviations off its mean."""
    return -(0.5 * noise.square() + log_std + 0.5 * math.log(2 * math.pi)).sum(-1)


class Coupling(nn.Module):
    """An affine coupling layer: one half of a vector sets a shift and a scale for the other."""

    def __init__(self, kept: int, changed: int) -> None:
        super().__init__()
        self.net = mlp(kept, 32, 2 * changed, activation=nn.LeakyReLU)
        self.limit = nn.Parameter(torch.ones(changed))

    def forward(self, kept: Tensor, changed: Tensor) -> tuple[Tensor, Tensor]:
        """Return the changed half, and the log determinant of the map."""
        raw, shift = self.net(kept).chunk(2, dim=-1)
        log_scale = self.limit * raw.tanh()
        return (changed + shift) * log_scale.exp(), log_scale.sum(-1)


class FlowPrior(nn.Module):
    """Three coupling layers in front of a Gaussian mixture with learned weights.

    Component i is fixed at N(i · 1, (i + 1) I), as published, unless `learn_components` is set.
    With one fixed component, the base is the standard Gaussian.
    """

    means: Tensor
    log_stds: Tensor

    def __init__(self, dim: int, components: int = 1, learn_components: bool = False) -> None:
        super().__init__()
        self.halves = first, second = dim // 2, dim - dim // 2
        self.flow = nn.ModuleList(
            [Coupling(second, first), Coupling(first, second), Coupling(second, first)]
        )
        self.logits = nn.Parameter(torch.zeros(components))
        if learn_components:
            self.means = nn.Parameter(0.5 * torch.randn(components, dim))
            self.log_stds = nn.Parameter(torch.zeros(components, dim))
        else:
            index = torch.arange(float(components))[:, None].repeat(1, dim)
            self.register_buffer("means", index)
            self.register_buffer("log_stds", 0.5 * index.log1p())

    def forward(self, latent: Tensor) -> Tensor:
        """Return the log density of points [..., D]."""
        changed, kept = latent.split(self.halves, dim=-1)
        log_det = latent.new_zeros(())
        for layer in self.flow:
            changed, step = layer(kept, changed)
            changed, kept, log_det = kept, changed, log_det + step
        base = torch.cat([kept, changed], dim=-1)[..., None, :]
        components = log_normal((base - self.means) * (-self.log_stds).exp(), self.log_stds)
        return (components + self.logits.log_softmax(0)).logsumexp(-1) + log_det
