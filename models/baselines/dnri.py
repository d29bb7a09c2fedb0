"""Dynamic NRI (Graber and Schwing, CVPR 2020): the type of an edge is drawn anew at each step.

A graph network embeds each pair at each step. An LSTM that runs forwards over the embeddings gives
the prior. Joined by one that runs backwards from the end of the future, it gives the posterior.
The decoder and the loss are NRI's.

The prior reads the rollout's own states, in training too. From true ones it would hand the decoder
the future at no cost in KL.
"""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor, nn

from shiftlab.models.baselines.nri import Draw, Edges, Nri, divergence
from shiftlab.models.baselines.settings import NriSettings
from shiftlab.models.layers.graph import Graph, Reconsider
from shiftlab.models.layers.mlp import Rectified
from shiftlab.models.layers.normalizer import StateNormalizer
from shiftlab.models.layers.recurrent import lstm_step


class Encoder(nn.Module):
    def __init__(self, settings: NriSettings) -> None:
        super().__init__()
        hidden, memory = settings.hidden, settings.hidden // 2
        self.embed, self.reconsider = Rectified(StateNormalizer.PAIR, hidden), Reconsider(hidden)
        self.forwards, self.backwards = (nn.LSTM(hidden, memory, batch_first=True) for _ in "fb")
        self.logits = nn.Linear(memory, 2 * settings.types)
        """The prior's, and the posterior's but for what the backward LSTM adds."""
        self.posterior = nn.Linear(memory, settings.types, bias=False)


class Dnri(Nri):
    encoder: Encoder

    def _encoder(self) -> Encoder:
        return Encoder(self.settings)

    def _embed(self, graph: Graph, states: Tensor) -> Tensor:
        """Map [A, N, 4] to [E, N, hidden]."""
        pairs = self.encoder.embed(self.normalizer.pairs(graph, states))
        embedded: Tensor = self.encoder.reconsider(graph, pairs)
        return embedded

    def _infer(
        self, graph: Graph, seen: Tensor, track: Tensor | None
    ) -> Callable[[int, Draw], Edges]:
        encoder, steps = self.encoder, self.burn_in + self.shape.predict
        known, remembered = encoder.forwards(self._embed(graph, seen))
        if track is not None:
            later = self._embed(graph, track[:, -1 - steps :])
            after = encoder.posterior(encoder.backwards(later.flip(1))[0].flip(1))

        def choose(count: int, draw: Draw) -> Edges:
            hidden, cell = (each[0].repeat_interleave(count, dim=0) for each in remembered)

            def edges(step: int, states: Tensor) -> tuple[Tensor, Tensor | float]:
                nonlocal hidden, cell
                if step <= self.burn_in:
                    before = known[:, step - 1 - self.burn_in, None].expand(-1, count, -1)
                else:
                    embedded = self._embed(graph, states)
                    hidden, cell = lstm_step(encoder.forwards, embedded.flatten(0, 1), hidden, cell)
                    before = hidden.view(len(known), count, -1)
                prior, posterior = encoder.logits(before).chunk(2, dim=-1)
                if track is None:
                    return draw(prior), 0.0
                posterior = posterior + after[:, step, None]
                return draw(posterior), divergence(posterior, prior)

            return edges

        return choose
