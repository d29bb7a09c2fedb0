"""When the fast CPU kernels apply, and a linear layer that is fused with its activation."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
MIN_ONEDNN_ROWS, MIN_NUMBA_ROWS = 256, 64
"""With fewer rows, setting up a kernel costs more than it saves."""


@cache
def installed(*packages: str) -> bool:
    return all(find_spec(name) for name in packages)


def may_fuse(values: Tensor) -> bool:
    """Tell whether the CPU's fast kernels apply. Turning off oneDNN turns off all of them."""
    return values.is_cpu and values.dtype == torch.float32 and bool(torch.backends.mkldnn.enabled)


def use_numba(rows: Tensor) -> bool:
    """Tell whether to run `kernels` on [N, ...]. Import them only then, as numba loads slowly."""
    return len(rows) >= MIN_NUMBA_ROWS and may_fuse(rows) and installed("scipy", "threadpoolctl")


def fused_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Map [N, I] to [N, O], with a ReLU if asked for.

    On some processors oneDNN is twice as fast as the library behind torch's own linear layer.
    """
    if _ONEDNN and len(inputs) >= MIN_ONEDNN_ROWS and may_fuse(inputs):
        fused: Tensor = _OneDnn.apply(inputs, weight, bias, "relu" if relu else "none")
        return fused
    outputs = nn.functional.linear(inputs, weight, bias)
    return outputs.relu_() if relu else outputs


class _OneDnn(torch.autograd.Function):
    """The operator that `torch.compile` uses for inference, with a backward pass."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, op: str) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, op, [], "")
        ctx.save_for_backward(inputs, weight, outputs if op == "relu" else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (inputs, weight, activated) = gradients, ctx.saved_tensors
        if activated is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, activated, 0)
        to_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return fused_linear(gradient, weight.T.contiguous()), (inputs.T @ gradient).T, to_bias, None
