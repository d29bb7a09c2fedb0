"""Fuzzy query attention (Kamra et al., NeurIPS 2020), which is deterministic.

At each step an LSTM reads each agent's state. Then each pair takes several soft yes-or-no decisions
about its relative motion and its two memories, and answers each with a blend of two responses:

    D = σ(<K(pair), Q(pair)> + b)          V = D V_yes + (1 - D) V_no

Both read the sender's relative position and memory. An agent keeps the largest response over its
neighbours, which renews its memory and corrects its state. No gradient passes from a decision to
its inputs.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from shiftlab.models.baselines.settings import FqaSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Shape
from shiftlab.models.layers.graph import Graph, connect
from shiftlab.models.layers.mlp import Rectified
from shiftlab.models.layers.normalizer import StateNormalizer
from shiftlab.models.losses import mean_square

KEY, RESPONSE = 4, 6
"""Dimensions, for each decision."""


class Fqa(Forecaster):
    settings: FqaSettings

    def __init__(self, settings: FqaSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        hidden = settings.hidden
        self.normalizer, self.lstm, self.attention = (
            StateNormalizer(settings.history),
            nn.LSTMCell(4, hidden),
            Fuzzy(settings),
        )
        self.renew = Rectified(4 + 2 * hidden, hidden, hidden)
        self.correct = nn.Sequential(Rectified(hidden, hidden), nn.Linear(hidden, 4))
        self.given = min(settings.history, shape.observe)

    def loss(self, batch: Batch) -> Loss:
        """The squared error of each next position: from the truth while it is seen, then free."""
        states, track = self._run(batch.past), self.normalizer.track(batch)
        points, truth = states[..., :2], track[:, 1:, :2]
        here, steps = track[:, self.given - 1, None, :2], self.shape.predict
        error = batch.past.scene_mean(mean_square(points, truth))
        return Loss(error, (points[:, -steps:] - here)[:, None], truth[:, -steps:] - here)

    def sample(self, past: Past, k: int) -> Tensor:
        future = self._run(past)[:, -self.shape.predict :]
        return self.normalizer.positions(past, future).expand(k, -1, -1, -1)

    def _run(self, past: Past) -> Tensor:
        """Return the state [A, given - 1 + T, 4] that follows each given one, and those after."""
        graph = connect(past, self.settings.neighbours)
        seen = self.normalizer.seen(past)
        memory = cell = seen.new_zeros(len(seen), self.settings.hidden)
        states: list[Tensor] = []
        for step in range(self.given - 1 + self.shape.predict):
            state = seen[:, step] if step < self.given else states[-1]
            own = self.normalizer.own(state)
            memory, cell = self.lstm(own, (memory, cell))
            heard = self.attention(graph, self.normalizer.pairs(graph, state), memory)
            memory = self.renew(torch.cat([own, memory, heard], dim=1))
            states.append(self.normalizer.advanced(state, self.correct(memory)))
        return torch.stack(states, dim=1)


class Fuzzy(nn.Module):
    def __init__(self, settings: FqaSettings) -> None:
        super().__init__()
        hidden, self.decisions = settings.hidden, settings.decisions
        self.ask = nn.Linear(StateNormalizer.PAIR + 4 + 2 * hidden, 2 * self.decisions * KEY)
        self.bias = nn.Parameter(torch.zeros(self.decisions))
        self.yes, self.no = (
            nn.Sequential(
                Rectified(2 + hidden, hidden), nn.Linear(hidden, self.decisions * RESPONSE)
            )
            for _ in range(2)
        )
        self.widen = nn.Linear(self.decisions * RESPONSE, hidden)
        self.out = nn.Linear(hidden, hidden)

    def forward(self, graph: Graph, pairs: Tensor, memory: Tensor) -> Tensor:
        """Map pairs [E, PAIR] and memories [A, hidden] to what each agent heeds, [A, hidden]."""
        listening, speaking = graph.ends(memory)
        directions = nn.functional.normalize(pairs[:, :4].view(-1, 2, 2), dim=2).flatten(1)
        asked = self.ask(torch.cat([pairs, directions, listening, speaking], dim=1).detach())
        keys, queries = asked.view(-1, 2, self.decisions, KEY).unbind(1)
        decisions = ((keys * queries).sum(-1) + self.bias).sigmoid()
        cue = torch.cat([pairs[:, :2], speaking], dim=1)
        yes, no = (each(cue).view(-1, self.decisions, RESPONSE) for each in (self.yes, self.no))
        heeded: Tensor = self.out(
            graph.max(self.widen(no.lerp(yes, decisions[..., None]).flatten(1)))
        )
        return heeded
