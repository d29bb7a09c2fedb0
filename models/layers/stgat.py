"""The encoder of STGAT (Huang et al., ICCV 2019)."""

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Past
from shiftlab.models.layers.recurrent import run_lstm
from shiftlab.models.ops.blocks import gather_rows
from shiftlab.models.ops.fused import fused_linear, use_numba


class GraphAttention(nn.Module):
    """Graph attention among the agents of each scene, at each step on its own."""

    EPS = 1e-5

    def __init__(self, inputs: int, heads: int, width: int) -> None:
        super().__init__()
        self.heads = heads
        self.values = nn.Linear(inputs, heads * width, bias=False)
        self.vectors = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2 * heads, width)))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, states: Tensor, past: Past) -> Tensor:
        """Map [A, O, inputs] to [A, O, heads * width]. Inputs are standardised in each scene."""
        if compiled := use_numba(states):
            from shiftlab.models.kernels.attention import Attention, Standardise

            states = Standardise.apply(past.sizes, states.flatten(1), self.EPS).view(states.shape)
        else:
            states = states - gather_rows(past.scene_mean(states), past.scene)
            scales = (past.scene_mean(states * states) + self.EPS).rsqrt()
            states = states * gather_rows(scales, past.scene)

        # A score is linear in the state, so the attention vectors fold into the value weights.
        weights = self.values.weight.unflatten(0, (self.heads, -1))
        folded = torch.einsum("shw,hwi->shi", self.vectors.unflatten(0, (2, -1)), weights)
        scores = nn.functional.linear(states, folded.flatten(0, 1)).unflatten(-1, (2, -1))
        # The weights of a receiver sum to one, so the bias can join the values.
        bias = self.bias.repeat(self.heads)
        values = fused_linear(states.flatten(0, 1), self.values.weight, bias)
        values = values.view(*states.shape[:2], self.heads, -1)
        if compiled:
            layers = values.flatten(1, 2).transpose(0, 1), scores.permute(2, 1, 3, 0).flatten(1, 2)
            mixed: Tensor = Attention.apply(past.sizes, *layers)
            return mixed.transpose(0, 1).reshape(*states.shape[:2], -1)

        blocks, results = past.blocks, []
        padded = zip(blocks.pad(values), blocks.pad(scores), blocks.masks, strict=True)
        for value, score, mask in padded:
            receiver, sender = score.permute(3, 0, 2, 4, 1).contiguous()  # [scenes, O, heads, n]
            sender = sender.masked_fill(~mask[:, None, None], -1e9)
            logits = nn.functional.leaky_relu_(receiver[..., None] + sender[..., None, :], 0.2)
            mixed = logits.softmax(-1) @ value.permute(0, 2, 3, 1, 4)
            results.append(mixed.permute(0, 3, 1, 2, 4))
        return blocks.unpad(results).flatten(2)


class StgatEncoder(nn.Module):
    """An LSTM over each agent's moves, graph attention at each step, and an LSTM over that."""

    WIDTH = 64

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.motion = nn.LSTM(inputs, 32)
        self.first = GraphAttention(32, heads=4, width=16)
        self.second = GraphAttention(64, heads=1, width=32)
        self.interaction = nn.LSTM(32, 32)

    def forward(self, steps: Tensor, past: Past) -> Tensor:
        """Map [A, O, inputs] to [A, WIDTH]."""
        own = run_lstm(self.motion, steps.transpose(0, 1)).transpose(0, 1).contiguous()
        social = self.second(nn.functional.elu(self.first(own, past)), past)
        return torch.cat([own[:, -1], run_lstm(self.interaction, social.transpose(0, 1))[-1]], 1)
