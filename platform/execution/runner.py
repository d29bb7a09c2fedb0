"""Running jobs in this process, with checkpoints to resume them from."""

import copy
import math
import time
import traceback
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from statistics import fmean

import torch

from shiftlab.core.devices import default_device, raise_if_gpu_failed, repeatable
from shiftlab.core.distributed import SINGLE_PROCESS, DistributedContext
from shiftlab.core.errors import ModelError
from shiftlab.core.gpus import Device
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.scenes import Scenes
from shiftlab.evaluation.calibrating import calibrate
from shiftlab.evaluation.evaluator import Evaluator, evaluate_all
from shiftlab.evaluation.probes import probe
from shiftlab.evaluation.site import replayed_for
from shiftlab.evaluation.validation import validate
from shiftlab.execution.jobs import Event, Failed, Finished, Job, Validation
from shiftlab.execution.state import TrainingState
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.forecaster import Forecaster, Shape
from shiftlab.models.settings import Training
from shiftlab.plugins.loading import entry_of
from shiftlab.plugins.outputs import check_outputs
from shiftlab.storage.tables import Row
from shiftlab.storage.weights import dump_model
from shiftlab.training.trainer import Trainer

SECONDS_BETWEEN_CHECKPOINTS = 1.0


class JobRunner:
    """Runs jobs one after another, and keeps the data set on the device. Each rank has one."""

    def __init__(
        self,
        dataset: Dataset,
        best_of: int,
        distributed: DistributedContext = SINGLE_PROCESS,
        device: Device = "auto",
    ) -> None:
        self.dataset, self.best_of, self.distributed = dataset, best_of, distributed
        self.device = default_device(device)
        self._train: Batch | None = None

    def _training_batch(self, domains: list[Scenes], model: Forecaster) -> Batch:
        """Return the batch of all training domains, which is kept, or of some."""
        whole, replays = len(domains) == len(self.dataset.train), model.uses_site_memory()
        if whole and (kept := self._train) and (kept.past.precedents is not None or not replays):
            return kept if replays else replace(kept, past=replace(kept.past, precedents=None))
        batch = Batch.of([replayed_for(model, each) for each in domains], self.device)
        self._train = batch if whole else self._train
        return batch

    @cached_property
    def _validation_scenes(self) -> list[Scenes]:
        return self.dataset.validation_samples()

    @cached_property
    def _validation(self) -> list[Batch]:
        return [Batch.of([scenes], self.device) for scenes in self._validation_scenes]

    @cached_property
    def _pooled_validation(self) -> Batch:
        return Batch.of(self._validation_scenes, self.device)

    @cached_property
    def _test(self) -> list[Batch]:
        tests = map(self.dataset.test, self.dataset.test_domains)
        return [Batch.of([each.subsample(self.dataset.validate_on)], self.device) for each in tests]

    @cached_property
    def _evaluators(self) -> list[Evaluator]:
        """One for each of this rank's test domains."""
        domains = self.dataset.test_domains
        rank, size = self.distributed.rank, self.distributed.world_size
        own = domains[len(domains) * rank // size : len(domains) * (rank + 1) // size]
        return [Evaluator(self.dataset, d, self.best_of, self.device) for d in own]

    def run(self, job: Job) -> Generator[Event]:
        """Run a job. Yield its validations, and then `Finished` or `Failed`."""
        try:
            with repeatable(job.seed):
                yield from self._run(job)
        except Exception as error:
            raise_if_gpu_failed(error)
            if self.distributed.is_communication_error(error):
                raise
            if isinstance(error.__cause__ or error, FloatingPointError):
                yield Failed("diverged", str(error))
            else:
                yield Failed("failed", _describe(error), traceback.format_exc())

    def _run(self, job: Job) -> Iterator[Event]:
        started = time.monotonic()
        domains = list(self.dataset.train.values())
        if job.leaves_one_out:
            folds = [domains[:index] + domains[index + 1 :] for index in range(len(domains))]
        else:
            folds = [domains]
        entry = entry_of(job.code) if job.code else MODELS[job.kind]
        trainers = []
        for scenes in folds:
            model = entry.build(job.settings, Shape.of(scenes)).to(self.device).eval()
            batch = self._training_batch(scenes, model)
            model.prepare(batch.whole)
            if job.code:
                check_outputs(copy.deepcopy(model), next(batch.whole.split(3)))
            if isinstance(model.settings, Training):
                trainers.append(Trainer(model, batch, model.settings, distributed=self.distributed))
        last = (yield from self._fit_and_keep_best(trainers, job, started)) if trainers else b""
        if job.trial is not None:
            if not trainers:
                error, blocks = self._validate([model], job)
                _check_finite(1.0, 0.0, error)
                yield Validation(1.0, 0.0, error, time.monotonic() - started, blocks)
            yield Finished(checkpoint=last)
            return

        calibrate(model, self._pooled_validation, self.best_of)  # the same on every rank
        own = evaluate_all(self._evaluators, {(job.model, job.seed): model})
        gathered = self.distributed.all_gather(own)
        if self.distributed.rank > 0:
            yield Finished()
            return
        results = [row for scores, _ in gathered for row in scores]
        influences = [row for _, blocks in gathered for row in blocks]
        probes: list[Row] = [
            {"model": job.model, "seed": job.seed, **row}
            for row in probe(model, self._pooled_validation, self.best_of)
        ]
        yield Finished(dump_model(model, job.kind), results, probes, influences)

    def _validate(self, models: list[Forecaster], job: Job) -> tuple[float, tuple[float, ...]]:
        """Score one model in every domain, or each of several in the domain that it left out."""
        parts = self._test if job.rule.is_oracle else self._validation
        pairs = list(zip(cycle(models), parts))
        return validate(pairs, self.best_of, job.scorer, job.rule, self.distributed)

    def _fit_and_keep_best(
        self, trainers: list[Trainer], job: Job, started: float
    ) -> Generator[Validation, None, bytes]:
        """Run the trainers in lockstep, then load the best weights into the first one's model.

        Returns the last checkpoint, if a final job can go on from it.
        """
        model, state = trainers[0].model, TrainingState()
        if job.checkpoint:
            state = TrainingState.load(job.checkpoint, trainers)
            started -= state.validations[-1].seconds
            yield from state.validations
        saved, writes = time.monotonic(), self.distributed.rank == 0
        for stages in zip(*(trainer.run(job.validations) for trainer in trainers), strict=False):
            share, loss = stages[0].share, fmean(stage.loss for stage in stages)
            error, blocks = self._validate([trainer.model for trainer in trainers], job)
            _check_finite(share, loss, error)
            if all(error < earlier.score for earlier in state.validations):
                state.best = {name: value.clone() for name, value in model.state_dict().items()}
            now = time.monotonic()
            validation = Validation(share, loss, error, now - started, blocks)
            state.validations.append(validation)
            needed = writes and (share < 1 or job.trial is None)
            if needed and now - saved >= SECONDS_BETWEEN_CHECKPOINTS:
                saved, validation = now, replace(validation, checkpoint=state.dump(trainers))
            yield validation
        last = state.dump(trainers) if writes and job.can_become_final else b""
        model.load_state_dict(state.best)
        return last


def _check_finite(share: float, loss: float, error: float) -> None:
    if not math.isfinite(loss + error):
        raise FloatingPointError(f"at {share:.0%} the loss is {loss:.3g} and the score {error:.3g}")


def _describe(error: Exception) -> str:
    """Describe an error in one line. On a CPU, torch reports lack of memory as `RuntimeError`."""
    cause, first = error.__cause__ or error, str(error).strip().partition("\n")[0]
    if isinstance(cause, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error):
        return f"ran out of memory: {first}".removesuffix(": ")
    named = first if isinstance(error, ModelError) else f"{type(error).__name__}: {first}"
    return named.removesuffix(": ")
