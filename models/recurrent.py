"""The STGAT encoder (Huang et al., ICCV 2019) and an LSTM that feeds on its own output."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Past
from shiftlab.models.graph import Blocks


class GraphAttention(nn.Module):
    """Graph attention among the agents of each scene, at each step on its own."""

    def __init__(self, inputs: int, heads: int, width: int) -> None:
        super().__init__()
        self.heads = heads
        self.values = nn.Linear(inputs, heads * width, bias=False)
        self.scorers = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2 * heads, width)))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, states: Tensor, past: Past, blocks: Blocks) -> Tensor:
        """Map [A, O, inputs] to [A, O, heads * width]. Inputs are standardised in each scene."""
        states = states - past.scene_mean(states).index_select(0, past.scene)
        precision = (past.scene_mean(states.square()) + 1e-5).rsqrt()
        states = states * precision.index_select(0, past.scene)

        # A score is linear in the state, so each scorer is folded into the value weights.
        weights = self.values.weight.unflatten(0, (self.heads, -1))
        scorers = torch.einsum("shw,hwi->shi", self.scorers.unflatten(0, (2, -1)), weights)
        scores = nn.functional.linear(states, scorers.flatten(0, 1)).unflatten(-1, (2, -1))
        values = self.values(states).unflatten(-1, (self.heads, -1))

        results = []
        for value, score, present in zip(
            blocks.pad(values), blocks.pad(scores), blocks.present, strict=True
        ):
            listener, speaker = score.permute(3, 0, 2, 4, 1).contiguous()  # [scenes, O, heads, n]
            speaker = speaker.masked_fill(~present[:, None, None], -1e9)
            logits = nn.functional.leaky_relu(listener[..., None] + speaker[..., None, :], 0.2)
            mixed = logits.softmax(-1) @ value.permute(0, 2, 3, 1, 4)
            results.append(mixed.permute(0, 3, 1, 2, 4))
        return (blocks.unpad(results) + self.bias).flatten(2)


class StgatEncoder(nn.Module):
    """An LSTM over each agent's moves, graph attention at each step, and an LSTM over that."""

    WIDTH = 64

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.motion = nn.LSTM(inputs, 32, batch_first=True)
        self.first = GraphAttention(32, heads=4, width=16)
        self.second = GraphAttention(64, heads=1, width=32)
        self.interaction = nn.LSTM(32, 32, batch_first=True)

    def forward(self, steps: Tensor, past: Past) -> Tensor:
        """Map [A, O, inputs] to [A, WIDTH]."""
        blocks = Blocks(past)
        own, _ = self.motion(steps)
        social = self.second(nn.functional.elu(self.first(own, past, blocks)), past, blocks)
        social, _ = self.interaction(social)
        return torch.cat([own[:, -1], social[:, -1]], dim=1)


class MoveDecoder(nn.Module):
    """An LSTM that turns a start state into moves, one for each step."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(2, width)
        self.out = nn.Linear(width, 2)

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Map states [N, width] and given inputs [T, N, 2] to moves [T, N, 2]."""
        states, _ = self.lstm(inputs, (state[None], torch.zeros_like(state)[None]))
        moves: Tensor = self.out(states)
        return moves

    def roll_out(self, state: Tensor, first: Tensor, steps: int) -> Tensor:
        """Start from the input `first` [N, 2], and feed each move back in, to [steps, N, 2].

        The move that is fed back is linear in the state. Folding that into the recurrent weights
        gives a plain LSTM, which runs as one fused call.
        """
        weights = dict(self.lstm.named_parameters())
        feed = weights["weight_ih_l0"]
        weights["weight_hh_l0"] = weights["weight_hh_l0"] + feed @ self.out.weight
        weights["bias_hh_l0"] = weights["bias_hh_l0"] + feed @ self.out.bias
        inputs = nn.functional.pad((first - self.out(state))[None], (0, 0, 0, 0, 0, steps - 1))
        start = (state[None], torch.zeros_like(state)[None])
        states, _ = torch.func.functional_call(self.lstm, weights, (inputs, start))
        moves: Tensor = self.out(states)
        return moves
