"""Conditional MMD² between the distributions of (past, forecast) and (past, truth)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

BLOCKS = 25
"""Each half of the samples is cut into this many blocks, to estimate the variance."""
ROWS_PER_CHUNK = 500


@dataclass(frozen=True)
class MmdEstimate:
    squared: float
    """An unbiased estimate of MMD², which can be slightly negative."""
    influence: list[float]
    """To first order, what each block of samples adds to the estimate's error.

    A block holds consecutive samples, because overlapping windows are not independent.
    """


class ConditionalMmd:
    """Compares the true futures of the first half of N ≥ 4 samples with forecasts for the rest.

    The kernel is a product of two inverse multiquadrics, (1 + d² / 2σ²)^(-1/2), on the past and on
    the future. Each σ is the median distance between two samples.
    """

    def __init__(self, pasts: Tensor, futures: Tensor) -> None:
        """Take the flattened pasts [N, P] and true futures [N, F]."""
        self.half = len(pasts) // 2
        self._centre, self._bandwidth = futures.mean(0), _bandwidth(futures)
        pasts = (pasts - pasts.mean(0)) / _bandwidth(pasts)
        self._truth = pasts[: self.half], self._scaled(futures[: self.half])
        self._pasts = pasts[self.half :]
        self._within_truth = _within(self._truth)

    def __call__(self, forecasts: Tensor) -> MmdEstimate:
        """Estimate MMD² from one forecast for each sample from `half` on, [N - half, F]."""
        model = self._pasts, self._scaled(forecasts)
        truth_to_model, model_to_truth = _mean_kernels(self._truth, model)
        halves = self._within_truth - truth_to_model, _within(model) - model_to_truth
        influence = [
            block.sum().item()
            for half in halves
            for block in (2 * (half - half.mean()) / len(half)).tensor_split(min(BLOCKS, len(half)))
        ]
        return MmdEstimate(sum(half.mean().item() for half in halves), influence)

    def _scaled(self, futures: Tensor) -> Tensor:
        return (futures - self._centre) / self._bandwidth


def _bandwidth(samples: Tensor) -> Tensor:
    """Return √2 σ. Distances are computed in chunks of rows, above the diagonal only."""
    samples, count, filled = samples - samples.mean(0), len(samples), 0
    gaps = samples.new_empty(count * (count - 1) // 2)
    for first in range(0, count, ROWS_PER_CHUNK):
        block = torch.cdist(samples[first : first + ROWS_PER_CHUNK], samples[first:])
        above = block[torch.ones_like(block, dtype=torch.bool).triu(1)]
        gaps[filled : filled + len(above)] = above
        filled += len(above)
    median = float(np.median(gaps.cpu().numpy(), overwrite_input=True))
    return samples.new_tensor(2**0.5 * (median or 1))


def _mean_kernels(
    rows: tuple[Tensor, Tensor], columns: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the row and column means of the kernel matrix, without storing the matrix."""
    by_row, by_column = [], columns[0].new_zeros(len(columns[0]), dtype=torch.float64)
    for parts in zip(*(side.split(ROWS_PER_CHUNK) for side in rows), strict=True):
        past, future = (
            torch.cdist(a, b).square_().add_(1) for a, b in zip(parts, columns, strict=True)
        )
        kernel = past.mul_(future).rsqrt_().double()
        by_row.append(kernel.mean(1))
        by_column += kernel.sum(0)
    return torch.cat(by_row), by_column / len(rows[0])


def _within(samples: tuple[Tensor, Tensor]) -> Tensor:
    """Return each sample's mean kernel with the others. With itself, the kernel is 1."""
    means, count = _mean_kernels(samples, samples)[0], len(samples[0])
    return (count * means - 1) / (count - 1)
