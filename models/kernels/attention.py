"""Graph attention within scenes of any size, without padding."""

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from shiftlab.envs.scenes import Ints, offsets_of
from shiftlab.models.kernels import Singles, run

ONE, LEAK = np.float32(1), np.float32(0.2)
compiled = njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})


class Attention(torch.autograd.Function):
    """Mixes each scene's values [L, A, W] by softmax_j leaky_relu(receiver_i + sender_j)."""

    @staticmethod
    def forward(ctx: Any, sizes: Ints, *tensors: Tensor) -> Tensor:
        """Take the scenes' sizes, the values, and scores [2, L, A]."""
        ctx.scenes = offsets_of(sizes), np.empty((2, (sizes.max() + 1) ** 2), np.float32)
        ctx.save_for_backward(*(tensors := tuple(each.contiguous() for each in tensors)))
        run(_attend, *ctx.scenes, *tensors, outputs := torch.empty_like(tensors[0]))
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        grads = [torch.zeros_like(each) for each in ctx.saved_tensors]
        run(_attend_backward, *ctx.scenes, *ctx.saved_tensors, *gradients, *grads)
        return None, *grads


class Standardise(torch.autograd.Function):
    """Gives each column of [A, N] a mean of 0 and a variance of 1 within each scene."""

    @staticmethod
    def forward(ctx: Any, sizes: Ints, values: Tensor, eps: float) -> Tensor:
        ctx.offsets, scales = offsets_of(sizes), values.new_zeros(len(sizes), values.shape[1])
        scores = values.clone(memory_format=torch.contiguous_format)
        run(_standardise, ctx.offsets, np.float32(eps), scores, scales)
        ctx.save_for_backward(scores, scales)
        return scores

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        grads = gradients[0].clone(memory_format=torch.contiguous_format)
        run(_standardise_backward, ctx.offsets, *ctx.saved_tensors, grads)
        return None, grads, None


@compiled
def _centre(rows: Singles) -> None:
    mean = np.zeros(rows.shape[1], np.float32)
    for row in rows:
        for n in range(len(row)):
            mean[n] += row[n]
    for row in rows:
        for n in range(len(row)):
            row[n] -= mean[n] / np.float32(len(rows))


@compiled
def _standardise(offsets: Ints, eps: np.float32, values: Singles, scales: Singles) -> None:
    for scene, scale in enumerate(scales):
        rows = values[offsets[scene] : offsets[scene + 1]]
        _centre(rows)
        for row in rows:
            for n in range(len(row)):
                scale[n] += row[n] * row[n]
        for n in range(len(scale)):
            scale[n] = ONE / np.sqrt(scale[n] / np.float32(len(rows)) + eps)
        for row in rows:
            for n in range(len(row)):
                row[n] *= scale[n]


@compiled
def _standardise_backward(offsets: Ints, scores: Singles, scales: Singles, grads: Singles) -> None:
    for scene, scale in enumerate(scales):
        a, b, along = offsets[scene], offsets[scene + 1], np.zeros(len(scale), np.float32)
        _centre(grads[a:b])
        for agent in range(a, b):
            row, score = grads[agent], scores[agent]
            for n in range(len(row)):
                along[n] += row[n] * score[n] / np.float32(b - a)
        for agent in range(a, b):
            row, score = grads[agent], scores[agent]
            for n in range(len(row)):
                row[n] = (row[n] - along[n] * score[n]) * scale[n]


@compiled
def _weights(receiver: Singles, sender: Singles, scratch: Singles) -> Singles:
    """Return the softmax [n, n]. exp(leaky_relu(a + b)) is the larger of two products."""
    n, top = len(sender), sender[0]
    for j in range(n):
        top = max(top, sender[j])
    weights, steep, flat = scratch[: n * n].reshape(n, n), scratch[-n:], scratch[-2 * n : -n]
    for j in range(n):
        flat[j] = root = math.exp(LEAK * (sender[j] - top))
        steep[j] = root * root * root * root * root
    for i in range(n):
        score, row, total = receiver[i] + top, weights[i], np.float32(0)
        lesser = math.exp((LEAK - ONE) * abs(score))
        a, b = (ONE, lesser) if score > 0 else (lesser, ONE)
        for j in range(n):
            row[j] = max(a * steep[j], b * flat[j])
            total += row[j]
        for j in range(n):
            row[j] *= ONE / total
    return weights


@compiled
def _attend(
    offsets: Ints, scratch: Singles, values: Singles, scores: Singles, outputs: Singles
) -> None:
    for layer in range(len(values)):
        for scene in range(len(offsets) - 1):
            a, b = offsets[scene], offsets[scene + 1]
            weights = _weights(scores[0, layer, a:b], scores[1, layer, a:b], scratch[0])
            np.dot(weights, values[layer, a:b], outputs[layer, a:b])


@compiled
def _attend_backward(
    offsets: Ints,
    scratch: Singles,
    values: Singles,
    scores: Singles,
    d_outputs: Singles,
    d_values: Singles,
    d_scores: Singles,
) -> None:
    for layer in range(len(values)):
        for scene in range(len(offsets) - 1):
            a, b = offsets[scene], offsets[scene + 1]
            n, receiver, sender = b - a, scores[0, layer, a:b], scores[1, layer, a:b]
            weights, d_weights = _weights(receiver, sender, scratch[0]), scratch[1, : n * n]
            np.dot(weights.T, d_outputs[layer, a:b], d_values[layer, a:b])
            np.dot(d_outputs[layer, a:b], values[layer, a:b].T, d_weights.reshape(n, n))
            d_sender = d_scores[1, layer, a:b]
            for i in range(n):
                row, d_row = weights[i], d_weights[i * n :]
                mean = total = np.float32(0)
                for j in range(n):
                    mean += row[j] * d_row[j]
                for j in range(n):
                    slope = ONE if receiver[i] + sender[j] > 0 else LEAK
                    change = slope * row[j] * (d_row[j] - mean)
                    d_sender[j] += change
                    total += change
                d_scores[0, layer, a + i] = total
