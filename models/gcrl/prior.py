"""The priors of GCRL: Gaussians or mixtures of them, behind a normalising flow."""

import math

import torch
from torch import Tensor, nn

from shiftlab.models.batch import NEW_DOMAIN
from shiftlab.models.layers.mlp import linear_on_columns


def log_normal(noise: Tensor, log_std: Tensor, dim: int = -1) -> Tensor:
    """Return the log density of a diagonal Gaussian at `noise` deviations from its mean."""
    return -0.5 * (noise * noise).sum(dim) - (log_std + 0.5 * math.log(math.tau)).sum(dim)


class Coupling(nn.Module):
    """An affine coupling layer: one half of a vector sets a shift and a scale for the other."""

    def __init__(self, kept: int, changed: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(kept, 32), nn.Linear(32, 2 * changed)
        self.max_log_scale = nn.Parameter(torch.ones(changed, 1))

    def forward(self, kept: Tensor, changed: Tensor) -> tuple[Tensor, Tensor]:
        """Map halves [D / 2, N] to the changed half, and the log determinant [N] of the map."""
        hidden = nn.functional.leaky_relu_(linear_on_columns(self.hidden, kept))
        raw, shift = linear_on_columns(self.out, hidden).chunk(2)
        log_scale = self.max_log_scale * raw.tanh()
        return (changed + shift) * log_scale.exp(), log_scale.sum(0)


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
        alternating = (second, first), (first, second), (second, first)
        self.flow = nn.ModuleList(Coupling(*halves) for halves in alternating)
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
        # Points are columns in here: with so few dimensions, that is twice as fast on a CPU.
        changed, kept = latent.flatten(0, -2).T.contiguous().split(self.halves)
        log_det = latent.new_zeros(())
        for layer in self.flow:
            changed, step = layer(kept, changed)
            changed, kept, log_det = kept, changed, log_det + step
        base, log_stds = torch.cat([kept, changed]), self.log_stds[..., None]
        components = log_normal((base - self.means[..., None]) * (-log_stds).exp(), log_stds, dim=1)
        mixture = (components + self.logits.log_softmax(0)[:, None]).logsumexp(0)
        return (mixture + log_det).view(latent.shape[:-1])


class DomainCentres(nn.Module):
    """p(s | e): a unit Gaussian for each training domain e, around a learned centre."""

    def __init__(self, domains: int, dim: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(domains, dim) * dim**-0.5)

    def forward(self, s: Tensor, domain: Tensor) -> Tensor:
        """Return log p(s | e) + log p(e | s) for draws [A, M, D], up to a constant, as [A, M].

        The first term clusters each domain, and the second separates them. A new domain gets 0.
        """
        log_density = -(s[:, :, None] - (self.centres - self.centres.mean(0))).square().sum(-1) / 2
        own = log_density.take_along_dim(domain.clamp(min=0)[:, None, None], dim=2)[..., 0]
        return (2 * own - log_density.logsumexp(-1)) * (domain != NEW_DOMAIN)[:, None]
