"""The probability of each of K forecasts, and how far from it the truth may lie."""

import math

import torch
from torch import Tensor, nn

from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Shape
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.losses import distance, student_t_nll

DEGREES_OF_FREEDOM = 4
LOSS_WEIGHT = 0.1
"""Small, so that its gradient does not cause the others' to be clipped."""


class MixtureHead(nn.Module):
    """Makes an agent's K forecasts the centres of a mixture of Student's t densities.

    A log scale is quadratic in the log of the step. No gradient flows to the forecasts or to the
    code, so they are trained as they would be without this head.
    """

    WIDTH = 64
    basis: Tensor
    """[3, T]"""

    def __init__(self, shape: Shape, inputs: int, k: int) -> None:
        super().__init__()
        self.k, self.net = k, mlp(inputs, self.WIDTH, 4 * k)
        self.net.get_parameter("2.weight").data.mul_(0.1)
        time = (torch.arange(1, shape.predict + 1) / shape.predict).log()
        self.register_buffer("basis", torch.stack([time**0, time, time**2 / 2]), persistent=False)

    def forward(self, code: Tensor) -> tuple[Tensor, Tensor]:
        """Map codes [A, D] to log probabilities [A, K] and log scales [A, K, T]."""
        outputs = self.net(code.detach()).view(len(code), self.k, -1)
        growing = self.basis[1] + math.log(self.basis.shape[1] / 16)
        return outputs[..., 0].log_softmax(1), (outputs[..., 1:] @ self.basis + growing).clamp(
            -7, 5
        )

    def loss(self, code: Tensor, distances: Tensor, mask: Tensor) -> Tensor:
        """Return a loss [A], given the forecasts' errors [A, K, T] at the steps of a mask [A, T].

        It adds the NLL of each step, the later ones weighted more, and that of the nearest end.
        """
        log_weights, log_scales = self(code)
        nll = student_t_nll(distances.square(), log_scales, DEGREES_OF_FREEDOM)
        steps = (log_weights[..., None] - nll).logsumexp(1) * mask * self.basis[1].exp()
        nearest = log_weights.gather(1, distances[..., -1:].argmin(1))[:, 0] * mask[:, -1]
        loss: Tensor = -LOSS_WEIGHT * (steps.sum(1) + 2 * nearest)
        return loss

    def forecast(self, code: Tensor, unit: Tensor, centres: Tensor, paths: Tensor) -> Forecast:
        """Give probabilities and scales to paths [k, A, T, 2].

        The mixture's `centres` [K, A, T, 2] may be these paths. Otherwise each centre hands its
        probability and scale to the paths that end near it. `unit` [A] is that of the scales.
        """
        log_weights, log_scales = self(code)
        weights, scales = log_weights.exp().T, log_scales.exp().transpose(0, 1) * unit[:, None]
        if paths is not centres:
            gaps = distance(paths[:, None, :, -1], centres[..., -1, :]) / scales[..., -1]
            nll = student_t_nll(gaps.square(), gaps.new_zeros(()), DEGREES_OF_FREEDOM)
            shares = (log_weights.T + (-nll).log_softmax(0)).permute(2, 0, 1).contiguous()
            weights = shares.exp().sum(2).T
            scales = (shares.softmax(2) @ scales.transpose(0, 1)).transpose(0, 1)
        deviations = scales * math.sqrt(DEGREES_OF_FREEDOM / (DEGREES_OF_FREEDOM - 2))
        return Forecast(paths, weights, deviations[..., None].expand_as(paths))
