"""Tune a copy of a model on a few scenes of a new domain."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from shiftlab.envs.scenes import Scenes, members_of
from shiftlab.evaluation.metrics import score
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.models.settings import Training
from shiftlab.training.device import repeatable
from shiftlab.training.loop import fit

GENTLE = (40, 0.05)
"""Steps, and the learning rate as a share of the one that the model was trained with."""
FULL = (120, 0.3)
"""For `full`, which has more to repair. It gets as many steps as the three fits of `default`."""


@dataclass(frozen=True)
class Adapter:
    """Adapts one trained model, which it never changes."""

    source: Forecaster
    best_of: int
    device: torch.device
    seed: int = 0

    def adapt(self, scenes: Scenes, method: str) -> Forecaster:
        """Return the adapted model. `default` keeps the source unless tuning is seen to help."""
        if not len(scenes) or (method == "default" and not self._helps(scenes)):
            return self.source
        return self._tuned(scenes, method)

    def _helps(self, scenes: Scenes) -> bool:
        """Tune on each half of the scenes, and compare with the source on the other half."""
        gain = 0.0
        for tuning, held_out in halves(scenes):
            batch = Batch.of([held_out], self.device)
            before, after = (
                score(model.diverse, batch, self.best_of)["joint_ade"]
                for model in (self.source, self._tuned(tuning, "default"))
            )
            gain += (before - after) * len(held_out)
        return gain > 0

    def _tuned(self, scenes: Scenes, method: str) -> Forecaster:
        model, batch = copy.deepcopy(self.source), Batch.of([scenes], self.device)
        trained = model.settings
        assert isinstance(trained, Training)
        steps, share = FULL if method == "full" else GENTLE
        settings = Training(steps=steps, batch=trained.batch, lr=trained.lr * share, weight_decay=0)
        with repeatable(self.seed):
            if method == "default":
                model.calibrate(batch)
            fit(model, batch, settings, model.adaptable()[method])
        return model


def halves(scenes: Scenes) -> Iterator[tuple[Scenes, Scenes]]:
    """Yield scenes to tune on and scenes to judge by, twice. The two never share a moment.

    Each recording is cut in the middle of its scenes, so both halves see every place.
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
