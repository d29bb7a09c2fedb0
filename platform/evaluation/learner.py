"""What is learned from a site's outcomes as they arrive, in a stream and in a batched replay."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shiftlab.envs.scenes import Flags, Floats, Ints, Names, Scenes
from shiftlab.evaluation.correction import Correction, inputs_of
from shiftlab.evaluation.site import correction_of
from shiftlab.models.forecaster import Forecaster
from shiftlab.uncertainty.calibration import Calibration
from shiftlab.uncertainty.mixture import Mixture
from shiftlab.uncertainty.online import OnlineCalibration
from shiftlab.uncertainty.regions import Regions

DELAY = 2
"""Steps to wait after a forecast's last one, so that the samples around it have all arrived."""


@dataclass(frozen=True, eq=False)
class Issued:
    """The forecasts of A agents at one moment, with what is needed to learn from their outcome."""

    paths: Floats
    probabilities: Floats
    scales: Floats
    thresholds: Floats
    groups: Ints
    kinds: Names
    whole_history: Flags
    inputs: Floats
    """Those of the correction. A model without a site memory has none."""
    guess: Floats
    """[A, T, 2]: the first path before the correction."""

    @cached_property
    def regions(self) -> Regions:
        return Regions(Mixture(self.paths, self.probabilities, self.scales), self.thresholds)


class SiteLearner:
    """Corrects a model's forecasts, and calibrates their regions."""

    def __init__(self, model: Forecaster, calibration: Calibration, coverage: float) -> None:
        self._shape, self._offline = model.shape, calibration
        self.calibration = OnlineCalibration(calibration, coverage)
        self.correction = correction_of(model)

    def issue(self, arrays: Mapping[str, Floats], scenes: Scenes, rows: Ints | slice) -> Issued:
        """Complete the `arrays` of a `Forecast` of some agents, which are of one moment."""
        assert scenes.mask is not None
        mixture, observed = self._offline.mixture(**arrays), slice(scenes.observe)
        history, whole_history = (
            scenes.positions[rows, observed],
            scenes.mask[rows, observed].all(1),
        )
        paths, kinds = (
            mixture.paths,
            np.full(len(history), "") if scenes.kind is None else scenes.kind[rows],
        )
        inputs: Floats = np.zeros((len(history), 0, 2))
        if scenes.precedents is not None and self._shape.pace:
            inputs = inputs_of(history, paths[0], scenes.precedents[rows], self._shape.pace)
            paths = paths + self.correction(inputs, kinds)
        groups = self.calibration.groups(kinds, whole_history)
        given = mixture.probabilities, mixture.scales, self.calibration.thresholds(groups)
        return Issued(paths, *given, groups, kinds, whole_history, inputs, mixture.paths[0].copy())

    def forget(self) -> None:
        """Drop the correction, and go back to the stored calibration."""
        self.calibration = OnlineCalibration(self._offline, self.calibration.coverage)
        self.correction = Correction(self._shape.predict)

    def learn(self, issued: Issued, future: Floats) -> None:
        """Take in the true positions [A, T, 2], with NaN where an agent was not seen."""
        scores = issued.regions.mixture.score(future)
        self.calibration.update(issued.groups, scores, issued.thresholds)
        whole = issued.whole_history & np.isfinite(future).all((1, 2))
        if issued.inputs.size and whole.any():
            errors = future - issued.guess
            self.correction.update(issued.inputs[whole], issued.kinds[whole], errors[whole])
