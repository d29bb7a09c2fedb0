"""Running a model on observed histories, which have no future."""

from dataclasses import replace

import numpy as np
import torch

from shiftlab.core.devices import repeatable
from shiftlab.envs.scenes import Flags, Floats, Ints, Names, Scenes
from shiftlab.evaluation.sampling import forecast, numpy_arrays
from shiftlab.metrics.scorer import Sample
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Shape


def scenes_without_future(
    shape: Shape, sizes: Ints, positions: Floats, features: Floats, mask: Flags, kind: Names | None
) -> Scenes:
    """Return scenes of histories [A, O, ...]. The model's channels beyond `features` are NaN."""
    unknown = len(shape.channels) - features.shape[-1]  # the shifts' channels come last
    features = np.pad(features, [(0, 0), (0, 0), (0, unknown)], constant_values=np.nan)
    future = (0, shape.predict)  # its length sets the size of the slices
    positions, mask = np.pad(positions, [(0, 0), future, (0, 0)]), np.pad(mask, [(0, 0), future])
    zeros = np.zeros_like(sizes)
    scenes = Scenes(positions, features, sizes, zeros.astype(str), zeros)
    return replace(scenes, anchored=shape.anchored, kind=kind, mask=mask)


def forecast_scenes(
    sample: Sample, scenes: Scenes, k: int, seed: int, device: torch.device
) -> dict[str, Floats]:
    """Return the arrays of a `Forecast` in double precision, with paths where the scenes are."""
    with repeatable(seed), torch.inference_mode():
        batch = Batch.of([scenes], device)
        found = forecast(sample, batch, k)
        found.paths.sub_(batch.past.positions[:, -1:])
    arrays = numpy_arrays(found)
    arrays["paths"] += scenes.positions[:, scenes.observe - 1, None]
    return arrays
