"""Training objectives, which reduce the losses of a batch's scenes to one number.

Means weight each scene by its size to the power `size_weight`.
With R_e the mean loss of training domain e, over E domains:

    erm       the mean over all scenes
    irm       mean_e R_e + 64 λ mean_e g_e²       IRMv1 (Arjovsky et al., 2019)
    vrex      mean_e R_e + 64 λ var_e R_e / E     V-REx (Krueger et al., 2021)
    groupdro  Σ_e q_e R_e, with q_e ∝ q_e exp(λ R_e) after each step (Sagawa et al., 2020)

g_e is d/dw, at w = 1, of the mean squared error of each scene's best forecast scaled by w.
Liu et al. (CVPR 2022) sum each risk over 64 scenes, and that factor gives λ their scale.
As with them, g_e² includes the variance that a mean over 64 scenes has.

The penalties are ramped up. At full weight from the start, IRM's would keep a model at forecasting
no motion, where g is zero too.
"""

import math

import torch
from torch import Tensor

from shiftlab.core.distributed import DistributedContext
from shiftlab.envs.scenes import offsets_of
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Loss
from shiftlab.models.losses import mean_square, winners
from shiftlab.models.settings import Training

PAPER_BATCH_SIZE = 64
RAMP_START, RAMP_END = 0.15, 0.35
"""Fractions of the training."""
EMA_DECAY = 0.99
"""For the running mean of g. The noise of a single batch's g would exceed the risk's gradient."""
DEFAULT_PENALTY = {"irm": 1.0, "vrex": 1.0, "groupdro": 0.01}


class Objective:
    def __init__(
        self, settings: Training, domains: int, scenes: Batch, distributed: DistributedContext
    ) -> None:
        self.risk, self._distributed = settings.risk, distributed
        default = DEFAULT_PENALTY.get(self.risk, 0.0)
        self._penalty = default if settings.penalty is None else settings.penalty
        self._power = settings.size_weight
        self._mean_weight = float((scenes.past.sizes**self._power).mean())
        self.state = scenes.future.new_zeros(domains)
        """For each domain, GroupDRO's log q, or IRM's running mean of g."""

    def __call__(
        self, loss: Loss, part: Batch, share: float, progress: float
    ) -> tuple[Tensor, Tensor]:
        """Return this rank's loss to backpropagate, and its part of the loss that is reported."""
        weights = part.past.counts[:, 0].to(loss.per_scene.dtype) ** self._power / self._mean_weight
        if self.risk == "erm":
            value = (loss.per_scene * weights).mean() * share
            return value, value.detach()
        g = _irm_g(loss, part) if self.risk == "irm" else torch.zeros_like(loss.per_scene)
        terms = torch.stack([torch.ones_like(g), loss.per_scene, g, g * g], 1) * weights[:, None]
        domain = part.past.scene_mean(part.domain.float()).round().long()
        sums = terms.new_zeros(len(self.state), 4).index_add(0, domain, terms * (share > 0))
        # The values are summed over all ranks, but gradients flow only to this rank's scenes.
        sums = sums + (self._distributed.all_reduce(sums.detach().clone()) - sums.detach())
        value = self._value(progress, *sums.unbind(1))
        return value, value.detach() / self._distributed.world_size

    def has_full_penalty(self, progress: float) -> bool:
        """Tell whether the ramp has ended. Earlier weights must not be validated and kept."""
        return self.risk not in ("irm", "vrex") or progress >= RAMP_END

    def epoch_order(self, scenes: Batch, size: int) -> Tensor:
        """Order the scenes for batches of this size. Only `erm` may end with a shorter one.

        IRM's penalty is per domain, so each batch has one domain. V-REx and GroupDRO compare
        domains, so their batches interleave them.
        """
        if self.risk == "erm":
            return torch.randperm(len(scenes))
        domain = scenes.domain.cpu()[offsets_of(scenes.past.sizes)[:-1]]
        groups = [(domain == index).nonzero()[:, 0] for index in domain.unique()]

        def shuffled(indices: Tensor, at_least: float) -> Tensor:
            count = math.ceil(at_least / size) * size
            return indices[torch.randperm(len(indices))][torch.arange(count) % len(indices)]

        if self.risk == "irm":
            batches = torch.cat([shuffled(each, len(each)) for each in groups]).view(-1, size)
            return batches[torch.randperm(len(batches))].flatten()
        per_domain = len(domain) / len(groups)
        return torch.stack([shuffled(each, per_domain) for each in groups], 1).flatten()

    def _value(
        self, progress: float, count: Tensor, losses: Tensor, g_sum: Tensor, g2_sum: Tensor
    ) -> Tensor:
        """Compute the objective from sums by domain, ignoring domains absent from the batch."""
        present, count = count > 0, count.where(count > 0, 1)
        risks, domains = losses / count, present.sum()
        if self.risk == "groupdro":
            self.state = (self.state + self._penalty * risks.detach()).log_softmax(0)
            return (self.state.masked_fill(~present, -torch.inf).softmax(0) * risks).sum()
        mean = risks.sum() / domains
        if self.risk == "irm":
            g = g_sum / count
            self.state = torch.where(present, g.detach().lerp(self.state, EMA_DECAY), self.state)
            # This has the gradient of g², with the running mean in place of one noisy factor.
            square = (2 * g - self.state) * self.state
            penalty = ((square + g2_sum / count / PAPER_BATCH_SIZE) * present).sum()
        else:
            penalty = ((risks - mean).square() * present).sum() / (domains - 1).clamp(min=1)
        ramp = min(max((progress - RAMP_START) / (RAMP_END - RAMP_START), 0), 1)
        return mean + ramp**3 * PAPER_BATCH_SIZE * self._penalty * penalty / domains


def _irm_g(loss: Loss, batch: Batch) -> Tensor:
    """Return g for each scene."""
    if loss.forecasts is None or loss.target is None:
        raise ValueError("risk: irm needs the model's Loss to hold its forecasts and their target")
    past, seen = batch.past, batch.mask[:, None, :, None]
    with torch.no_grad():
        best, _ = winners(mean_square(loss.forecasts * seen, loss.target[:, None] * seen), past)
    forecast = (loss.forecasts.take_along_dim(best[..., None, None], dim=1) * seen)[:, 0]
    return past.scene_mean((2 * (forecast - loss.target) * forecast).sum(-1).mean(-1))
