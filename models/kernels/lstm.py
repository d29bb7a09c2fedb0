"""An LSTM over many short sequences. Torch's own is built for wide layers."""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.polynomial import Polynomial
from torch import Tensor

from shiftlab.models.kernels import Singles, run

LANES = 64
"""Sequences that advance together, as the innermost axis, so that the processor vectorises them."""
ONE, HALF, SATURATED = np.float32(1), np.float32(0.5), np.float32(7.5)
compiled = njit(cache=True, error_model="numpy", fastmath={"contract"})


def _lambert() -> tuple[tuple[np.float32, ...], ...]:
    """Truncate tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + ...))) to two polynomials in x²."""
    top, bottom = Polynomial([0]), Polynomial([1])
    for odd in range(21, 0, -2):
        top, bottom = bottom, odd * bottom + Polynomial([0, 1]) * top
    return tuple(tuple(np.float32(each.coef[::-1] / bottom.coef[0])) for each in (top, bottom))  # type: ignore[arg-type]


NUMERATOR, DENOMINATOR = _lambert()


@compiled
def _tanh(x: np.float32) -> np.float32:
    """Approximate tanh to within 1e-6. Unlike `math.tanh`, this can be vectorised."""
    x = SATURATED if x > SATURATED else -SATURATED if x < -SATURATED else x
    top, bottom = NUMERATOR[0], DENOMINATOR[0]
    for index in range(1, len(NUMERATOR)):
        top = top * (x * x) + NUMERATOR[index]
    for index in range(1, len(DENOMINATOR)):
        bottom = bottom * (x * x) + DENOMINATOR[index]
    return x * top / bottom


class Lstm(torch.autograd.Function):
    """Maps inputs [T, I, N] and a start [H, N] to `readout` [O, H] times each state, [T, O, N].

    `weight` is [4H, H + I + 1]: on the state, on the input, and the bias.
    """

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        """Take inputs, start, weight and readout."""
        ctx.save_for_backward(*(tensors := tuple(each.contiguous() for each in tensors)))
        (steps, _, count), readout = tensors[0].shape, tensors[3]
        outputs = readout.new_empty(steps, len(readout), count)
        run(_lstm, *tensors, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        grads = [each.new_zeros(each.shape) for each in ctx.saved_tensors]
        run(_lstm_backward, *ctx.saved_tensors, *gradients, *grads)
        return tuple(grads)


@compiled
def _copy(source: Singles, first: int, target: Singles, to: int, count: int) -> None:
    """Copy `count` columns, from column `first` on to column `to` on."""
    for row in range(len(source)):
        old, new = source[row, first:], target[row, to:]
        for lane in range(count):
            new[lane] = old[lane]


@compiled
def _add(source: Singles, target: Singles) -> None:
    old, new = source.reshape(-1), target.reshape(-1)
    for index in range(len(old)):
        new[index] += old[index]


@compiled
def _scratch(steps: int, weight: Singles) -> tuple[Singles, Singles, Singles]:
    """Return, for each step, [state, input, 1], the gates i, f, g and o, and the cell before it."""
    hidden = len(weight) // 4
    return (
        np.ones((steps + 1, weight.shape[1], LANES), np.float32),
        np.empty((steps, 4, hidden * LANES), np.float32),
        np.zeros((steps + 1, hidden * LANES), np.float32),
    )


@compiled
def _unroll(
    inputs: Singles, start: Singles, weight: Singles, first: int, scratch: tuple[Singles, ...]
) -> int:
    """Fill the scratch for the sequences from `first` on, and return how many they are."""
    (joined, gates, cells), hidden, count = scratch, len(start), min(LANES, start.shape[1] - first)
    _copy(start, first, joined[0], 0, count)
    for step in range(len(inputs)):
        _copy(inputs[step], first, joined[step, hidden:], 0, count)
        np.dot(weight, joined[step], gates[step].reshape(-1, LANES))
        i, f, g, o = gates[step, 0], gates[step, 1], gates[step, 2], gates[step, 3]
        for gate in (i, f, o):
            for n in range(len(gate)):
                gate[n] = HALF + HALF * _tanh(HALF * gate[n])
        for n in range(len(g)):
            g[n] = _tanh(g[n])
        before, cell, state = cells[step], cells[step + 1], joined[step + 1].reshape(-1)
        for n in range(len(cell)):
            cell[n] = f[n] * before[n] + i[n] * g[n]
            state[n] = o[n] * _tanh(cell[n])
    return count


@compiled
def _lstm(
    inputs: Singles, start: Singles, weight: Singles, readout: Singles, outputs: Singles
) -> None:
    scratch, read = _scratch(len(inputs), weight), np.empty((len(readout), LANES), np.float32)
    for first in range(0, start.shape[1], LANES):
        count = _unroll(inputs, start, weight, first, scratch)
        for step in range(len(inputs)):
            np.dot(readout, scratch[0][step + 1, : len(start)], read)
            _copy(read, 0, outputs[step], first, count)


@compiled
def _lstm_backward(
    inputs: Singles,
    start: Singles,
    weight: Singles,
    readout: Singles,
    d_outputs: Singles,
    d_inputs: Singles,
    d_start: Singles,
    d_weight: Singles,
    d_readout: Singles,
) -> None:
    joined, gates, cells = scratch = _scratch(len(inputs), weight)
    hidden, transposed = len(start), weight.T.copy()
    step_weight, step_readout = np.empty_like(weight), np.empty_like(readout)
    d_state, d_gates = np.empty((hidden, LANES), np.float32), np.empty_like(gates[0])
    for first in range(0, start.shape[1], LANES):
        count = _unroll(inputs, start, weight, first, scratch)
        d_joined, d_cell = np.zeros_like(joined[0]), np.zeros_like(cells[0])
        d_read = np.zeros((len(readout), LANES), np.float32)
        for step in range(len(inputs) - 1, -1, -1):
            _copy(d_outputs[step], first, d_read, 0, count)
            _add(np.dot(d_read, joined[step + 1, :hidden].T, step_readout), d_readout)
            _add(d_joined[:hidden], np.dot(readout.T, d_read, d_state))
            _gates_backward(gates[step], cells[step], cells[step + 1], d_state, d_cell, d_gates)
            _add(np.dot(d_gates.reshape(-1, LANES), joined[step].T, step_weight), d_weight)
            np.dot(transposed, d_gates.reshape(-1, LANES), d_joined)
            _copy(d_joined[hidden:-1], 0, d_inputs[step], first, count)
        _copy(d_joined[:hidden], 0, d_start, first, count)


@compiled
def _gates_backward(
    gates: Singles, before: Singles, cell: Singles, d_state: Singles, d_cell: Singles, out: Singles
) -> None:
    """Write the gradient of the gates' inputs, and move `d_cell` a step back."""
    i, f, g, o, d_h = gates[0], gates[1], gates[2], gates[3], d_state.reshape(-1)
    d_i, d_f, d_g, d_o = out[0], out[1], out[2], out[3]
    for n in range(len(cell)):
        tanh_cell = _tanh(cell[n])
        d_o[n] = d_h[n] * tanh_cell * o[n] * (ONE - o[n])
        d_cell[n] += d_h[n] * o[n] * (ONE - tanh_cell * tanh_cell)
    for n in range(len(cell)):
        d_i[n] = d_cell[n] * g[n] * i[n] * (ONE - i[n])
        d_g[n] = d_cell[n] * i[n] * (ONE - g[n] * g[n])
    for n in range(len(cell)):
        d_cell[n] *= f[n]
        d_f[n] = d_cell[n] * before[n] * (ONE - f[n])
