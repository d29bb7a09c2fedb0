"""Forecasts to look at: in the scenes' own coordinates, with the error of each future."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Floats, Scenes, rows_of
from shiftlab.evaluation.sampling import forecast
from shiftlab.metrics.registry import Metric, Outcome, joint_ade
from shiftlab.metrics.scorer import Sample, Scorer
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster


@dataclass(frozen=True)
class Examples:
    scenes: Scenes
    paths: Floats
    """[K, A, T, 2]"""
    errors: Floats
    """[K, S]: the metric of each future on its own, as a mean over each scene's agents."""

    @classmethod
    def of(cls, sample: Sample, scenes: Scenes, k: int, metric: Metric = joint_ade) -> Examples:
        with repeatable():
            paths = forecast(sample, batch := Batch.of([scenes]), k).paths
        by_agent = [metric.by_agent(Outcome(Forecast(one[None]), batch)) for one in paths]
        errors = batch.past.scene_mean(torch.stack(by_agent, 1).double()).T
        moves = (paths - batch.past.positions[:, -1:]).numpy()
        return cls(scenes, moves + scenes.positions[:, scenes.observe - 1, None], errors.numpy())

    @classmethod
    def scored(cls, model: Forecaster, scenes: Scenes, best_of: int, scorer: Scorer) -> Examples:
        """Return the forecasts that a scorer looks at."""
        sampler = scorer.sampler
        return cls.of(sampler.method(model), scenes, sampler.count(best_of), scorer.metric)

    def __getitem__(self, index: int) -> Examples:
        """Return those of one scene."""
        rows = rows_of(self.scenes.sizes, one := np.array([index]))
        return Examples(self.scenes.select(one), self.paths[:, rows], self.errors[:, one])

    @property
    def best(self) -> Floats:
        """[A, T, 2]: of one scene, the future with the least error."""
        return np.asarray(self.paths[self.errors.argmin()])
