"""Fine-tune a copy of a model on a few scenes of a new domain."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Scenes, members_of
from shiftlab.evaluation.scoring import score_model
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import NEW_DOMAIN, Batch
from shiftlab.models.forecaster import Forecaster, TuningBudget
from shiftlab.models.settings import Training
from shiftlab.training.trainer import fit


@dataclass(frozen=True)
class Adapter:
    """Adapts copies of one trained model."""

    source: Forecaster
    best_of: int
    device: torch.device
    seed: int = 0
    scorer: Scorer = field(default_factory=Scorer)

    def adapt(self, scenes: Scenes, method: str) -> Forecaster:
        """Return the adapted model. `default` keeps the source unless held-out scenes improve."""
        if not len(scenes):
            return self.source
        if method != "default":
            return self._tuned(scenes, method)
        gains = self._gains(scenes)
        best = max(gains, key=gains.__getitem__)
        return self._tuned(scenes, best, calibrate=True) if gains[best] > 0 else self.source

    def _gains(self, scenes: Scenes) -> dict[str, float]:
        """Return each candidate method's gain over the source, by two-fold cross-validation."""
        gains = dict.fromkeys(self.source.default_among, 0.0)
        for tuning, held_out in two_folds(scenes):
            batch = Batch.of([held_out], self.device)
            before = score_model(self.source, batch, self.best_of, self.scorer)
            for method in gains:
                model = self._tuned(tuning, method, calibrate=True)
                after = score_model(model, batch, self.best_of, self.scorer)
                gains[method] += (before - after) * len(held_out)
        return {method: -math.inf if math.isnan(gain) else gain for method, gain in gains.items()}

    def _tuned(self, scenes: Scenes, method: str, calibrate: bool = False) -> Forecaster:
        source, batch = self.source, Batch.of([scenes], self.device)
        trained = source.settings
        assert isinstance(trained, Training)
        steps, share = source.tuning_budgets.get(method, TuningBudget())
        settings = Training(steps=steps, batch=trained.batch, lr=trained.lr * share, weight_decay=0)
        with repeatable(self.seed):
            if method == "scratch":
                shape = replace(source.shape, domains=1, kinds=scenes.kinds)
                model = type(source)(trained, shape).to(self.device)
                model.prepare(batch.whole)
            else:
                model = copy.deepcopy(source)
            if calibrate:
                model.calibrate(batch.whole)
            batch = replace(batch, domain=torch.full_like(batch.domain, NEW_DOMAIN))
            fit(model, batch, settings, model.adaptable().get(method))
        return model


def methods_of(model: Forecaster) -> list[str]:
    return [*model.adaptable(), "scratch"]


def two_folds(scenes: Scenes) -> Iterator[tuple[Scenes, Scenes]]:
    """Yield two folds, each as scenes to tune on and held-out scenes, with no frame in common.

    Each recording is cut in the middle of its scenes, so both folds see every place.
    """
    scenes = scenes.select(np.lexsort((scenes.start, scenes.recording)))
    _, counts = np.unique(scenes.recording, return_counts=True)
    _, rank = members_of(counts)
    early = rank < np.repeat((counts + np.arange(len(counts)) % 2) // 2, counts)
    for side in (early, ~early):
        held_out = scenes.select(np.flatnonzero(side))
        tuning = scenes.select(np.flatnonzero(~scenes.overlaps(held_out)))
        if len(tuning) and len(held_out):
            yield tuning, held_out
