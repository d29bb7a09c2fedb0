"""Everything that is measured of a model in a test domain."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import Domain
from shiftlab.evaluation.sampling import forecast, slices
from shiftlab.evaluation.scoring import score_samplers
from shiftlab.metrics.collisions import collision_rate
from shiftlab.metrics.mmd import ConditionalMmd, Discrepancy
from shiftlab.metrics.registry import Outcome
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster
from shiftlab.storage.tables import Row, rows

ELBO_DRAWS = 100
MMD_CASES = 10_000
"""MMD² costs the square of the cases, so a larger test set is thinned to about this many."""


class Evaluator:
    """One test domain on the device, for one model after another."""

    def __init__(
        self, dataset: Dataset, domain: Domain, best_of: int, device: torch.device
    ) -> None:
        self.domain, self.best_of, self.device = str(domain), best_of, device
        self._collision, scenes = dataset.collision, dataset.test(domain)
        self._scenes, self._batch = scenes, Batch.of([scenes], device)
        self._by_scene = bool(np.ptp(scenes.sizes) == 0)

    def evaluate(self, model: Forecaster, name: str, seed: int) -> tuple[list[Row], list[Row]]:
        """Return the model's rows of `results.csv` and of `influences.csv`."""
        key = {"model": name, "seed": seed, "domain": self.domain}
        scores = score_samplers(model, self._batch, self.best_of, seed)
        with repeatable(seed), torch.no_grad():
            scores |= self._likelihood(model) | self._signs(model)
            found = self._discrepancy(model)
            scores |= self._collisions(model)
        if found is None:
            return rows(scores, **key), []
        scores["mmd2" if self._by_scene else "mmd2@agent"] = found.squared
        blocks = [{**key, "block": n, "value": value} for n, value in enumerate(found.influence)]
        return rows(scores, **key), list(blocks)

    def _likelihood(self, model: Forecaster) -> dict[str, float]:
        """Return the negative ELBO of a scene: its mean and deviation over the draws."""
        totals = []
        for part in slices(self._batch, ELBO_DRAWS):
            if (bounds := model.negative_elbo(part, ELBO_DRAWS)) is None:
                return {}
            totals.append(bounds.double().sum(0))
        means = torch.stack(totals).sum(0) / len(self._batch)
        return {"nll": means.mean().item(), "nll_sd": means.std().item()}

    def _signs(self, model: Forecaster) -> dict[str, float]:
        """Return the share of charged pairs whose relation has the right sign."""
        if self._scenes.charges is None:
            return {}
        charges, right = self._batch.past.from_host(self._scenes.charges), []
        for part in slices(self._batch, self.best_of):
            found = model.relations(part.past)
            if found is None or not found.signed:
                return {}
            own, charges = charges.tensor_split([len(part.future)])
            attraction = -own[found.receiver] * own[found.sender]
            right.append((found.weights[:, 0] * attraction > 0)[attraction != 0])
        pairs = torch.cat(right)
        return {"sign_accuracy": pairs.double().mean().item()} if len(pairs) else {}

    def _collisions(self, model: Forecaster) -> dict[str, float]:
        """Return the share of agents whose single forecast runs into another's, and the truth's."""
        if (distance := self._collision) is None:
            return {}
        metric, batch = collision_rate(distance), self._batch
        forecasts = {"": forecast(model.diverse, batch, 1), "@truth": Forecast(batch.future[None])}
        return {
            metric.name + suffix: metric.by_agent(Outcome(each, batch)).double().mean().item()
            for suffix, each in forecasts.items()
        }

    def _discrepancy(self, model: Forecaster) -> Discrepancy | None:
        batch = self._thinned
        if len(batch if self._by_scene else batch.future) < 4:
            return None
        drawn = forecast(model.sample, batch, 1).paths[0]
        return self._mmd(self._cases(drawn)[self._mmd.half :])

    @cached_property
    def _thinned(self) -> Batch:
        scenes = self._scenes.thinned(MMD_CASES * (self._scenes.sizes[0] if self._by_scene else 1))
        return self._batch if scenes is self._scenes else Batch.of([scenes], self.device)

    @cached_property
    def _mmd(self) -> ConditionalMmd:
        batch = self._thinned
        return ConditionalMmd(self._cases(batch.past.positions), self._cases(batch.future))

    def _cases(self, points: Tensor) -> Tensor:
        """Flatten [A, N, 2] to a row for each scene, or for each agent from where it last stood."""
        past = self._thinned.past
        if self._by_scene:
            return (points + past.origin[:, None]).view(len(past.sizes), -1)
        return (points - past.positions[:, -1:]).flatten(1)
