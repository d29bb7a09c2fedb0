"""Identifiability: whether seeds learn the same latents, and what each latent encodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Self

import numpy as np
import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Flags, Floats, Scenes
from shiftlab.evaluation.sampling import slices
from shiftlab.evaluation.scoring import score
from shiftlab.metrics.correlation import fitted_mcc, held_out_r2, signed_mcc, strong_mcc, weak_mcc
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import LatentForecaster, Posterior
from shiftlab.storage.tables import Row, rows

AGENTS = 2000
"""Each domain is subsampled to about this many agents."""
DRAWS = 20
"""Samples from each posterior, for the MCC of GCRL's authors."""


class LabelledAgents:
    """Scored agents with their domains. `fit` marks those in each domain's first half."""

    def __init__(self, domains: Mapping[Domain, Scenes], device: torch.device) -> None:
        parts = [scenes.subsample(AGENTS) for scenes in domains.values()]
        if min(map(len, parts)) < 2:
            raise ShiftlabError("Identifying latents takes two validation and test scenes a domain")
        self.names = list(map(str, domains))
        self.batch = Batch.of(parts, device)
        self.domain = self.batch.domain[self.batch.scored].cpu().numpy()
        first_halves = [np.repeat(np.arange(len(p)) < len(p) / 2, p.scored_sizes) for p in parts]
        self.fit = np.concatenate(first_halves)
        amounts = [dict(domain.shifts) for domain in domains]
        self.factors = {
            name: np.array([each[name] for each in amounts])[self.domain, None]
            for name in amounts[0]
            if all(name in each for each in amounts) and len({each[name] for each in amounts}) > 1
        }
        """Every agent's amount [A, 1] of each shift that varies between these domains."""


@dataclass(frozen=True)
class Latents:
    """One model's posteriors for some agents, by the latent's name."""

    means: dict[str, Floats]
    """[A, D]"""
    draws: dict[str, Floats]
    """[A * DRAWS, D]"""

    @classmethod
    def of(cls, model: LatentForecaster, agents: LabelledAgents, seed: int = 0) -> Self:
        means: dict[str, list[Tensor]] = {}
        draws: dict[str, list[Tensor]] = {}
        with repeatable(seed), torch.no_grad():
            for part in slices(agents.batch, 1):
                for name, posterior in model.posteriors(part.past).items():
                    means.setdefault(name, []).append(posterior.mean[part.scored])
                    drawn, _ = posterior.draw(DRAWS, part.past)
                    draws.setdefault(name, []).append(drawn[part.scored].flatten(0, 1))
        return cls(_joined(means), _joined(draws))

    def project(self, name: str, means: Floats) -> Floats:
        """Project means [A, D] onto the first two principal axes of this latent, to [A, 2]."""
        centre = self.means[name].mean(0)
        axes = np.linalg.svd(self.means[name] - centre, full_matrices=False).Vh[:2]
        return np.pad((means - centre) @ axes.T, ((0, 0), (0, 2 - len(axes))))


def identifiability_rows(
    models: Mapping[int, LatentForecaster], validation: LabelledAgents, test: LabelledAgents, k: int
) -> list[Row]:
    """Return the rows of `probes.csv` for one model's seeds, without the column `model`."""
    latents = {seed: Latents.of(model, validation, seed) for seed, model in models.items()}
    found: list[Row] = []
    for seed, model in models.items():
        own, tested = latents[seed], Latents.of(model, test, seed)
        others = [each for each in latents.values() if each is not own]
        with_all, pooled = score(model.diverse, validation.batch, k), _pooled(own)
        for name, mean in own.means.items():
            values = _mcc_scores(own, others, name, validation.fit) | _r2_scores(mean, validation)
            values |= _r2_scores(tested.means[name], test, "@test")
            alone = score(partial(_from_one_latent, model, name, pooled), validation.batch, k)
            for label, scores in (("alone", alone), ("all", with_all)):
                values |= {f"{key}@{label}": scores[key] for key in map(str, Scorer().family())}
            found += rows(values, seed=seed, input="latent", name=name)
    return found


def _mcc_scores(own: Latents, others: list[Latents], name: str, fit: Flags) -> dict[str, float]:
    """Return each kind of MCC of a latent, averaged over the models of the other seeds."""
    if not others:
        return {}
    drawn = [(own.draws[name], other.draws[name]) for other in others]
    means = [(own.means[name], other.means[name]) for other in others]
    return {
        "weak_mcc@paper": fmean(fitted_mcc(*pair) for pair in drawn),
        "strong_mcc@paper": fmean(signed_mcc(*pair) for pair in drawn),
        "weak_mcc": fmean(weak_mcc(*pair, fit) for pair in means),
        "strong_mcc": fmean(strong_mcc(*pair) for pair in means),
    }


def _r2_scores(mean: Floats, agents: LabelledAgents, suffix: str = "") -> dict[str, float]:
    """Return the R² of affine maps from a latent to the domain and to each shift's amount."""
    targets = dict(agents.factors)
    if len(agents.names) > 1:
        targets["domain"] = np.eye(len(agents.names))[agents.domain]
    return {f"r2_{n}{suffix}": held_out_r2(mean, each, agents.fit) for n, each in targets.items()}


def _pooled(latents: Latents) -> dict[str, Floats]:
    """Return the mean and the log deviation [2, D] of each latent over all agents."""
    return {n: np.stack([d.mean(0), np.log(d.std(0))]) for n, d in latents.draws.items()}


def _from_one_latent(
    model: LatentForecaster, kept: str, pooled: dict[str, Floats], past: Past, k: int
) -> Forecast:
    """Forecast from the latent `kept` alone: all agents share the others' pooled posteriors."""
    swap = {
        name: Posterior(*past.positions.new_tensor(both)[:, None].expand(-1, len(past.origin), -1))
        for name, both in pooled.items()
        if name != kept
    }
    return Forecast.of(model.diverse(past, k, swap))


def _joined(parts: dict[str, list[Tensor]]) -> dict[str, Floats]:
    return {name: torch.cat(each).double().cpu().numpy() for name, each in parts.items()}
