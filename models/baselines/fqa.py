"""Fuzzy query attention (Kamra et al., NeurIPS 2020), which is deterministic.

At each step an LSTM reads each agent's state. Then each pair takes several soft yes-or-no decisions
about its relative motion and its two memories, and answers each with a blend of two responses:

    D = σ(<K(pair), Q(pair)> + b)          V = D V_yes + (1 - D) V_no

Both read the sender's relative position and memory. An agent keeps the largest response over its
neighbours, which updates its memory and corrects its state. No gradient passes from a decision to
its inputs.
"""

import torch
from torch import Tensor, nn

from shiftlab.models.baselines.settings import FqaSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Shape
from shiftlab.models.layers.graph import Graph, connect
from shiftlab.models.layers.mlp import ReluMlp
from shiftlab.models.layers.normalizer import StateNormalizer
from shiftlab.models.losses import mean_square

KEY, RESPONSE = 4, 6
"""Dimensions, for each decision."""


class Fqa(Forecaster):
    settings: FqaSettings

    def __init__(self, settings: FqaSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        hidden = settings.hidden
        self.normalizer = StateNormalizer(settings.history)
        self.lstm = nn.LSTMCell(4, hidden)
        self.attention = FuzzyQueryAttention(settings)
        self.update_memory = ReluMlp(4 + 2 * hidden, hidden, hidden)
        self.correct = nn.Sequential(ReluMlp(hidden, hidden), nn.Linear(hidden, 4))
        self.given = min(settings.history, shape.observe)

    def loss(self, batch: Batch) -> Loss:
        """The squared error of each next position: teacher-forced while observed, then free."""
        states, track = self._run(batch.past), self.normalizer.track(batch)
        points, truth = states[..., :2], track[:, 1:, :2]
        last, steps = track[:, self.given - 1, None, :2], self.shape.predict
        error = batch.past.scene_mean(mean_square(points, truth))
        return Loss(error, (points[:, -steps:] - last)[:, None], truth[:, -steps:] - last)

    def sample(self, past: Past, k: int) -> Tensor:
        future = self._run(past)[:, -self.shape.predict :]
        return self.normalizer.positions(past, future).expand(k, -1, -1, -1)

    def _run(self, past: Past) -> Tensor:
        """Return the state [A, given - 1 + T, 4] that follows each given one, and those after."""
        graph, observed = connect(past, self.settings.neighbours), self.normalizer.observed(past)
        memory = cell = observed.new_zeros(len(observed), self.settings.hidden)
        states: list[Tensor] = []
        for step in range(self.given - 1 + self.shape.predict):
            state = observed[:, step] if step < self.given else states[-1]
            own = self.normalizer.scaled(state)
            memory, cell = self.lstm(own, (memory, cell))
            received = self.attention(graph, self.normalizer.pairs(graph, state), memory)
            memory = self.update_memory(torch.cat([own, memory, received], dim=1))
            states.append(self.normalizer.advance(state, self.correct(memory)))
        return torch.stack(states, dim=1)


class FuzzyQueryAttention(nn.Module):
    def __init__(self, settings: FqaSettings) -> None:
        super().__init__()
        hidden, self.decisions = settings.hidden, settings.decisions
        self.key_query = nn.Linear(StateNormalizer.PAIR + 4 + 2 * hidden, 2 * self.decisions * KEY)
        self.bias = nn.Parameter(torch.zeros(self.decisions))
        width = self.decisions * RESPONSE
        self.yes = nn.Sequential(ReluMlp(2 + hidden, hidden), nn.Linear(hidden, width))
        self.no = nn.Sequential(ReluMlp(2 + hidden, hidden), nn.Linear(hidden, width))
        self.project = nn.Linear(width, hidden)
        self.out = nn.Linear(hidden, hidden)

    def forward(self, graph: Graph, pairs: Tensor, memory: Tensor) -> Tensor:
        """Map pairs [E, PAIR] and memories [A, hidden] to each agent's message, [A, hidden]."""
        receiver, sender = graph.endpoints(memory)
        directions = nn.functional.normalize(pairs[:, :4].view(-1, 2, 2), dim=2).flatten(1)
        inputs = torch.cat([pairs, directions, receiver, sender], dim=1).detach()
        keys, queries = self.key_query(inputs).view(-1, 2, self.decisions, KEY).unbind(1)
        decisions = ((keys * queries).sum(-1) + self.bias).sigmoid()
        inputs = torch.cat([pairs[:, :2], sender], dim=1)
        yes, no = (each(inputs).view(-1, self.decisions, RESPONSE) for each in (self.yes, self.no))
        responses = self.project(no.lerp(yes, decisions[..., None]).flatten(1))
        received: Tensor = self.out(graph.max(responses))
        return received
