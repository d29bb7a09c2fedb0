"""A stored model that is ready to forecast."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from shiftlab.core.errors import DataError, ShiftlabError
from shiftlab.core.tables import Data
from shiftlab.envs.readers.conversion import Conversion
from shiftlab.envs.readers.histories import Histories, histories_of
from shiftlab.envs.readers.recording import Recording
from shiftlab.envs.scenes import Floats, kinds_in
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.units import DEGREE
from shiftlab.evaluation.inference import forecast_scenes, scenes_without_future
from shiftlab.evaluation.site import holds_memory, memory_of, recalled_for
from shiftlab.forecasting.forecasts import Forecasts
from shiftlab.forecasting.geojson import geojson
from shiftlab.forecasting.kinds import kinds_warning
from shiftlab.metrics.scorer import Sample
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster
from shiftlab.storage.run import Run
from shiftlab.storage.streams import SavedStream, model_digest
from shiftlab.uncertainty.coverage import COVERAGE, check_coverage

if TYPE_CHECKING:
    from shiftlab.envs.tracks.memory import SiteMemory
    from shiftlab.forecasting.stream import Stream
    from shiftlab.uncertainty.calibration import Calibration

MAX_POINTS = 50_000_000
MAX_REGIONS = 50_000


class Predictor:
    """Forecasts new tracks with a stored model. `model` is the torch module."""

    def __init__(self, run: Run, name: str, model: Forecaster, device: str) -> None:
        self.name, self.model, self._device = name, model, torch.device(device)
        self._reader = run.reader(model.shape)
        self._run, self._warned = run, {""}
        self._marginalised = [c for c in model.shape.channels if c not in self._reader.channels]

    def __repr__(self) -> str:
        shape = self.model.shape
        return f"<Predictor {self.name}: {shape.observe} steps in, {shape.predict} out>"

    @overload
    def predict(
        self,
        data: str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame],
        samples: int | None = None,
        *,
        independent: bool = False,
        by_agent: bool | None = None,
        seed: int = 0,
        read: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame: ...

    @overload
    def predict(
        self,
        data: NDArray[Any],
        samples: int | None = None,
        *,
        independent: bool = False,
        by_agent: bool | None = None,
        seed: int = 0,
        read: Mapping[str, Any] | None = None,
    ) -> Floats: ...

    def predict(
        self,
        data: Data,
        samples: int | None = None,
        *,
        independent: bool = False,
        by_agent: bool | None = None,
        seed: int = 0,
        read: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame | Floats:
        """Forecast the steps after each scene's last frame.

        Args:
            data: A file, a DataFrame, a list of them, or an array [..., agents, steps, 2] with NaN
                where an agent is not seen.
            samples: Futures for each agent. By default, the run's K.
            independent: Draw them at random. Otherwise they are a diverse set whose first is the
                best single guess.
            by_agent: Whether that set is the best for each agent alone, or for whole scenes. By
                default, it is the one that the run's `search.metric` scores.
            seed: Seeds the draws.
            read: How to read the table, as in `{"rate": 30}`.

        Returns:
            For a table, the columns `scene, agent, sample, frame, x, y, probability`, with the
            agents that have no forecast in `attrs["skipped"]`. For an array,
            [samples, ..., agents, steps, 2], with NaN for those agents.

        Raises:
            ShiftlabError: There are too many points, or the model needs a channel from the future.
            DataError: `data` cannot be read, or does not fit the run's unit or step.
        """
        found = self.forecast(data, samples, independent, seed, read, by_agent)
        self._warn_of(found)
        if isinstance(data, np.ndarray) and data.ndim > 2:
            return found.array(data.shape)
        return found.table()

    def regions(
        self,
        data: Data,
        coverage: float = COVERAGE,
        *,
        seed: int = 0,
        read: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Return the region in which each agent is expected at each step that `predict` forecasts.

        Args:
            data: As in `predict`.
            coverage: The share of true positions that regions held on the validation scenes.
            seed: Seeds the draws of a model that samples.
            read: As in `predict`.

        Returns:
            A GeoJSON FeatureCollection of MultiPolygons in the coordinates of `data`. Each has the
            properties `scene, agent, frame, coverage, area`.

        Raises:
            ShiftlabError: There are too many regions, or the model has no calibration to be had.
            DataError: `data` cannot be read, or does not fit the run's unit or step.
        """
        coverage = check_coverage(coverage)
        self._warn_of(found := self.forecast(data, 1, False, seed, read))
        collection: dict[str, Any] = json.loads(self.geojson(found, coverage, seed))
        return collection

    def stream(
        self,
        coverage: float | None = None,
        learn: bool | None = None,
        *,
        resume: str | Path | None = None,
    ) -> Stream:
        """Start to forecast a live recording, frame by frame.

        Args:
            coverage: The share of true positions that regions should hold. By default, 0.9.
            learn: Whether to remember the site's tracks and calibrate on its outcomes, as it does
                by default.
            resume: A file from `Stream.save` to go on from. It has its own `coverage` and `learn`.

        Raises:
            ShiftlabError: The model has no calibration to be had, or `resume` is damaged, of
                another model or of another coverage.
        """
        from shiftlab.forecasting.stream import Stream

        saved = None if resume is None else SavedStream.read(Path(resume))
        usual = saved.values if saved else {"coverage": COVERAGE, "learn": True}
        coverage = check_coverage(usual["coverage"] if coverage is None else coverage)
        learn = bool(usual["learn"] if learn is None else learn)
        live = Stream(self.model, self._reader, self.calibration, coverage, learn, self._device)
        if saved:
            if saved.values["model"] != model_digest(self.model):
                raise ShiftlabError(f"{resume} was saved with another model than {self.name}")
            if coverage != usual["coverage"]:
                raise ShiftlabError(
                    f"{resume} has the coverage {usual['coverage']}, not {coverage}"
                )
            live.restore(saved)
        return live

    def geojson(self, found: Forecasts, coverage: float, seed: int = 0) -> str:
        """Return the regions of the agents in some forecasts, whichever samples those hold."""
        from shiftlab.uncertainty.regions import Regions

        if (count := len(found.agents) * self.model.shape.predict) > MAX_REGIONS:
            raise ShiftlabError(
                f"agents × steps is {count:,} regions, over the limit of {MAX_REGIONS:,}. "
                "Cut the file"
            )
        calibration, pasts, k = self.calibration, found.pasts, self._reader.files.best_of
        arrays = self._arrays(pasts, k, self.model.mixture, seed, found.recording.name)
        groups = calibration.groups(pasts.kind, pasts.mask.all(1))[pasts.wanted]
        regions = Regions(calibration.mixture(**arrays), calibration.thresholds(groups, coverage))
        return geojson(found, regions, coverage)

    def forecast(
        self,
        data: Data,
        samples: int | None,
        independent: bool,
        seed: int,
        read: Mapping[str, Any] | None,
        by_agent: bool | None = None,
    ) -> Forecasts:
        shape, reader, sample = self.model.shape, self._reader, self._sampler(independent, by_agent)
        samples = reader.files.best_of if samples is None else samples
        if not isinstance(samples, int | np.integer) or samples < 1:
            raise ShiftlabError(f"samples must be a whole number from 1, not {samples!r}")
        recording, *others = reader.read(data, read)
        if others:
            raise ShiftlabError(
                f"There are {len(others) + 1} tables, and a forecast is for one recording. If they "
                "are parts of one, set join=true"
            )
        conversion, scale = self._conversion(recording)
        timeline = reader.units.timeline(recording, conversion)
        pasts = histories_of(
            recording, timeline, shape.observe, shape.predict, reader.files.partial
        )
        arrays = self._arrays(pasts, int(samples), sample, seed, recording.name)
        if not np.isfinite(futures := conversion.to_file(arrays["paths"])).all():
            raise ShiftlabError(self._not_finite(recording.name))
        kinds = kinds_in(pasts.kind)
        warning = kinds_warning(shape.kinds, kinds) if len(pasts.agent) else ""
        return Forecasts(
            recording,
            pasts,
            futures,
            arrays["probabilities"],
            timeline.step,
            conversion,
            self._marginalised,
            scale,
            warning,
        )

    @cached_property
    def calibration(self) -> Calibration:
        """That of the regions around `model.mixture(past, best_of)`, for new tracks.

        Raises:
            ShiftlabError: The model was stored without one, and the run's data is not at hand.
        """
        from shiftlab.evaluation.calibrating import calibrate_if_missing, calibration_of

        k = self._reader.files.best_of
        if error := calibrate_if_missing([self.model], self._run.load_data, k, self._device):
            raise ShiftlabError(
                f"{self.name} was stored before models had regions, so they must be "
                f"calibrated on the run's validation scenes. {error}"
            ) from error
        if found := calibration_of(self.model, marginalised=bool(self._marginalised)):
            return found
        raise ShiftlabError(self._not_finite("new tracks"))

    @cached_property
    def _memory(self) -> SiteMemory | None:
        return memory_of(self.model) if holds_memory(self.model) else None

    def _warn_of(self, found: Forecasts) -> None:
        if found.kinds_warning not in self._warned:
            self._warned.add(found.kinds_warning)
            warnings.warn(found.kinds_warning, stacklevel=3)
        for reason, agents in found.pasts.skipped.items():
            names = ", ".join(found.names_of(agents[:20]))
            warnings.warn(f"Skipped, {reason}: {names}", stacklevel=3)

    def _sampler(self, independent: bool, by_agent: bool | None) -> Sample:
        model, scorer = self.model, self._run.experiment.scorer
        if independent and by_agent is not None:
            raise ShiftlabError(
                "Independent draws are no diverse set, by agent or by scene. Ask for only one"
            )
        if independent:
            return lambda past, k: Forecast.of(model.sample(past, k)).paths
        return partial(model.mixture, by_agent=scorer.by_agent if by_agent is None else by_agent)

    def _arrays(
        self, pasts: Histories, k: int, sample: Sample, seed: int, name: str
    ) -> dict[str, Floats]:
        """Return the arrays of a `Forecast` of the wanted agents, always with probabilities."""
        shape, sizes = self.model.shape, np.unique(pasts.moment, return_counts=True)[1]
        if (points := k * len(pasts.agent) * shape.predict) > MAX_POINTS:
            raise ShiftlabError(
                f"samples × agents × steps is {points:,}, over the limit of {MAX_POINTS:,}. "
                "Ask for fewer samples, or cut the file"
            )
        arrays: dict[str, Floats] = {"paths": np.zeros((k, 0, shape.predict, 2))}
        if len(pasts.agent):
            observed = pasts.positions, pasts.features, pasts.mask, pasts.kind
            scenes = scenes_without_future(shape, sizes, *observed)
            scenes = recalled_for(self.model, scenes, self._memory)
            arrays = forecast_scenes(sample, scenes, k, seed, self._device)
            arrays = {key: each[:, pasts.wanted] for key, each in arrays.items()}
        if not all(np.isfinite(each).all() for each in arrays.values()):
            raise ShiftlabError(self._not_finite(name))
        weights = arrays.get("probabilities", np.ones(arrays["paths"].shape[:2]))
        if (weights < 0).any() or not weights.any(0).all():
            raise ShiftlabError(f"{self.name} gives probabilities that are negative, or all zero")
        return arrays | {"probabilities": weights / weights.sum(0)}

    def _not_finite(self, tracks: str) -> str:
        if self._marginalised:
            return (
                f"{self.name} needs the channel {' and '.join(self._marginalised)}, which is made "
                "from the future, so it cannot forecast new tracks. Choose another --model"
            )
        return f"{self.name} gives forecasts that are not finite for {tracks}"

    def _conversion(self, recording: Recording) -> tuple[Conversion, float | None]:
        """Return the conversion to the run's unit, and its factor if estimated from the speed."""
        units = self._reader.units
        try:
            return Conversion.of(recording, units.unit), None
        except DataError:
            pace = Magnitude.of(recording.timeline(units.step)).move
            if not ((usual := self._reader.pace) and pace) or recording.unit == DEGREE:
                raise
            return Conversion(usual / pace, recording.y_factor), usual / pace
