"""How the losses of a batch's scenes become the one number that a step lowers.

With R_e the mean loss of training domain e, over E domains:

    erm       the mean over all scenes
    irm       mean_e R_e + 64 λ mean_e g_e²       IRMv1 (Arjovsky et al., 2019)
    vrex      mean_e R_e + 64 λ var_e R_e / E     V-REx (Krueger et al., 2021)
    groupdro  Σ_e q_e R_e, with q_e ∝ q_e exp(λ R_e) after each step (Sagawa et al., 2020)

g_e is the slope of the mean squared error of each scene's best forecast, when that is scaled by w,
at w = 1. Liu et al. (CVPR 2022) sum each risk over 64 scenes, and that factor gives λ their scale.
As with them, g_e² includes the variance that a mean over 64 scenes has.

The penalties come in gradually. From the start, IRM's would hold a model at forecasting no motion,
where g is zero too.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from shiftlab.core.distributed import DistributedContext
from shiftlab.envs.scenes import offsets_of
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Loss
from shiftlab.models.losses import mean_square, winners
from shiftlab.models.settings import Training

PUBLISHED_BATCH = 64
PENALTY_FROM, PENALTY_FULL = 0.15, 0.35
"""Shares of the training."""
MEMORY = 0.99
"""Of the running mean of g. A single batch's g is so noisy that it drowns the risk's gradient."""
USUAL_PENALTY = {"irm": 1.0, "vrex": 1.0, "groupdro": 0.01}


class Objective:
    def __init__(
        self, settings: Training, domains: int, scenes: Batch, distributed: DistributedContext
    ) -> None:
        self.risk, self._team = settings.risk, distributed
        usual = USUAL_PENALTY.get(self.risk, 0.0)
        self._penalty = usual if settings.penalty is None else settings.penalty
        self.state = scenes.future.new_zeros(domains)
        """For each domain, GroupDRO's log q, or IRM's running mean of g."""

    def __call__(
        self, loss: Loss, part: Batch, share: float, progress: float
    ) -> tuple[Tensor, Tensor]:
        """Return what this member derives, and its part of the value. Both add up over a distributed."""
        if self.risk == "erm":
            own = loss.per_scene.mean() * share
            return own, own.detach()
        slopes = (
            _slopes(loss, part.past) if self.risk == "irm" else torch.zeros_like(loss.per_scene)
        )
        terms = torch.stack([torch.ones_like(slopes), loss.per_scene, slopes, slopes * slopes], 1)
        domain = part.past.scene_mean(part.domain.float()).round().long()
        sums = terms.new_zeros(len(self.state), 4).index_add(0, domain, terms * (share > 0))
        # The distributed's sums, through which gradients reach this member's scenes alone.
        sums = sums + (self._team.sum(sums.detach().clone()) - sums.detach())
        value = self._value(progress, *sums.unbind(1))
        return value, value.detach() / self._team.size

    def is_settled(self, progress: float) -> bool:
        """Tell whether the penalty is whole. Weights from before must not be validated and kept."""
        return self.risk not in ("irm", "vrex") or progress >= PENALTY_FULL

    def epoch(self, scenes: Batch, size: int) -> Tensor:
        """Order the scenes for batches of this size. Only `erm` may end with a shorter one.

        IRM's penalty is each domain's own, so a batch is of one domain. The others compare domains,
        and take a scene of each in turn.
        """
        if self.risk == "erm":
            return torch.randperm(len(scenes))
        domain = scenes.domain.cpu()[offsets_of(scenes.past.sizes)[:-1]]
        members = [(domain == index).nonzero()[:, 0] for index in domain.unique()]

        def drawn(own: Tensor, least: float) -> Tensor:
            count = math.ceil(least / size) * size
            return own[torch.randperm(len(own))][torch.arange(count) % len(own)]

        if self.risk == "irm":
            batches = torch.cat([drawn(own, len(own)) for own in members]).view(-1, size)
            return batches[torch.randperm(len(batches))].flatten()
        return torch.stack([drawn(own, len(domain) / len(members)) for own in members], 1).flatten()

    def _value(
        self, progress: float, count: Tensor, losses: Tensor, slopes: Tensor, squares: Tensor
    ) -> Tensor:
        """Take sums for each domain. One without a scene in the batch counts for nothing."""
        present, count = count > 0, count.clamp(min=1)
        risks, domains = losses / count, present.sum()
        if self.risk == "groupdro":
            self.state = (self.state + self._penalty * risks.detach()).log_softmax(0)
            return (self.state.masked_fill(~present, -torch.inf).softmax(0) * risks).sum()
        mean = risks.sum() / domains
        if self.risk == "irm":
            slope = slopes / count
            self.state = torch.where(present, slope.detach().lerp(self.state, MEMORY), self.state)
            # This has the gradient of g², with the running mean in place of one noisy factor.
            square = (2 * slope - self.state) * self.state
            spread = ((square + squares / count / PUBLISHED_BATCH) * present).sum()
        else:
            spread = ((risks - mean).square() * present).sum() / (domains - 1).clamp(min=1)
        ramp = min(max((progress - PENALTY_FROM) / (PENALTY_FULL - PENALTY_FROM), 0), 1)
        return mean + ramp**3 * PUBLISHED_BATCH * self._penalty * spread / domains


def _slopes(loss: Loss, past: Past) -> Tensor:
    if loss.forecasts is None or loss.target is None:
        raise ValueError("risk: irm needs the model's Loss to hold its forecasts and their target")
    with torch.no_grad():
        best, _ = winners(mean_square(loss.forecasts, loss.target[:, None]), past)
    forecast = loss.forecasts.take_along_dim(best[..., None, None], dim=1)[:, 0]
    return past.scene_mean((2 * (forecast - loss.target) * forecast).sum(-1).mean(-1))
