"""Carries out jobs in this process."""

from __future__ import annotations

import math
import traceback
from collections.abc import Generator, Iterator
from functools import cached_property
from statistics import fmean

import torch

from shiftlab.envs.dataset import Dataset
from shiftlab.envs.scenes import Scenes
from shiftlab.evaluation.exam import Exam
from shiftlab.evaluation.metrics import score
from shiftlab.evaluation.probes import probe
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.forecaster import Forecaster, Shape
from shiftlab.models.settings import Training
from shiftlab.runs.tables import Row
from shiftlab.runs.weights import dump_model
from shiftlab.training.device import default_device, repeatable
from shiftlab.training.jobs import CHECKS, Broken, Check, Event, Finished, Job
from shiftlab.training.loop import fit

VALIDATION_AGENTS = 6000
"""Each domain's validation scenes are thinned to about this many, so that a check stays cheap."""


class Workbench:
    """Holds a data set on the device, for one job after another."""

    def __init__(self, dataset: Dataset, best_of: int) -> None:
        self.dataset, self.best_of, self.device = dataset, best_of, default_device()

    @cached_property
    def _train(self) -> Batch:
        return Batch.of(list(self.dataset.train.values()), self.device)

    @cached_property
    def _validation_scenes(self) -> list[Scenes]:
        return [scenes.thinned(VALIDATION_AGENTS) for scenes in self.dataset.validation.values()]

    @cached_property
    def _validation(self) -> list[Batch]:
        return [Batch.of([scenes], self.device) for scenes in self._validation_scenes]

    @cached_property
    def _pooled_validation(self) -> Batch:
        return Batch.of(self._validation_scenes, self.device)

    @cached_property
    def _exams(self) -> list[Exam]:
        dataset = self.dataset
        return [
            Exam(str(d), dataset.test(d), self.best_of, self.device) for d in dataset.test_domains
        ]

    def work(self, job: Job) -> Generator[Event, None, None]:
        """Yield checks, and last a `Finished` or a `Broken`."""
        try:
            with repeatable(job.seed):
                yield from self._work(job)
        except FloatingPointError as error:
            yield Broken("diverged", str(error))
        except Exception as error:
            yield Broken("failed", f"{type(error).__name__}: {error}", traceback.format_exc())

    def _work(self, job: Job) -> Iterator[Event]:
        shape = Shape.of(list(self.dataset.train.values()))
        model = MODELS[job.kind].build(job.settings, shape).to(self.device).eval()
        model.prepare(self._train)
        if isinstance(model.settings, Training):
            yield from self._fit_and_keep_best(model, model.settings)
        if job.trial is not None:
            yield Finished()
            return

        results: list[Row] = []
        influences: list[Row] = []
        for exam in self._exams:
            scores, blocks = exam.take(model, job.model, job.seed)
            results += scores
            influences += blocks
        probes: list[Row] = [
            {"model": job.model, "seed": job.seed, **row}
            for row in probe(model, self._pooled_validation, self.best_of)
        ]
        yield Finished(dump_model(model, job.kind), results, probes, influences)

    def _fit_and_keep_best(self, model: Forecaster, settings: Training) -> Iterator[Check]:
        best = math.inf
        weights: dict[str, torch.Tensor] = {}
        for stage in fit(model, self._train, settings, CHECKS):
            scores = [score(model.diverse, part, self.best_of) for part in self._validation]
            mean = fmean(result["joint_ade"] for result in scores)
            if not math.isfinite(stage.loss + mean):
                raise FloatingPointError(
                    f"at {stage.share:.0%} the loss is {stage.loss:.3g} and the score {mean:.3g}"
                )
            if mean < best:
                best, weights = mean, {k: v.clone() for k, v in model.state_dict().items()}
            yield Check(stage.share, stage.loss, mean)
        model.load_state_dict(weights)
