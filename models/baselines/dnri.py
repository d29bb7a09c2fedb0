"""Dynamic NRI (Graber and Schwing, CVPR 2020): the type of an edge is drawn anew at each step.

A graph network embeds each pair at each step. An LSTM that runs forwards over the embeddings gives
the prior. Joined by one that runs backwards from the end of the future, it gives the posterior.
The decoder and the loss are NRI's.

The prior reads the rollout's own states, in training too. From true ones it would hand the decoder
the future at no cost in KL.
"""

from torch import Tensor, nn

from shiftlab.models.baselines.nri import ChooseEdges, Draw, Edges, Nri, kl_divergence
from shiftlab.models.baselines.settings import NriSettings
from shiftlab.models.layers.graph import EdgeUpdate, Graph
from shiftlab.models.layers.mlp import ReluMlp
from shiftlab.models.layers.normalizer import StateNormalizer
from shiftlab.models.layers.recurrent import lstm_step


class Encoder(nn.Module):
    def __init__(self, settings: NriSettings) -> None:
        super().__init__()
        hidden, memory = settings.hidden, settings.hidden // 2
        self.embed, self.edge_update = ReluMlp(StateNormalizer.PAIR, hidden), EdgeUpdate(hidden)
        self.forward_lstm = nn.LSTM(hidden, memory, batch_first=True)
        self.backward_lstm = nn.LSTM(hidden, memory, batch_first=True)
        self.logits = nn.Linear(memory, 2 * settings.types)
        """Of the prior and of the posterior. The backward LSTM adds to the latter."""
        self.posterior = nn.Linear(memory, settings.types, bias=False)


class Dnri(Nri):
    encoder: Encoder
    encoder_class = Encoder

    def _embed(self, graph: Graph, states: Tensor) -> Tensor:
        """Map [A, N, 4] to [E, N, hidden]."""
        pairs = self.encoder.embed(self.normalizer.pairs(graph, states))
        embedded: Tensor = self.encoder.edge_update(graph, pairs)
        return embedded

    def _infer(self, graph: Graph, observed: Tensor, track: Tensor | None) -> ChooseEdges:
        encoder, steps = self.encoder, self.burn_in + self.shape.predict
        known, last_state = encoder.forward_lstm(self._embed(graph, observed))
        if track is not None:
            later = self._embed(graph, track[:, -1 - steps :])
            after = encoder.posterior(encoder.backward_lstm(later.flip(1))[0].flip(1))

        def choose(count: int, draw: Draw) -> Edges:
            hidden, cell = (each[0].repeat_interleave(count, dim=0) for each in last_state)

            def edges(step: int, states: Tensor) -> tuple[Tensor, Tensor | float]:
                nonlocal hidden, cell
                if step <= self.burn_in:
                    before = known[:, step - 1 - self.burn_in, None].expand(-1, count, -1)
                else:
                    embedded = self._embed(graph, states).flatten(0, 1)
                    hidden, cell = lstm_step(encoder.forward_lstm, embedded, hidden, cell)
                    before = hidden.view(len(known), count, -1)
                prior, posterior = encoder.logits(before).chunk(2, dim=-1)
                if track is None:
                    return draw(prior), 0.0
                posterior = posterior + after[:, step, None]
                return draw(posterior), kl_divergence(posterior, prior)

            return edges

        return choose
