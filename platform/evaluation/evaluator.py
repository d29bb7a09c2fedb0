"""Computes all test metrics of a model in a domain."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.evaluation.regions import score_regions
from shiftlab.evaluation.replay import score_replay
from shiftlab.evaluation.sampling import forecast, slices
from shiftlab.evaluation.scoring import groups_of, score_samplers
from shiftlab.evaluation.site import holds_memory, recalled_for
from shiftlab.metrics.collisions import collision_rate
from shiftlab.metrics.groups import EVERYONE, KIND
from shiftlab.metrics.mmd import ConditionalMmd, MmdEstimate
from shiftlab.metrics.registry import Outcome
from shiftlab.models.batch import Batch
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster
from shiftlab.storage.tables import Row, rows

ELBO_DRAWS = 100
MMD_SAMPLES = 10_000
"""MMD² takes quadratic time, so a larger test set is subsampled to about this many samples."""


class Evaluator:
    """Keeps one test domain on the device, and evaluates any number of models on it."""

    def __init__(
        self, dataset: Dataset, domain: Domain, best_of: int, device: torch.device
    ) -> None:
        self.domain, self.best_of, self.device = str(domain), best_of, device
        self._collision, scenes = dataset.collision, dataset.test(domain)
        self._scenes, self._batch = scenes, Batch.of([scenes], device)
        self.kinds = scenes.kinds
        self._replays = dataset.replay and scenes.timeline is not None
        self._sizes = self._batch.whole.past.sizes
        self._by_scene = bool(np.ptp(self._sizes) == 0)

    def as_seen_by(self, model: Forecaster) -> Hashable:
        """Return a key of all that a model's scores depend on here: not the channels it ignores."""
        ignored = model.ignored_channels()
        return self._tracks, *(each for name, each in self._channels.items() if name not in ignored)

    def evaluate(self, model: Forecaster, seed: int) -> tuple[dict[str, float], list[float]]:
        """Return the model's scores by their names in `results.csv`, and the influences on MMD²."""
        scenes = recalled_for(model, self._scenes)
        batch = self._batch if scenes is self._scenes else Batch.of([scenes], self.device)
        scores = score_samplers(model, batch, self.best_of, seed)
        scores |= score_regions(model, scenes, batch, self.best_of, seed)
        if self._replays:
            scores |= score_replay(model, self._scenes, self.best_of, seed, self.device)
        with repeatable(seed), torch.no_grad():
            scores |= self._likelihood(model) | self._sign_accuracy(model)
            mmd = self._estimate_mmd(model, batch)
            scores |= self._collisions(model, batch)
        if mmd is None:
            return scores, []
        scores["mmd2" if self._by_scene else "mmd2@agent"] = mmd.squared
        return scores, mmd.influence

    @cached_property
    def _tracks(self) -> Hashable:
        """A key of the protocol, and of the scenes without the values of their channels."""
        arrays = self._scenes.values_of("agent", "scene")
        hashed = tuple((name, _key(each)) for name, each in arrays.items() if name != "features")
        protocol = self.best_of, self._collision, self._replays, self._scenes.observe
        return protocol, hashed, tuple(self._scenes.values_of("shared").items())

    @cached_property
    def _channels(self) -> dict[str, Hashable]:
        features = self._scenes.features
        return {name: _key(features[..., n]) for n, name in enumerate(self._scenes.channels)}

    def _likelihood(self, model: Forecaster) -> dict[str, float]:
        """Return the negative ELBO of a scene: its mean and deviation over the draws."""
        totals = []
        for part in slices(self._batch.whole, ELBO_DRAWS):
            if (bounds := model.negative_elbo(part, ELBO_DRAWS)) is None:
                return {}
            totals.append(bounds.double().sum(0))
        means = torch.stack(totals).sum(0) / len(self._batch)
        return {"nll": means.mean().item(), "nll_sd": means.std().item()}

    def _sign_accuracy(self, model: Forecaster) -> dict[str, float]:
        """Return the share of charged pairs whose relation has the correct sign."""
        if self._scenes.charges is None:
            return {}
        charges, correct = self._batch.past.from_host(self._scenes.charges), []
        for part in slices(self._batch, self.best_of):
            found = model.relations(part.past)
            if found is None or not found.signed:
                return {}
            in_part, charges = charges.tensor_split([len(part.future)])
            attraction = -in_part[found.receiver] * in_part[found.sender]
            correct.append((found.weights[:, 0] * attraction > 0)[attraction != 0])
        pairs = torch.cat(correct)
        return {"sign_accuracy": pairs.double().mean().item()} if len(pairs) else {}

    def _collisions(self, model: Forecaster, batch: Batch) -> dict[str, float]:
        """Return the collision rates of the model's single forecast and of the true futures."""
        if (distance := self._collision) is None:
            return {}
        metric = collision_rate(distance)
        forecasts = {"": forecast(model.diverse, batch, 1), "@truth": Forecast(batch.future[None])}
        kinds = {g: own[batch.scored] for g, own in groups_of(batch).items() if g.by == KIND}
        scores = {}
        for suffix, each in forecasts.items():
            values = metric.by_agent(Outcome(each, batch).only(batch.scored)).double()
            for group, agents in ({EVERYONE: slice(None)} | kinds).items():
                scores[group.name(metric.name + suffix)] = values[agents].mean().item()
        return scores

    def _estimate_mmd(self, model: Forecaster, everyone: Batch) -> MmdEstimate | None:
        """`everyone` holds all test scenes, with what the model knows of their site."""
        batch = self._mmd_batch
        if len(batch if self._by_scene else batch.whole.future) < 4:
            return None
        if batch is self._batch:
            batch = everyone
        elif holds_memory(model):
            batch = Batch.of([recalled_for(model, self._mmd_scenes)], self.device)
        drawn = forecast(model.sample, batch, 1).only(batch.scored).paths[0]
        return self._mmd(self._mmd_samples(drawn)[self._mmd.half :])

    @cached_property
    def _mmd_scenes(self) -> Scenes:
        agents_per_sample = self._sizes[0] if self._by_scene else 1
        return self._scenes.subsample(MMD_SAMPLES * agents_per_sample)

    @cached_property
    def _mmd_batch(self) -> Batch:
        scenes = self._mmd_scenes
        return self._batch if scenes is self._scenes else Batch.of([scenes], self.device)

    @cached_property
    def _mmd(self) -> ConditionalMmd:
        pasts, futures = self._mmd_batch.whole.past.positions, self._mmd_batch.whole.future
        return ConditionalMmd(self._mmd_samples(pasts), self._mmd_samples(futures))

    def _mmd_samples(self, points: Tensor) -> Tensor:
        """Flatten [A, N, 2] to a row per scene, or per agent relative to its last position."""
        past = self._mmd_batch.whole.past
        if self._by_scene:
            return (points + past.origin[:, None]).view(len(past.sizes), -1)
        return (points - past.positions[:, -1:]).flatten(1)


def evaluate_all(
    evaluators: Iterable[Evaluator], models: Mapping[tuple[str, int], Forecaster]
) -> tuple[list[Row], list[Row]]:
    """Return the rows of `results.csv` and `influences.csv` for models by their name and seed.

    A model is scored once for all the domains that look the same to it.
    """
    results: list[Row] = []
    influences: list[Row] = []
    scored = {}
    for evaluator in evaluators:
        for (name, seed), model in models.items():
            if (case := (name, seed, evaluator.as_seen_by(model))) not in scored:
                scored[case] = evaluator.evaluate(model, seed)
            scores, blocks = scored[case]
            key = {"model": name, "seed": seed, "domain": evaluator.domain}
            results += rows(scores, **key)
            influences += [{**key, "block": n, "value": value} for n, value in enumerate(blocks)]
    return results, influences


def _key(array: NDArray[Any]) -> Hashable:
    """Return a small value that is equal only for equal arrays."""
    if array.dtype == object:
        return tuple(array)
    return array.dtype, array.shape, hashlib.sha256(array.ravel().data).digest()
