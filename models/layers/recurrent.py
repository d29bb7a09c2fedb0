"""Faster ways to run a one-layer LSTM, and a decoder that feeds its output back in."""

import torch
from torch import Tensor, nn

from shiftlab.models.ops.fused import fused_linear, use_numba

CHUNK_ROWS = 1024
"""How many sequences a CPU advances together, so that they stay in its cache."""
ROW_MULTIPLE = 64


def run_lstm(
    lstm: nn.LSTM,
    inputs: Tensor,
    state: Tensor | None = None,
    overrides: dict[str, Tensor] | None = None,
    readout: nn.Linear | None = None,
) -> Tensor:
    """Map inputs [T, N, I] and a start [N, H] to [T, N, ...]. `overrides` replace parameters."""
    state = inputs.new_zeros(inputs.shape[1], lstm.hidden_size) if state is None else state
    if use_numba(state):
        from shiftlab.models.kernels.lstm import Lstm

        on_input, on_state, bias = _weights(lstm, overrides)
        weight = torch.cat([on_state, on_input, bias[:, None]], dim=1)
        matrix = torch.eye(lstm.hidden_size) if readout is None else readout.weight
        outputs: Tensor = Lstm.apply(inputs.mT, state.T, weight, matrix).mT
        return outputs if readout is None else outputs + readout.bias
    start = state[None].contiguous(), torch.zeros_like(state[None])
    outputs = torch.func.functional_call(lstm, overrides or {}, (inputs, start))[0]
    return outputs if readout is None else readout.forward(outputs)


def lstm_step(lstm: nn.LSTM, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Advance [N, H] by one step. Training through `nn.LSTM` step by step takes twice as long."""
    *weights, bias = _weights(lstm)
    gates = fused_linear(torch.cat([inputs, hidden], dim=1), torch.cat(weights, dim=1), bias)
    i, f, _, o = gates.sigmoid().chunk(4, dim=1)
    cell = (f * cell).addcmul(i, gates.chunk(4, dim=1)[2].contiguous().tanh())
    return o * cell.tanh(), cell


def _weights(lstm: nn.LSTM, overrides: dict[str, Tensor] | None = None) -> tuple[Tensor, ...]:
    """Return the gates' weights on the input and on the state, and their summed bias."""
    own = dict(lstm.named_parameters()) | (overrides or {})
    return own["weight_ih_l0"], own["weight_hh_l0"], own["bias_ih_l0"] + own["bias_hh_l0"]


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
        self, code: Tensor, last: Tensor, steps: int, noise: Tensor, blank: int = 0
    ) -> Tensor:
        """Map codes [A, C], the last moves [A, 2] and noise [A, K, D] to moves [A, K, steps, 2].

        With `blank` = n, subtract the LSTM's state for a code whose first n numbers are zero.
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
        rows, padding = (CHUNK_ROWS // 2, -count % ROW_MULTIPLE) if state.is_cpu else (count, 0)
        padded = (nn.functional.pad(each, (0, 0, 0, padding)) for each in (state, other, first))
        for one, two, move in zip(*(each.split(rows) for each in padded), strict=True):
            hidden, moves = torch.cat([one, two])[None], []
            cell = torch.zeros_like(hidden)
            for _ in range(steps):
                _, (hidden, cell) = self.lstm(move.repeat(1, 2, 1), (hidden, cell))
                moves.append(move := self.out(torch.sub(*hidden[0].chunk(2))))
            parts.append(torch.stack(moves))
        return torch.cat(parts, dim=1)[:, :count]
