"""Adapt a copy of a model to a few scenes of a new domain: its site memory, weights and regions."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Scenes, members_of
from shiftlab.evaluation.calibrating import recalibrated
from shiftlab.evaluation.scoring import score_model
from shiftlab.evaluation.site import (
    forgetting,
    holds_memory,
    recalled_for,
    remembering,
    replayed_for,
)
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import NEW_DOMAIN, Batch
from shiftlab.models.forecaster import Forecaster, TuningBudget
from shiftlab.models.settings import Training
from shiftlab.training.trainer import fit

MEMORY = "memory"
"""The method that remembers the site's tracks, and changes no weight of the network."""
STANDARDISE = "standardise channels"
"""The choice of `default` that only fits the screened channels' statistics to the new scenes."""
MIN_GAIN = 0.01
"""That is enough if it lowers the held-out error by this share, and a brief tuning does not."""
SHORTENING = 3
"""A brief tuning has so many times fewer steps, at a learning rate that is higher by as much."""
HARM, NOISE = 0.01, 2.0
"""`default` keeps a site's tracks unless they raise the error of n held-out agents by a share of
more than HARM + NOISE / √n."""
HELD_OUT_AGENTS = 6000
type _Attempt = tuple[float, list[Forecaster]]
"""A method's held-out error, and its model for each fold."""


class Adapted(NamedTuple):
    model: Forecaster
    tuned: bool
    """Whether its weights have changed."""
    standardised: bool = False
    """Whether they were kept, and the statistics of its screened channels have changed."""


@dataclass(frozen=True)
class Adapter:
    """Adapts copies of one trained model."""

    source: Forecaster
    best_of: int
    device: torch.device
    seed: int = 0
    scorer: Scorer = field(default_factory=Scorer)
    one_site: bool = False
    """Whether the scenes are from the site that the model will be used at."""
    shortening: int = 1
    """Of each tuning. See `SHORTENING`."""

    def adapt(self, scenes: Scenes, method: str) -> Adapted:
        """Apply a method. `default` applies what lowers the error on held-out scenes."""
        if not len(scenes):
            return Adapted(self.source, False)
        if method == "default":
            return self._default(scenes)
        if method == MEMORY:
            return Adapted(remembering(self.source, scenes), False)
        return Adapted(self._tuned(scenes, method), True)

    def methods(self, scenes: Scenes) -> list[str]:
        return [*self.source.adaptable(), *[MEMORY] * self._can_remember(scenes), "scratch"]

    def _default(self, scenes: Scenes) -> Adapted:
        """Choose a memory and then the weights to tune, by two-fold cross-validation."""
        folds = [(own, other.subsample(HELD_OUT_AGENTS)) for own, other in two_folds(scenes)]

        def attempt(adapter: Adapter, method: str | None) -> _Attempt:
            models = [adapter._applied(own, method) for own, _ in folds]
            errors = (self._error(m, other) for m, (_, other) in zip(models, folds, strict=True))
            return np.nan_to_num(sum(errors), nan=math.inf), models

        memories = self._memories(scenes)
        tried = [attempt(adapter, None) for adapter in memories]
        least = min(error for error, _ in tried)
        allowed = least + abs(least) * (HARM + NOISE / math.sqrt(scenes.scored_agents))
        chosen = next(n for n, (error, _) in enumerate(tried) if error <= allowed)
        adapter, results = memories[chosen], dict[str | None, _Attempt]({None: tried[chosen]})

        def error_of(method: str | None, brief: bool = False) -> float:
            if brief:
                return attempt(replace(adapter, shortening=SHORTENING), method)[0]
            if method not in results:
                results[method] = attempt(adapter, method)
            return results[method][0]

        method = self._choose(error_of)
        model = adapter._applied(scenes, method)
        # Regions are calibrated on the errors of the folds' models, which have not seen them.
        for fold_model, (_, other) in zip(results[method][1], folds, strict=True):
            batch = Batch.of([recalled_for(fold_model, other)], self.device)
            model = recalibrated(model, fold_model, batch, self.best_of)
        return Adapted(model, method not in (None, STANDARDISE), method == STANDARDISE)

    def _choose(self, error_of: Callable[..., float]) -> str | None:
        """Return the method with the least held-out error, or None to change nothing.

        If the shift is in a screened channel alone, a `brief` tuning shows that, and is the last.
        """
        methods = self.source.default_among
        if methods and self.source.screened_channels():
            margin = MIN_GAIN * abs(error := error_of(STANDARDISE))
            if error + margin < error_of(None) and error - margin < error_of(
                methods[0], brief=True
            ):
                return STANDARDISE
            methods = (STANDARDISE, *methods)
        return min([None, *methods], key=error_of)

    def _can_remember(self, scenes: Scenes) -> bool:
        return self.one_site and self.source.uses_site_memory() and scenes.timeline is not None

    def _memories(self, scenes: Scenes) -> list[Adapter]:
        """Return adapters that add to the source's memory, replace it, and have none."""
        if not self._can_remember(scenes):
            return [self]
        fresh = replace(self, source=forgetting(self.source))
        return [*[self] * holds_memory(self.source), fresh, replace(fresh, one_site=False)]

    def _applied(self, scenes: Scenes, method: str | None) -> Forecaster:
        """Return the source with the scenes' tracks if it can hold them, and tuned by a method."""
        if not self._can_remember(scenes):
            return self._tuned(scenes, method, calibrate=True) if method else self.source
        from shiftlab.envs.tracks.replay import confined

        model = self.source
        if method:  # on precedents from earlier times alone, as in training
            model = self._tuned(replayed_for(model, confined(scenes)), method, calibrate=True)
        return remembering(model, scenes)

    def _error(self, model: Forecaster, scenes: Scenes) -> float:
        batch = Batch.of([recalled_for(model, scenes)], self.device)
        return score_model(model, batch, self.best_of, self.scorer) * len(scenes)

    def _tuned(self, scenes: Scenes, method: str, calibrate: bool = False) -> Forecaster:
        source, batch = self.source, Batch.of([scenes], self.device)
        trained = source.settings
        assert isinstance(trained, Training)
        steps, share = source.tuning_budgets.get(method, TuningBudget())
        steps, share = math.ceil(steps / self.shortening), share * self.shortening
        settings = Training(steps=steps, batch=trained.batch, lr=trained.lr * share, weight_decay=0)
        with repeatable(self.seed):
            if method == "scratch":
                shape = replace(source.shape, domains=1, kinds=scenes.kinds, pace=None)
                model = type(source)(trained, shape).to(self.device)
                model.prepare(batch.whole)
            else:
                model = copy.deepcopy(source)
            if calibrate:
                model.calibrate(batch.whole)
            if method == STANDARDISE:
                return model
            batch = replace(batch, domain=torch.full_like(batch.domain, NEW_DOMAIN))
            fit(model, batch, settings, model.adaptable().get(method))
        return model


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
