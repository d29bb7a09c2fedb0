"""The one training loop, for trials, final models, worker groups and adaptation."""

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

WARMUP_FRACTION = 0.1
MAX_AGENTS_PER_PASS = 2000
"""With more, the activations of a forward pass no longer fit in a CPU's cache."""
PREFETCH_BATCHES = 100
"""This many batches are gathered in one copy, of which each step takes a slice."""
MAIN = ""
"""The name of the optimizer of all parameters that belong to no adversary."""


@dataclass(frozen=True)
class Stage:
    """The steps between two validations."""

    share: float
    """The fraction of the training that is done after them."""
    loss: float
    """Their mean loss."""


class Trainer:
    """Trains a model in place. Randomness comes from torch's global generator.

    Args:
        model: A prepared model, on the device of `scenes`.
        scenes: All training scenes, the same on every rank.
        settings: The steps, batch size, learning rate and objective.
        parameters: Those to train, by default all. The others are frozen.
        distributed: This process's rank, if several share each batch.
    """

    def __init__(
        self,
        model: Forecaster,
        scenes: Batch,
        settings: Training,
        parameters: Sequence[nn.Parameter] | None = None,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.model, self.settings = model, settings
        self.scenes = scenes if model.trains_on_partial_tracks() else scenes.whole
        self.distributed = distributed
        self.parameters = list(model.parameters() if parameters is None else parameters)
        model.requires_grad_(False)
        for parameter in self.parameters:
            parameter.requires_grad_(True)
        adversaries = model.adversaries()
        owner = {id(p): name for name, module in adversaries.items() for p in module.parameters()}
        self.optimizers = {
            name: Optimizer(group, settings.weight_decay)
            for name in (MAIN, *adversaries)
            if (group := [p for p in self.parameters if owner.get(id(p), MAIN) == name])
        }
        self.objective = Objective(settings, model.shape.domains, scenes, distributed)
        self.step = 0
        self._remaining = torch.arange(0)
        """The indices of the scenes that are left in this epoch, in order."""

    def run(self, stages: int = 1) -> Iterator[Stage]:
        """Train in equal stages, and yield after each. Only then the host waits for the device."""
        total = self.settings.total_steps(len(self.scenes))
        batches = self._batches()
        self.distributed.broadcast(self.model.state_dict().values())
        length, longer = divmod(total, stages)
        for stage in range(1, stages + 1):
            if not (steps := range(self.step, stage * length + min(stage, longer))):
                continue
            self.model.train()
            loss_sum = self.scenes.future.new_zeros(())
            for step, batch in zip(steps, batches, strict=False):
                loss_sum += self.training_step(batch, (step + 0.5) / total)
            self.model.eval()
            self.distributed.broadcast(self.model.buffers())  # such as running means
            self.step = steps.stop
            if self.objective.has_full_penalty(self.step / total):
                loss = self.distributed.all_reduce(loss_sum).item() / len(steps)
                yield Stage(self.step / total, loss)

    def state(self) -> dict[str, Any]:
        """Return all that is needed to resume after a stage. Checkpoints store these keys."""
        return {
            "model": self.model.state_dict(),
            **{f"optimiser{n}": each.state for n, each in self.optimizers.items()},
            "random": random_state(self.scenes.future.device),
            "step": torch.tensor(self.step),
            "unseen": self._remaining,
            "domains": self.objective.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Load a `state`, from which `run` then continues."""
        self.model.load_state_dict(state["model"])
        for name, optimizer in self.optimizers.items():
            optimizer.restore(state[f"optimiser{name}"])
        set_random_state(state["random"], self.scenes.future.device)
        self.step, self._remaining = int(state["step"]), state["unseen"]
        if "domains" in state:
            self.objective.state = state["domains"].to(self.scenes.future.device)

    def training_step(self, batch: Batch, progress: float) -> Tensor:
        """Step each optimizer on its own loss, from one forward pass. Return the main loss."""
        for parameter in self.parameters:
            parameter.grad = None
        total, rng_state = batch.future.new_zeros(()), torch.get_rng_state()
        for part, share in self._micro_batches(batch):
            torch.set_rng_state(rng_state)  # each part takes its rows of the whole batch's noise
            loss = self.model.loss(part)
            main, value = self.objective(loss, part, share, progress)
            for done, (name, optimizer) in enumerate(self.optimizers.items(), start=1):
                own = main if name == MAIN else loss.adversaries[name].mean() * share
                own.backward(inputs=optimizer.parameters, retain_graph=done < len(self.optimizers))
            total += value
        self.distributed.sum_gradients(self.parameters)
        for optimizer in self.optimizers.values():
            optimizer.step(self.settings.lr * one_cycle(progress))
        return total

    def _micro_batches(self, batch: Batch) -> list[tuple[Batch, float]]:
        """Return this rank's scenes in one or more parts, each with its share of the batch.

        A CPU splits a large batch, unless the objective has to see it whole.
        """
        rank, size, count = self.distributed.rank, self.distributed.world_size, 1
        if self.settings.risk == "erm" and batch.future.is_cpu:
            count = min(math.ceil(len(batch.future) / size / MAX_AGENTS_PER_PASS), len(batch))
        parts = [batch.shard_of(rank * count + index, size * count) for index in range(count)]
        return [(part, share) for part, share in parts if share] or parts[:1]

    def _batches(self) -> Iterator[Batch]:
        size = self.settings.batch
        while True:
            if not len(self._remaining):
                # The ranks' generators can differ, if a model draws noise of its own.
                order = self.objective.epoch_order(self.scenes, size)
                self._remaining = self.distributed.broadcast_object(order)
            gathered = self.scenes.select(self._remaining[: size * PREFETCH_BATCHES].numpy())
            for batch in gathered.split(size):
                self._remaining = self._remaining[size:]
                yield batch


def fit(
    model: Forecaster,
    scenes: Batch,
    settings: Training,
    parameters: Sequence[nn.Parameter] | None = None,
) -> None:
    """Train to the end in this process, without validation. The arguments are `Trainer`'s."""
    next(Trainer(model, scenes, settings, parameters).run())


def one_cycle(progress: float) -> float:
    """Return the factor on the learning rate: a linear warmup, then a cosine decay."""
    if progress < WARMUP_FRACTION:
        return progress / WARMUP_FRACTION
    return (1 + math.cos(math.pi * (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))) / 2
