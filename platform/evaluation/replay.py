"""The replay protocol in batches: what a stream would score on each recording of a domain."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from shiftlab.envs.scenes import Floats, Ints, Scenes, offsets_of
from shiftlab.envs.tracks.replay import recordings_of
from shiftlab.envs.tracks.segments import ROUNDING
from shiftlab.envs.tracks.timeline import GAP_INTERVALS
from shiftlab.evaluation.calibrating import calibration_of
from shiftlab.evaluation.inference import forecast_scenes
from shiftlab.evaluation.learner import DELAY, Issued, SiteLearner
from shiftlab.evaluation.regions import QUICK_AREA_POINTS, region_means, regions_by_agent
from shiftlab.evaluation.site import replayed_for
from shiftlab.metrics.groups import REPLAY
from shiftlab.models.forecaster import Forecaster
from shiftlab.uncertainty.calibration import Calibration
from shiftlab.uncertainty.coverage import COVERAGE
from shiftlab.uncertainty.regions import Regions

CHUNK_POINTS = 1_000_000


def score_replay(
    model: Forecaster, scenes: Scenes, k: int, seed: int, device: torch.device
) -> dict[str, float]:
    """Return the means over the scored agents, also by kind, under their names in `results.csv`."""
    if (calibration := calibration_of(model)) is None:
        return {}
    found = defaultdict[str, Floats](lambda: np.empty(scenes.agents))
    for rows, issued in replay(model, calibration, scenes, k, seed, device):
        future = scenes.positions[rows, scenes.observe :]
        for name, values in errors_by_agent(issued.regions, future).items():
            found[name][rows] = values
    by_agent = {name: values[scenes.scored] for name, values in found.items()}
    return region_means(by_agent, scenes, REPLAY)


def errors_by_agent(
    regions: Regions, future: Floats, points: int = QUICK_AREA_POINTS
) -> dict[str, Floats]:
    """Return each metric [A] of the replay protocol, given the true positions [A, T, 2].

    So many `points` measure each area.
    """
    distances = np.hypot(*np.moveaxis(regions.mixture.paths - future, -1, 0))
    ade, fde = distances.mean(2), distances[..., -1]
    errors = {"ade@1": ade[0], "fde@1": fde[0], "ade": ade.min(0), "fde": fde.min(0)}
    return errors | regions_by_agent(regions.mixture, future, regions.thresholds, points)


def replay(
    model: Forecaster,
    calibration: Calibration,
    scenes: Scenes,
    k: int,
    seed: int,
    device: torch.device,
) -> Iterator[tuple[slice, Issued]]:
    """Yield the rows of each scene and its forecasts, recording by recording in time order."""
    scenes, observe = replayed_for(model, scenes), scenes.observe
    assert scenes.moment is not None
    assert scenes.mask is not None
    moments, mask, offsets = scenes.moment, scenes.mask, offsets_of(scenes.sizes)
    recordings = list(recordings_of(scenes))
    order = np.concatenate([chosen for *_, chosen in recordings])
    forecasts = _forecasts(model, scenes, order, k, seed, device)
    for timeline, first, end, chosen in recordings:
        learner = SiteLearner(model, calibration, COVERAGE)
        delay = max(DELAY, GAP_INTERVALS * timeline.interval[first:end].max() / timeline.step)
        waiting = deque[tuple[float, Issued, Floats]]()
        for scene, arrays in zip(chosen, forecasts, strict=False):
            rows, now = slice(*offsets[scene : scene + 2]), moments[scene] / timeline.step
            while waiting and waiting[0][0] <= now + ROUNDING:
                learner.learn(*waiting.popleft()[1:])
            issued, future = learner.issue(arrays, scenes, rows), scenes.positions[rows, observe:]
            moving = mask[rows, : observe - 1].any(1)
            seen = (mask[rows, observe:] & moving[:, None])[..., None]
            waiting.append((now + scenes.predict + delay, issued, np.where(seen, future, np.nan)))
            yield rows, issued


def _forecasts(
    model: Forecaster, scenes: Scenes, order: Ints, k: int, seed: int, device: torch.device
) -> Iterator[dict[str, Floats]]:
    """Yield the arrays of each scene's `Forecast`. Many scenes are forecast together."""
    points = offsets_of(scenes.sizes[order])[:-1] * k * scenes.predict
    for index, chunk in enumerate(
        np.split(order, 1 + np.flatnonzero(np.diff(points // CHUNK_POINTS)))
    ):
        part = scenes.select(chunk)
        arrays = forecast_scenes(model.mixture, part, k, seed + index, device)
        for first, end in pairwise(offsets_of(part.sizes)):
            yield {name: each[:, first:end] for name, each in arrays.items()}
