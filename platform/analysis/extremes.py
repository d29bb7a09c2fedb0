"""The scenes that a model forecasts best and worst."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftlab.analysis.results import Results
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.scenes import Ints, Scenes, offsets_of
from shiftlab.evaluation.examples import Examples
from shiftlab.storage.splits import joined_name
from shiftlab.storage.weights import open_model

SHOWN, CANDIDATE_AGENTS = 3, 2000


@dataclass(frozen=True)
class Extremes:
    description: str
    best: list[Examples]
    """From the half of the scenes that moves most."""
    worst: list[Examples]


def extreme_scenes(results: Results, model: str) -> Extremes:
    """Run a model's first seed in the worst of its sweep's test domains."""
    errors, name = results.errors[model], results.plans[model].name
    cases = {
        joined_name(part.place, domain): (part.run, domain)
        for part in results.parts
        if model == part.prefix + name and name in part.run.trained()
        for domain in part.run.manifest["test_domains"]
    }
    if not (known := [domain for domain in cases if domain in errors]):
        raise ShiftlabError(
            f"The run has no weights of {model}, or only old scores in its own domains"
        )
    run, domain = cases[shown := max(known, key=lambda domain: errors[domain].mean)]
    seed, scorer = run.trained()[name][0], results.scorer
    forecaster, dataset = open_model(run, name, run.model_path(name, seed)), run.load_data()
    tested = dataset.test(next(each for each in dataset.test_domains if str(each) == domain))
    scenes = tested.thinned(CANDIDATE_AGENTS)
    examples = Examples.scored(forecaster, scenes, results.best_of, scorer)
    moved = np.linalg.norm(
        scenes.positions[:, -1] - scenes.positions[:, scenes.observe - 1], axis=1
    )
    motion = np.add.reduceat(moved, offsets_of(scenes.sizes)[:-1]) / scenes.sizes
    order = np.argsort(examples.errors.min(0))
    among = f", among {len(scenes):,} of its {len(tested):,} scenes" * (scenes is not tested)
    return Extremes(
        f"{model}, seed {seed}, in {shown}{among}",
        [examples[i] for i in _apart(scenes, order[motion[order] >= np.median(motion)])],
        [examples[i] for i in _apart(scenes, order[::-1])],
    )


def _apart(scenes: Scenes, order: Ints) -> list[int]:
    """Take the first few that share no moment, or one event would fill the picture."""
    chosen: list[int] = []
    while len(order) and len(chosen) < SHOWN:
        chosen.append(int(order[0]))
        order = order[~scenes.overlaps(scenes.select(order[:1]))[order]]
    return chosen
