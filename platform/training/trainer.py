"""The one training loop, for trials, final models, teams of workers and adaptation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from shiftlab.core.devices import random_state, set_random_state
from shiftlab.core.distributed import SINGLE_PROCESS, DistributedContext
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.models.settings import Training
from shiftlab.training.objectives import Objective
from shiftlab.training.optimizer import Optimizer

WARM_UP_SHARE = 0.1
AGENTS_AT_ONCE = 2000
"""With more in a forward pass, its values fall out of a CPU's cache."""
BATCHES_AT_ONCE = 100
"""So many are gathered in one copy, from which each step takes a slice."""
MAIN = ""
"""The name of the optimiser that has all parameters but the adversaries'."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training that has just ended."""

    share: float
    """How much of the training is done, up to 1."""
    loss: float
    """The mean loss of the stretch."""


class Trainer:
    """Trains `parameters`, by default all. Randomness comes from torch's global generator."""

    def __init__(
        self,
        model: Forecaster,
        scenes: Batch,
        settings: Training,
        parameters: Sequence[nn.Parameter] | None = None,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.model, self.scenes, self.settings, self.distributed = (
            model,
            scenes,
            settings,
            distributed,
        )
        self.parameters = list(model.parameters() if parameters is None else parameters)
        model.requires_grad_(False)
        for parameter in self.parameters:
            parameter.requires_grad_(True)
        apart = {
            id(p): name for name, part in model.adversaries().items() for p in part.parameters()
        }
        shares = {
            name: [p for p in self.parameters if apart.get(id(p), MAIN) == name]
            for name in dict.fromkeys([MAIN, *apart.values()])
        }
        self.optimisers = {
            name: Optimizer(own, settings.weight_decay) for name, own in shares.items() if own
        }
        self.objective = Objective(settings, model.shape.domains, scenes, distributed)
        self.step = 0
        self._unseen = torch.arange(0)
        """The scenes that this epoch has yet to show, in order."""

    def run(self, stages: int = 1) -> Iterator[Stage]:
        """Pause after each of so many equal stretches. Only then the host waits for the device."""
        total = self.settings.total_steps(len(self.scenes))
        batches = self._batches()
        self.distributed.broadcast(self.model.state_dict().values())
        length, longer = divmod(total, stages)
        for stage in range(1, stages + 1):
            if not (steps := range(self.step, stage * length + min(stage, longer))):
                continue
            self.model.train()
            summed = self.scenes.future.new_zeros(())
            for step, batch in zip(steps, batches, strict=False):
                summed += self.take_step(batch, (step + 0.5) / total)
            self.model.eval()
            self.distributed.broadcast(self.model.buffers())  # such as running means
            self.step = steps.stop
            if self.objective.is_settled(self.step / total):
                yield Stage(self.step / total, self.distributed.sum(summed).item() / len(steps))

    def state(self) -> dict[str, Any]:
        """Return, at a pause, all that the rest of the training depends on, as nested tensors."""
        return {
            "model": self.model.state_dict(),
            **{f"optimiser{n}": each.state for n, each in self.optimisers.items()},
            "random": random_state(self.scenes.future.device),
            "step": torch.tensor(self.step),
            "unseen": self._unseen,
            "domains": self.objective.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for name, optimiser in self.optimisers.items():
            optimiser.restore(state[f"optimiser{name}"])
        set_random_state(state["random"], self.scenes.future.device)
        self.step, self._unseen = int(state["step"]), state["unseen"]
        if "domains" in state:
            self.objective.state = state["domains"].to(self.scenes.future.device)

    def take_step(self, batch: Batch, progress: float) -> Tensor:
        """Let each optimiser lower its own loss, all from one forward pass. Return the main one."""
        for parameter in self.parameters:
            parameter.grad = None
        total, random = batch.future.new_zeros(()), torch.get_rng_state()
        for part, share in self._micro_batches(batch):
            torch.set_rng_state(random)  # each piece takes its rows of the whole batch's noise
            loss = self.model.loss(part)
            main, value = self.objective(loss, part, share, progress)
            for done, (name, optimiser) in enumerate(self.optimisers.items(), start=1):
                own = main if name == MAIN else loss.adversaries[name].mean() * share
                own.backward(inputs=optimiser.parameters, retain_graph=done < len(self.optimisers))
            total += value
        self.distributed.sum_gradients(self.parameters)
        for optimiser in self.optimisers.values():
            optimiser.step(self.settings.lr * one_cycle(progress))
        return total

    def _micro_batches(self, batch: Batch) -> list[tuple[Batch, float]]:
        """Return this rank's scenes in one or more parts, each with its share of the batch.

        A CPU splits a large batch, unless the objective has to see it whole.
        """
        rank, size, count = self.distributed.rank, self.distributed.size, 1
        if self.settings.risk == "erm" and batch.future.is_cpu:
            count = min(math.ceil(len(batch.future) / size / AGENTS_AT_ONCE), len(batch))
        parts = [batch.shard_of(rank * count + index, size * count) for index in range(count)]
        return [(part, share) for part, share in parts if share] or parts[:1]

    def _batches(self) -> Iterator[Batch]:
        size = self.settings.batch
        while True:
            if not len(self._unseen):
                # A model that draws noise by itself leaves the members' generators out of step.
                self._unseen = self.distributed.broadcast_object(
                    self.objective.epoch(self.scenes, size)
                )
            gathered = self.scenes.select(self._unseen[: size * BATCHES_AT_ONCE].numpy())
            for batch in gathered.split(size):
                self._unseen = self._unseen[size:]
                yield batch


def fit(
    model: Forecaster,
    scenes: Batch,
    settings: Training,
    parameters: Sequence[nn.Parameter] | None = None,
) -> None:
    """Train in this process, without a pause."""
    next(Trainer(model, scenes, settings, parameters).run())


def one_cycle(share: float) -> float:
    """Return the factor on the learning rate: up in a line, then down along a cosine."""
    if share < WARM_UP_SHARE:
        return share / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (share - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2
