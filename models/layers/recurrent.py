"""The STGAT encoder (Huang et al., ICCV 2019) and an LSTM that feeds on its own output."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Past
from shiftlab.models.ops.blocks import take
from shiftlab.models.ops.fused import installed, layer, may_fuse

FEWEST_ROWS = 64
ROWS_AT_ONCE = 1024
ROW_MULTIPLE = 64


def run_lstm(
    lstm: nn.LSTM,
    inputs: Tensor,
    state: Tensor | None = None,
    weights: dict[str, Tensor] | None = None,
    readout: nn.Linear | None = None,
) -> Tensor:
    """Run over inputs [T, N, I] from a state [N, H], with `weights` replaced, to [T, N, ...]."""
    state = inputs.new_zeros(inputs.shape[1], lstm.hidden_size) if state is None else state
    if kernel := _kernel("lstm", state):
        own = dict(lstm.named_parameters()) | (weights or {})
        bias = (own["bias_ih_l0"] + own["bias_hh_l0"])[:, None]
        weight = torch.cat([own["weight_hh_l0"], own["weight_ih_l0"], bias], dim=1)
        matrix = torch.eye(lstm.hidden_size) if readout is None else readout.weight
        outputs: Tensor = kernel.Lstm.apply(inputs.mT, state.T, weight, matrix).mT
        return outputs if readout is None else outputs + readout.bias
    start = state[None].contiguous(), torch.zeros_like(state[None])
    outputs = torch.func.functional_call(lstm, weights or {}, (inputs, start))[0]
    return outputs if readout is None else readout.forward(outputs)


def _kernel(name: str, rows: Tensor) -> Any:
    """Return a module of `kernels`, where it is worth loading."""
    worth = len(rows) >= FEWEST_ROWS and may_fuse(rows) and installed("scipy", "threadpoolctl")
    return import_module(f"shiftlab.models.kernels.{name}") if worth else None


def lstm_step(lstm: nn.LSTM, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Advance [N, H] by one step. The module's own kernel takes twice as long to train that way."""
    own = dict(lstm.named_parameters())
    weight = torch.cat([own["weight_ih_l0"], own["weight_hh_l0"]], dim=1)
    gates = layer(torch.cat([inputs, hidden], 1), weight, own["bias_ih_l0"] + own["bias_hh_l0"])
    enter, keep, _, show = gates.sigmoid().chunk(4, dim=1)
    cell = (keep * cell).addcmul(enter, gates.chunk(4, dim=1)[2].contiguous().tanh())
    return show * cell.tanh(), cell


class GraphAttention(nn.Module):
    """Graph attention among the agents of each scene, at each step on its own."""

    FLOOR = 1e-5

    def __init__(self, inputs: int, heads: int, width: int) -> None:
        super().__init__()
        self.heads = heads
        self.values = nn.Linear(inputs, heads * width, bias=False)
        self.scorers = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2 * heads, width)))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, states: Tensor, past: Past) -> Tensor:
        """Map [A, O, inputs] to [A, O, heads * width]. Inputs are standardised in each scene."""
        if kernel := _kernel("attention", states):
            flat = kernel.Standardise.apply(past.sizes, states.flatten(1), self.FLOOR)
            states = flat.view(states.shape)
        else:
            states = states - take(past.scene_mean(states), past.scene)
            scales = (past.scene_mean(states * states) + self.FLOOR).rsqrt()
            states = states * take(scales, past.scene)

        # A score is linear in the state, so each scorer is folded into the value weights.
        weights = self.values.weight.unflatten(0, (self.heads, -1))
        scorers = torch.einsum("shw,hwi->shi", self.scorers.unflatten(0, (2, -1)), weights)
        scores = nn.functional.linear(states, scorers.flatten(0, 1)).unflatten(-1, (2, -1))
        # The weights of a receiver sum to one, so the bias can join the values.
        values = layer(states.flatten(0, 1), self.values.weight, self.bias.repeat(self.heads))
        values = values.view(*states.shape[:2], self.heads, -1)
        if kernel:
            layers = values.flatten(1, 2).transpose(0, 1), scores.permute(2, 1, 3, 0).flatten(1, 2)
            mixed: Tensor = kernel.Attention.apply(past.sizes, *layers)
            return mixed.transpose(0, 1).reshape(*states.shape[:2], -1)

        blocks, results = past.blocks, []
        for value, score, present in zip(
            blocks.pad(values), blocks.pad(scores), blocks.present, strict=True
        ):
            receiver, sender = score.permute(3, 0, 2, 4, 1).contiguous()  # [scenes, O, heads, n]
            sender = sender.masked_fill(~present[:, None, None], -1e9)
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


class MoveDecoder(nn.Module):
    """An LSTM that turns a start state into moves, one for each step."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(2, width)
        self.out = nn.Linear(width, 2)

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Map states [N, width] and given inputs [T, N, 2] to moves [T, N, 2]."""
        return run_lstm(self.lstm, inputs, state, readout=self.out)

    def forecast(
        self, code: Tensor, noise: Tensor, last: Tensor, steps: int, blank: int = 0
    ) -> Tensor:
        """Start from codes [A, C], noise [A, K, D] and the last moves, to moves [A, K, steps, 2].

        With `blank`, the state for a code whose first so many numbers are zero is subtracted.
        """
        agents, k, _ = noise.shape
        state = torch.cat([code[:, None].expand(-1, k, -1), noise], dim=-1).flatten(0, 1)
        first = last.repeat_interleave(k, dim=0)
        if blank:
            other = nn.functional.pad(state[:, blank:], (blank, 0))
            moves = self._roll_out_difference(state, other, first, steps)
        else:
            moves = self.roll_out(state, first, steps)
        return moves.transpose(0, 1).reshape(agents, k, steps, 2)

    def roll_out(self, state: Tensor, first: Tensor, steps: int) -> Tensor:
        """Start from the input `first` [N, 2], and feed each move back in, to [steps, N, 2].

        The move that is fed back is linear in the state. Folding that into the recurrent weights
        gives a plain LSTM, which runs fused.
        """
        own = dict(self.lstm.named_parameters())
        folded = {
            "weight_hh_l0": own["weight_hh_l0"] + own["weight_ih_l0"] @ self.out.weight,
            "bias_hh_l0": own["bias_hh_l0"] + own["weight_ih_l0"] @ self.out.bias,
        }
        inputs = nn.functional.pad((first - self.out(state))[None], (0, 0, 0, 0, 0, steps - 1))
        return run_lstm(self.lstm, inputs, state, folded, readout=self.out)

    def _roll_out_difference(
        self, state: Tensor, other: Tensor, first: Tensor, steps: int
    ) -> Tensor:
        """As `roll_out`, from two states that get the same inputs. Their difference is read out."""
        count, parts = len(state), []
        rows, padding = (ROWS_AT_ONCE // 2, -count % ROW_MULTIPLE) if state.is_cpu else (count, 0)
        padded = (nn.functional.pad(each, (0, 0, 0, padding)) for each in (state, other, first))
        for one, two, move in zip(*(each.split(rows) for each in padded), strict=True):
            hidden, moves = torch.cat([one, two])[None], []
            cell = torch.zeros_like(hidden)
            for _ in range(steps):
                _, (hidden, cell) = self.lstm(move.repeat(1, 2, 1), (hidden, cell))
                moves.append(move := self.out(torch.sub(*hidden[0].chunk(2))))
            parts.append(torch.stack(moves))
        return torch.cat(parts, dim=1)[:, :count]
