"""Attention over a few slots for each agent, such as its nearest neighbours."""

import torch
from torch import Tensor, nn


def attend(messages: Tensor, empty: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """Pool messages [A, N, heads + W], which start with a score for each head.

    Slots that are `empty` [A, N] get no weight. An extra slot with no message lets an agent attend
    to nothing. Returns the pooled values [A, W] and the weights [A, N, heads].
    """
    scores, values = messages[..., :heads], messages[..., heads:]
    scores = scores.masked_fill(empty[..., None], -torch.inf)
    weights = nn.functional.pad(scores, (0, 0, 0, 1)).softmax(1)[:, :-1]
    return (values.unflatten(-1, (heads, -1)) * weights[..., None]).sum(1).flatten(1), weights
