"""An LSTM over many short sequences. Torch's own is built for wide layers."""

from __future__ import annotations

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
    """Cut tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + ...))) to two polynomials in x²."""
    above, below = Polynomial([0]), Polynomial([1])
    for odd in range(21, 0, -2):
        above, below = below, odd * below + Polynomial([0, 1]) * above
    return tuple(tuple(np.float32(each.coef[::-1] / below.coef[0])) for each in (above, below))  # type: ignore[arg-type]


ABOVE, BELOW = _lambert()


@compiled
def _tanh(x: np.float32) -> np.float32:
    """Within 1e-6. Unlike the library's, it is vectorised."""
    x = SATURATED if x > SATURATED else -SATURATED if x < -SATURATED else x
    above, below = ABOVE[0], BELOW[0]
    for index in range(1, len(ABOVE)):
        above = above * (x * x) + ABOVE[index]
    for index in range(1, len(BELOW)):
        below = below * (x * x) + BELOW[index]
    return x * above / below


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
        found = [each.new_zeros(each.shape) for each in ctx.saved_tensors]
        run(_lstm_backward, *ctx.saved_tensors, *gradients, *found)
        return tuple(found)


@compiled
def _copy(source: Singles, first: int, target: Singles, to: int, count: int) -> None:
    """Copy so many columns."""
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
    """Return, for each step, [state, input, 1], the four gates, and the cell before it."""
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
    (seen, gates, cells), hidden, count = scratch, len(start), min(LANES, start.shape[1] - first)
    _copy(start, first, seen[0], 0, count)
    for step in range(len(inputs)):
        _copy(inputs[step], first, seen[step, hidden:], 0, count)
        np.dot(weight, seen[step], gates[step].reshape(-1, LANES))
        enter, keep, new, show = gates[step, 0], gates[step, 1], gates[step, 2], gates[step, 3]
        for gate in (enter, keep, show):
            for n in range(len(gate)):
                gate[n] = HALF + HALF * _tanh(HALF * gate[n])
        for n in range(len(new)):
            new[n] = _tanh(new[n])
        before, cell, state = cells[step], cells[step + 1], seen[step + 1].reshape(-1)
        for n in range(len(cell)):
            cell[n] = keep[n] * before[n] + enter[n] * new[n]
            state[n] = show[n] * _tanh(cell[n])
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
    seen, gates, cells = scratch = _scratch(len(inputs), weight)
    hidden, transposed = len(start), weight.T.copy()
    more_weight, more_readout = np.empty_like(weight), np.empty_like(readout)
    d_shown, d_gates = np.empty((hidden, LANES), np.float32), np.empty_like(gates[0])
    for first in range(0, start.shape[1], LANES):
        count = _unroll(inputs, start, weight, first, scratch)
        d_seen, d_cell = np.zeros_like(seen[0]), np.zeros_like(cells[0])
        d_read = np.zeros((len(readout), LANES), np.float32)
        for step in range(len(inputs) - 1, -1, -1):
            _copy(d_outputs[step], first, d_read, 0, count)
            _add(np.dot(d_read, seen[step + 1, :hidden].T, more_readout), d_readout)
            _add(d_seen[:hidden], np.dot(readout.T, d_read, d_shown))
            _through_gates(gates[step], cells[step], cells[step + 1], d_shown, d_cell, d_gates)
            _add(np.dot(d_gates.reshape(-1, LANES), seen[step].T, more_weight), d_weight)
            np.dot(transposed, d_gates.reshape(-1, LANES), d_seen)
            _copy(d_seen[hidden:-1], 0, d_inputs[step], first, count)
        _copy(d_seen[:hidden], 0, d_start, first, count)


@compiled
def _through_gates(
    gates: Singles, before: Singles, cell: Singles, d_state: Singles, d_cell: Singles, out: Singles
) -> None:
    """Write the gradient of the gates' inputs, and move `d_cell` a step back."""
    enter, keep, new, show, d_h = gates[0], gates[1], gates[2], gates[3], d_state.reshape(-1)
    d_enter, d_keep, d_new, d_show = out[0], out[1], out[2], out[3]
    for n in range(len(cell)):
        squashed = _tanh(cell[n])
        d_show[n] = d_h[n] * squashed * show[n] * (ONE - show[n])
        d_cell[n] += d_h[n] * show[n] * (ONE - squashed * squashed)
    for n in range(len(cell)):
        d_enter[n] = d_cell[n] * new[n] * enter[n] * (ONE - enter[n])
        d_new[n] = d_cell[n] * enter[n] * (ONE - new[n] * new[n])
    for n in range(len(cell)):
        d_cell[n] *= keep[n]
        d_keep[n] = d_cell[n] * before[n] * (ONE - keep[n])
