"""Do models from different seeds find the same latents, and what does each latent hold?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from shiftlab.core.devices import repeatable
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Floats, Scenes
from shiftlab.evaluation.sampling import slices
from shiftlab.evaluation.scoring import score
from shiftlab.metrics import correlation
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import LatentForecaster, Posterior
from shiftlab.storage.tables import Row, rows

AGENTS = 2000
"""Each domain is thinned to about this many."""
DRAWS = 20
"""From each posterior, for the MCC of GCRL's authors."""


class Cases:
    """The agents of several domains. Maps are fitted on each domain's first half of scenes."""

    def __init__(self, domains: Mapping[Domain, Scenes], device: torch.device) -> None:
        parts = [scenes.thinned(AGENTS) for scenes in domains.values()]
        if min(map(len, parts)) < 2:
            raise ShiftlabError("Identifying latents takes two validation and test scenes a domain")
        self.names = list(map(str, domains))
        self.batch = Batch.of(parts, device)
        self.domain = self.batch.domain.cpu().numpy()
        self.fit = np.concatenate(
            [np.repeat(np.arange(len(p)) < len(p) / 2, p.sizes) for p in parts]
        )
        amounts = [dict(domain.shifts) for domain in domains]
        self.factors = {
            name: np.array([each[name] for each in amounts])[self.domain, None]
            for name in amounts[0]
            if all(name in each for each in amounts) and len({each[name] for each in amounts}) > 1
        }
        """For each shift that tells these domains apart, every agent's amount, [A, 1]."""


@dataclass(frozen=True)
class Latents:
    """What one model makes of some cases, by latent."""

    means: dict[str, Floats]
    """[A, D]"""
    draws: dict[str, Floats]
    """[A * DRAWS, D]"""

    @classmethod
    def of(cls, model: LatentForecaster, cases: Cases, seed: int = 0) -> Latents:
        means: dict[str, list[Tensor]] = {}
        draws: dict[str, list[Tensor]] = {}
        with repeatable(seed), torch.no_grad():
            for part in slices(cases.batch, 1):
                for name, posterior in model.posteriors(part.past).items():
                    means.setdefault(name, []).append(posterior.mean)
                    drawn, _ = posterior.draw(DRAWS, part.past)
                    draws.setdefault(name, []).append(drawn.flatten(0, 1))
        return cls(_joined(means), _joined(draws))


def examine(
    models: Mapping[int, LatentForecaster], known: Cases, tested: Cases, best_of: int
) -> list[Row]:
    """Return the rows of `probes.csv` for one model's seeds, but for its name."""
    latents = {seed: Latents.of(model, known, seed) for seed, model in models.items()}
    found: list[Row] = []
    for seed, model in models.items():
        own, new = latents[seed], Latents.of(model, tested, seed)
        others = [each for each in latents.values() if each is not own]
        whole, pooled = score(model.diverse, known.batch, best_of), _pooled(own)
        for name, mean in own.means.items():
            values = _agreement(own, others, name, known) | _contents(mean, known)
            values |= {f"{key}@test": r2 for key, r2 in _contents(new.means[name], tested).items()}
            alone = score(partial(_from_one_latent, model, name, pooled), known.batch, best_of)
            for label, scores in (("alone", alone), ("all", whole)):
                values |= {f"{key}@{label}": scores[key] for key in map(str, Scorer().family())}
            found += rows(values, seed=seed, input="latent", name=name)
    return found


def _agreement(ours: Latents, others: list[Latents], name: str, cases: Cases) -> dict[str, float]:
    """Return each kind of MCC of a latent, as a mean over the models of the other seeds."""
    if not others:
        return {}
    drawn = [(ours.draws[name], other.draws[name]) for other in others]
    means = [(ours.means[name], other.means[name]) for other in others]
    return {
        "weak_mcc@paper": fmean(correlation.fitted_mcc(*pair) for pair in drawn),
        "strong_mcc@paper": fmean(correlation.signed_mcc(*pair) for pair in drawn),
        "weak_mcc": fmean(correlation.weak_mcc(*pair, cases.fit) for pair in means),
        "strong_mcc": fmean(correlation.strong_mcc(*pair) for pair in means),
    }


def _contents(mean: Floats, cases: Cases) -> dict[str, float]:
    """Return how well an affine map of a latent tells the domain, and the amount of each shift."""
    truths = dict(cases.factors)
    if len(cases.names) > 1:
        truths["domain"] = np.eye(len(cases.names))[cases.domain]
    return {
        f"r2_{name}": correlation.explained(mean, each, cases.fit) for name, each in truths.items()
    }


def _pooled(latents: Latents) -> dict[str, Floats]:
    """Return the mean and the log deviation [2, D] of each latent over all agents."""
    return {n: np.stack([d.mean(0), np.log(d.std(0))]) for n, d in latents.draws.items()}


def _from_one_latent(
    model: LatentForecaster, kept: str, pooled: dict[str, Floats], past: Past, k: int
) -> Forecast:
    """Forecast with every other latent the same for all agents."""
    swap = {
        name: Posterior(*past.positions.new_tensor(both)[:, None].expand(-1, len(past.origin), -1))
        for name, both in pooled.items()
        if name != kept
    }
    return Forecast.of(model.diverse(past, k, swap))


def _joined(parts: dict[str, list[Tensor]]) -> dict[str, Floats]:
    return {name: torch.cat(each).double().cpu().numpy() for name, each in parts.items()}
