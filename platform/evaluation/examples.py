"""Example forecasts for figures, in the scenes' coordinates and with the error of each future."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Floats, Scenes, offsets_of, rows_of
from shiftlab.evaluation.sampling import forecast
from shiftlab.metrics.registry import DEFAULT_METRIC, Metric, Outcome
from shiftlab.metrics.scorer import Sample
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast

CANDIDATE_AGENTS = 1000


@dataclass(frozen=True)
class Examples:
    scenes: Scenes
    paths: Floats
    """[K, A, T, 2], of the scored agents. The others are only context."""
    errors: Floats
    """[K, S]: the metric of each future on its own, as a mean over each scene's scored agents."""

    @classmethod
    def of(cls, sample: Sample, scenes: Scenes, k: int, metric: Metric = DEFAULT_METRIC) -> Self:
        with repeatable():
            paths = forecast(sample, batch := Batch.of([scenes]), k).only(batch.scored).paths
        batch, now = batch.only(batch.scored), scenes.whole().positions[:, scenes.observe - 1]
        by_agent = [metric.by_agent(Outcome(Forecast(one[None]), batch)) for one in paths]
        errors = batch.past.scene_mean(torch.stack(by_agent, 1).double()).T
        moves = (paths - batch.past.positions[:, -1:]).numpy()
        return cls(scenes, moves + now[:, None], errors.numpy())

    def __getitem__(self, index: int) -> Self:
        """Return the forecasts of one scene."""
        rows = rows_of(self.scenes.scored_sizes, one := np.array([index]))
        return type(self)(self.scenes.select(one), self.paths[:, rows], self.errors[:, one])

    @property
    def best(self) -> Floats:
        """The future [A, T, 2] with the least error. There must be only one scene."""
        return np.asarray(self.paths[self.errors.argmin()])

    @property
    def spread(self) -> Floats:
        """[A, T]: the mean distance of the futures from their mean."""
        return np.asarray(np.linalg.norm(self.paths - self.paths.mean(0), axis=-1).mean(0))

    def scene_mean(self, values: Floats) -> Floats:
        """Average [A] over the scored agents of each scene, to [S]."""
        sizes = self.scenes.scored_sizes
        return np.add.reduceat(values, offsets_of(sizes)[:-1]) / sizes


def most_multimodal(sample: Sample, scenes: Scenes, k: int) -> Examples:
    """Return the scene whose forecasts end furthest apart, among those with the fewest agents."""
    small = np.flatnonzero(scenes.sizes <= np.quantile(scenes.sizes, 0.25))
    examples = Examples.of(sample, scenes.select(small).subsample(CANDIDATE_AGENTS), k)
    return examples[int(examples.scene_mean(examples.spread[:, -1]).argmax())]
