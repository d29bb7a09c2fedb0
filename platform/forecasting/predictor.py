"""A stored model that is ready to forecast."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from shiftlab.core.devices import repeatable
from shiftlab.core.errors import DataError, ShiftlabError
from shiftlab.core.tables import Data
from shiftlab.envs.readers.conversion import Conversion
from shiftlab.envs.readers.histories import Histories, histories_of
from shiftlab.envs.readers.recording import Recording
from shiftlab.envs.scenes import Floats, Scenes
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.units import DEGREE
from shiftlab.evaluation.sampling import forecast
from shiftlab.forecasting.forecasts import Forecasts
from shiftlab.forecasting.kinds import kinds_warning
from shiftlab.metrics.scorer import Sample, Sampler
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.storage.run import Run

MAX_POINTS = 50_000_000


class Predictor:
    """Forecasts new tracks with a stored model. `model` is the torch module."""

    def __init__(self, run: Run, name: str, model: Forecaster, device: str) -> None:
        self.name, self.model, self._device = name, model, torch.device(device)
        self._reader, self._pace = run.reader(model.shape), run.manifest.get("pace")
        self._scorer, self._warned = run.experiment.scorer, {""}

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
            For a table, the columns `scene, agent, sample, frame, x, y`, with the agents that have
            no forecast in `attrs["skipped"]`. For an array, [samples, ..., agents, steps, 2], with
            NaN for those agents.

        Raises:
            ShiftlabError: There are too many points, or the model needs a channel from the future.
            DataError: `data` cannot be read, or does not fit the run's unit or step.
        """
        found = self.forecast(data, samples, independent, seed, read, by_agent)
        if found.kinds_warning not in self._warned:
            self._warned.add(found.kinds_warning)
            warnings.warn(found.kinds_warning, stacklevel=2)
        for reason, agents in found.pasts.skipped.items():
            names = ", ".join(found.names_of(agents[:20]))
            warnings.warn(f"Skipped, {reason}: {names}", stacklevel=2)
        if isinstance(data, np.ndarray) and data.ndim > 2:
            return found.array(data.shape)
        return found.table()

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
        if (points := samples * len(pasts.agent) * shape.predict) > MAX_POINTS:
            raise ShiftlabError(
                f"samples × agents × steps is {points:,}, over the limit of {MAX_POINTS:,}. "
                "Ask for fewer samples, or cut the file"
            )
        futures: Floats = np.zeros((samples, 0, shape.predict, 2))
        if len(pasts.agent):
            futures = self._moves(pasts, int(samples), sample, seed)
            futures = conversion.to_file((futures + pasts.positions[:, -1:])[:, pasts.wanted])
        missing = [name for name in shape.channels if name not in reader.channels]
        if not np.isfinite(futures).all():
            raise ShiftlabError(
                f"{self.name} needs the channel {' and '.join(missing)}, which is made from the "
                "future, so it cannot forecast new tracks. Choose another --model"
                if missing
                else f"{self.name} gives forecasts that are not finite for {recording.name}"
            )
        kinds = set() if pasts.kind is None else set(pasts.kind.tolist()) - {""}
        warning = kinds_warning(shape.kinds, kinds) if len(pasts.agent) else ""
        return Forecasts(recording, pasts, futures, timeline.step, missing, scale, warning)

    def _sampler(self, independent: bool, by_agent: bool | None) -> Sample:
        model, scorer = self.model, self._scorer
        if by_agent is not None:
            if independent:
                raise ShiftlabError(
                    "Independent draws are no diverse set, by agent or by scene. Ask for only one"
                )
            return model.diverse_by_agent if by_agent else model.diverse
        if independent:
            return model.sample
        return scorer.method(model) if scorer.sampler is Sampler.DIVERSE else model.diverse

    def _moves(self, pasts: Histories, k: int, sample: Sample, seed: int) -> Floats:
        """Return futures [K, A, T, 2], measured from each agent's last position."""
        shape, sizes = self.model.shape, np.unique(pasts.moment, return_counts=True)[1]
        unknown = len(shape.channels) - pasts.features.shape[-1]  # the shifts' channels come last
        features = np.dstack([pasts.features, np.full((*pasts.mask.shape, unknown), np.nan)])
        future = np.zeros((len(features), shape.predict, 2))  # its length sets the slices' size
        positions, mask = (
            np.hstack([pasts.positions, future]),
            np.hstack([pasts.mask, future[..., 0] > 0]),
        )
        zeros = np.zeros_like(sizes)
        scenes = Scenes(positions, features, sizes, zeros.astype(str), zeros)
        scenes = replace(scenes, anchored=shape.anchored, kind=pasts.kind, mask=mask)
        with repeatable(seed), torch.inference_mode():
            batch = Batch.of([scenes], self._device)
            moves = forecast(sample, batch, k).paths.sub_(batch.past.positions[:, -1:])
        return moves.cpu().numpy().astype(np.float64)

    def _conversion(self, recording: Recording) -> tuple[Conversion, float | None]:
        """Return the conversion to the run's unit, and its factor if estimated from the speed."""
        units = self._reader.units
        try:
            return Conversion.of(recording, units.unit), None
        except DataError:
            pace = Magnitude.of(recording.timeline(units.step)).move
            if not (self._pace and pace) or recording.unit == DEGREE:
                raise
            return Conversion(self._pace / pace, recording.y_factor), self._pace / pace
