"""The scenes that a model forecasts best and worst."""

from dataclasses import dataclass

import numpy as np

from shiftlab.analysis.results import Results
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.scenes import Ints, Scenes
from shiftlab.evaluation.examples import Examples
from shiftlab.metrics.scorer import Scorer
from shiftlab.storage.splits import joined_name
from shiftlab.storage.weights import open_model

SHOWN, CANDIDATE_AGENTS = 3, 2000


@dataclass(frozen=True)
class Extremes:
    description: str
    best: list[Examples]
    """Chosen from the half of the scenes in which agents move most."""
    worst: list[Examples]


def extreme_scenes(results: Results, model: str) -> Extremes:
    """Find the best and worst scenes of a model's first seed, in its worst sweep domain."""
    errors, name = results.errors[model], results.plans[model].name
    sources = {
        joined_name(split.holdout, domain): (split.run, domain)
        for split in results.splits
        if model == split.prefix + name and name in split.run.trained()
        for domain in split.run.manifest["test_domains"]
    }
    if not (scored := [domain for domain in sources if domain in errors]):
        raise ShiftlabError(
            f"The run has no weights of {model}, or only old scores in its own domains"
        )
    run, domain = sources[shown := max(scored, key=lambda domain: errors[domain].mean)]
    seed, scorer = run.trained()[name][0], results.scorer
    forecaster, dataset = open_model(run, name, run.model_path(name, seed)), run.load_data()
    tested = dataset.test(next(each for each in dataset.test_domains if str(each) == domain))
    scenes = tested.subsample(CANDIDATE_AGENTS)
    joint = Scorer(sampler=scorer.sampler)  # a picture shows futures of whole scenes
    sample, k = joint.method(forecaster), scorer.sampler.count(results.best_of)
    examples = Examples.of(sample, scenes, k, scorer.metric)
    tracks = scenes.whole().positions
    moves = tracks[:, -1] - tracks[:, scenes.observe - 1]
    motion = examples.scene_mean(np.linalg.norm(moves, axis=1))
    order = np.argsort(examples.errors.min(0))
    among = f", among {len(scenes):,} of its {len(tested):,} scenes" * (scenes is not tested)
    return Extremes(
        f"{model}, seed {seed}, in {shown}{among}",
        [examples[i] for i in _non_overlapping(scenes, order[motion[order] >= np.median(motion)])],
        [examples[i] for i in _non_overlapping(scenes, order[::-1])],
    )


def _non_overlapping(scenes: Scenes, order: Ints) -> list[int]:
    """Return the first few scenes that share no frame, so that they show different events."""
    chosen: list[int] = []
    while len(order) and len(chosen) < SHOWN:
        chosen.append(int(order[0]))
        order = order[~scenes.overlaps(scenes.select(order[:1]))[order]]
    return chosen
