"""What a site's earlier tracks say about an agent. `Scenes.precedents` describes the input."""

import torch
from torch import Tensor, nn

from shiftlab.envs.scenes import PRECEDENT_SCALARS, PRECEDENT_VECTORS
from shiftlab.models.ops.attention import attend

VECTOR_WIDTH = 2 * PRECEDENT_VECTORS
WIDTH = VECTOR_WIDTH + 3 + PRECEDENT_SCALARS


def precedent_features(
    precedents: Tensor, factor: Tensor, track: Tensor, stretch: Tensor | None
) -> Tensor:
    """Describe how each precedent differs from its agent, and where it went, as [A, N, WIDTH].

    Args:
        precedents: As in `Past`.
        factor: [A], complex: turns their vectors into the agent's frame.
        track: [A, O, 2], the agent's past in that frame.
        stretch: As in `View`.
    """
    vectors, scalars = precedents.to(track.dtype).tensor_split([VECTOR_WIDTH], dim=2)
    vectors = vectors.unflatten(2, (-1, 2))
    vectors = vectors.contiguous() if stretch is None else vectors * stretch[:, None]
    local = torch.view_as_complex(vectors) * factor[:, None, None]
    offset, move, mean_move, future = local.tensor_split([1, 2, 3], dim=2)
    own, steps = torch.view_as_complex(track)[..., None, None], track.shape[1] - 1
    own_move, own_mean = (-own[:, -1 - back] / back for back in (min(2, steps), steps))
    gaps = torch.cat([offset / 3, 2 * (move - own_move), 2 * (mean_move - own_mean)], dim=2)
    vectors = torch.view_as_real(torch.cat([gaps, 2 * (future - move)], dim=2)).flatten(2)
    return torch.cat([vectors.clamp(-6, 6), (gaps.abs() + 0.05).log(), scalars], dim=2)


class PrecedentEncoder(nn.Module):
    """Attends to an agent's precedents. It gives zero for an agent that has none.

    Each head averages a learned message, and also the precedents' own vectors. So the network can
    copy where they went, which transfers to a new site better than a message alone.
    """

    HEADS = 4

    def __init__(self, hidden: int) -> None:
        super().__init__()
        width = hidden // 2 // self.HEADS * self.HEADS
        self.embed, self.query = nn.Linear(WIDTH, width), nn.Linear(hidden, width)
        self.message = nn.Linear(width, self.HEADS + width)
        self.out = nn.Linear(width + self.HEADS * VECTOR_WIDTH, hidden, bias=False)

    def forward(self, precedents: Tensor, own: Tensor) -> Tensor:
        """Map features [A, N, WIDTH] and the agents' codes [A, hidden] to [A, hidden]."""
        pairs = nn.functional.silu(self.embed(precedents) + self.query(own)[:, None])
        pooled, weights = attend(self.message(pairs), precedents[..., -1] == 0, self.HEADS)
        copied = weights.mT @ precedents[..., :VECTOR_WIDTH]
        summary: Tensor = self.out(torch.cat([pooled, copied.flatten(1)], dim=1))
        return summary
