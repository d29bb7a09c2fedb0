"""AdamW with gradient clipping, through torch's fused update.

The class `torch.optim.AdamW` gives the same weights. But it makes a training step 1.5% slower, and
imports torch's compiler, which costs each process 0.7 s and 75 MB.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

MAX_GRAD_NORM = 5.0
MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimizer:
    """Applies weight decay only to matrices, and skips parameters that have no gradient."""

    def __init__(self, parameters: Sequence[nn.Parameter], weight_decay: float) -> None:
        self.parameters = sorted(parameters, key=lambda parameter: parameter.dim() <= 1)
        self._weight_decay = weight_decay
        self.state = {
            index: {"step": parameter.new_zeros((), dtype=torch.float32)}
            | {name: torch.zeros_like(parameter) for name in MOMENTS}
            for index, parameter in enumerate(self.parameters)
        }

    def restore(self, state: Mapping[int, Mapping[str, Tensor]]) -> None:
        for index, stored in state.items():
            for name, values in stored.items():
                self.state[int(index)][name].copy_(values)

    @torch.no_grad()
    def step(self, lr: float) -> None:
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRAD_NORM, foreach=True)
        for decays in (True, False):
            rows = [
                (p, p.grad, *(self.state[index][name] for name in (*MOMENTS, "step")))
                for index, p in enumerate(self.parameters)
                if p.grad is not None and (p.dim() > 1) == decays
            ]
            if rows:
                weights, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
                adamw(
                    *(weights, gradients, means, squares, [], steps),
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.99,
                    lr=lr,
                    weight_decay=self._weight_decay * decays,
                    eps=1e-8,
                    maximize=False,
                )
