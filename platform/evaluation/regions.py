"""The metrics of regions: coverage, area and the NLL of the end point."""

import math
from collections.abc import Mapping

import numpy as np

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Floats, Ints, Scenes
from shiftlab.evaluation.calibrating import calibration_of, mixtures, seen_future, traits_of
from shiftlab.metrics.groups import EVERYONE, KIND, UNKNOWN, Group
from shiftlab.metrics.regions import AREA, COVERED, COVERED_ERROR, END_NLL
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.uncertainty.coverage import COVERAGE
from shiftlab.uncertainty.mixture import Mixture
from shiftlab.uncertainty.regions import Regions

QUICK_AREA_POINTS = 256
"""So few points measure each region. Their errors cancel in the mean over agents."""
BLOCK_WINDOWS = 2
"""Stretches of a recording that last so many windows are taken to be independent."""
LAST = slice(-1, None)


def score_regions(
    model: Forecaster, scenes: Scenes, batch: Batch, k: int, seed: int
) -> dict[str, float]:
    """Return `region_means` for a model, if it has a calibration. `batch` holds the `scenes`."""
    if (calibration := calibration_of(model)) is None:
        return {}
    found = []
    with repeatable(seed):
        for arrays, part in mixtures(model, batch, k):
            scored = part.scored.cpu().numpy()
            thresholds = calibration.thresholds(calibration.groups(*traits_of(part)))[scored]
            mixture = calibration.mixture(**arrays).only(scored, LAST)
            found.append(regions_by_agent(mixture, seen_future(part)[scored], thresholds))
    by_agent = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    return region_means(by_agent, scenes)


def regions_by_agent(
    mixture: Mixture, future: Floats, thresholds: Floats, points: int = QUICK_AREA_POINTS
) -> dict[str, Floats]:
    """Return each metric [A], from the last step of a future [A, T, 2] and thresholds [A, T]."""
    regions, end = Regions(mixture.only(steps=LAST), thresholds[:, LAST]), future[:, LAST]
    nll = -regions.mixture.log_density(end)
    covered = np.where(np.isnan(nll), np.nan, regions.contains(end))
    values = {COVERED: covered, AREA: regions.area_from(points), END_NLL: nll}
    return {name: each[:, 0] for name, each in values.items()}


def region_means(
    by_agent: Mapping[str, Floats], scenes: Scenes, protocol: Group = EVERYONE
) -> dict[str, float]:
    """Average `regions_by_agent` of the scored agents: all, and those of each kind.

    Returns the means and the coverage's standard error, by their names in `results.csv`.
    """
    groups = {EVERYONE: np.ones(scenes.scored_agents, bool)}
    if scenes.kind is not None and scenes.kinds:
        kinds = scenes.kind if scenes.scored is None else scenes.kind[scenes.scored]
        groups |= {
            Group(KIND, kind or UNKNOWN): kinds == kind for kind in np.unique(kinds).tolist()
        }
    blocks, scores = _blocks(scenes), dict[str, float]()
    for group, agents in groups.items():
        means = {name: float(each[agents].mean()) for name, each in by_agent.items()}
        means[COVERED_ERROR] = _standard_error(by_agent[COVERED][agents], blocks[agents])
        scores |= {group.name(protocol.name(name)): mean for name, mean in means.items()}
    return scores


def _blocks(scenes: Scenes) -> Ints:
    """Return a number for the stretch of a recording that each scored agent's window starts in."""
    _, recording = np.unique(scenes.recording, return_inverse=True)
    stretch = scenes.start // (BLOCK_WINDOWS * (scenes.observe + scenes.predict))
    return np.repeat(recording * (np.ptp(stretch) + 1) + stretch, scenes.scored_sizes)


def _standard_error(covered: Floats, blocks: Ints) -> float:
    """Return the error of a mean, clustered by blocks, since overlapping windows miss together.

    It counts one more block, of the mean size, in which all agents hit or miss together. So a few
    blocks that happen to agree do not pass for a precise figure.
    """
    _, block = np.unique(blocks, return_inverse=True)
    sums = np.bincount(block, covered - covered.mean()) / len(covered)
    return math.sqrt(sums @ sums + COVERAGE * (1 - COVERAGE) / len(sums) ** 2)
