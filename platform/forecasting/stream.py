"""Forecasts for a live recording, from a model that learns the site as it goes."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from shiftlab.core.errors import DataError, ShiftlabError
from shiftlab.envs.scenes import Flags, Floats, Ints, Scenes
from shiftlab.envs.tracks.memory import MIN_GAP, Queries, Samples, kind_codes
from shiftlab.envs.tracks.recent import Present, RecentSamples
from shiftlab.envs.tracks.segments import ROUNDING
from shiftlab.envs.tracks.timeline import MAX_STEPS, MAX_UPSAMPLING, STEP
from shiftlab.envs.tracks.windows import SIMULTANEOUS
from shiftlab.evaluation.inference import forecast_scenes, scenes_without_future
from shiftlab.evaluation.learner import DELAY, Issued, SiteLearner
from shiftlab.evaluation.site import memory_of
from shiftlab.forecasting import guard
from shiftlab.forecasting.alarms.alarm import Alarm, memory_alarm, sparse_alarm
from shiftlab.forecasting.alarms.monitor import ChangeMonitor
from shiftlab.forecasting.frames import Frame, Id
from shiftlab.forecasting.roster import Roster
from shiftlab.models.forecaster import Forecaster
from shiftlab.storage.reader import RunReader
from shiftlab.storage.streams import SavedStream, model_digest
from shiftlab.uncertainty.calibration import Calibration
from shiftlab.uncertainty.regions import Regions

MAX_ALARMS = 1000
MAX_PAUSES = 5


@dataclass(frozen=True, eq=False)
class LiveForecast:
    """The forecasts of A agents for T steps after one frame. Its arrays are read-only."""

    agents: list[Id]
    """The ids of that frame that have a forecast, which takes two sightings."""
    regions: Regions

    @property
    def paths(self) -> Floats:
        """[K, A, T, 2]. The first is the best single guess."""
        return self.regions.mixture.paths

    @property
    def probabilities(self) -> Floats:
        """[K, A]"""
        return self.regions.mixture.probabilities

    @property
    def area(self) -> Floats:
        """[A, T]: of each region. It is computed when it is first read."""
        return self.regions.area

    def contains(self, points: ArrayLike) -> Flags:
        """Tell [A, T] whether points [A, T, 2] lie in their regions."""
        return self.regions.contains(points)


class _Waiting(NamedTuple):
    """The forecasts of one moment, whose outcome is not known yet."""

    frame: int
    slots: Ints
    plain: Floats
    """[A, 2]: where they end without the memory, or [0, 2] if that was not computed."""
    issued: Issued


@dataclass
class _Clock:
    start: float | None = None
    time: float = -np.inf
    moment: int = -2 * STEP
    """The latest frame that counted as a step. Only those are learned from."""
    moments: int = 0
    pauses: int = 0
    """How many frames in a row have each come after a pause that ends all tracks."""


class Stream:
    """A model at one site. `Predictor.stream` returns one.

    Attributes:
        alarms: The latest changes of the input, oldest first.
        memory: The site's remembered tracks, or None if the model cannot use any.
    """

    def __init__(
        self,
        model: Forecaster,
        reader: RunReader,
        calibration: Calibration,
        coverage: float,
        learn: bool,
        device: torch.device,
    ) -> None:
        shape, self.coverage, self.learn = model.shape, coverage, learn
        self._model, self._reader, self._device = model, reader, device
        self.alarms: list[Alarm] = []
        self.memory = memory_of(model)
        self._clock, self._roster, self._harm = _Clock(), Roster(), guard.HarmTest()
        channels, partial_tracks = len(reader.channels), reader.files.partial
        self._recent = RecentSamples(shape.observe, shape.predict, channels, partial_tracks)
        self._learner = SiteLearner(model, calibration, coverage)
        self._monitor = ChangeMonitor(shape.step, reader.pace, reader.units.unit)
        self._waiting = deque[_Waiting]()

    def update(
        self,
        time: float,
        agents: Sequence[Id] | ArrayLike,
        positions: ArrayLike,
        kinds: Sequence[str] | ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> LiveForecast:
        """Take in a frame, and forecast the agents in it.

        Args:
            time: Seconds on any clock. It must be later than the frame before.
            agents: [A], ids that are numbers or texts.
            positions: [A, 2] in the run's unit. An agent with NaN counts as not seen.
            kinds: [A], such as `pedestrian` or `car`.
            features: [A, C], if the run has `data.features`.

        Raises:
            DataError: Time does not advance, an id is repeated, or an array has the wrong shape.
                The stream is then as it was before the call.
        """
        frame, slots, is_moment = self._add(time, agents, positions, kinds, features)
        return self._forecast(frame, slots, is_moment)

    def observe(
        self,
        time: float,
        agents: Sequence[Id] | ArrayLike,
        positions: ArrayLike,
        kinds: Sequence[str] | ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> None:
        """As `update`, for a frame whose forecast is not needed. The model runs once a step."""
        frame, slots, is_moment = self._add(time, agents, positions, kinds, features)
        if is_moment:
            self._forecast(frame, slots, is_moment)

    def save(self, path: str | Path) -> None:
        """Write all that the stream knows, which includes recent ids and tracks of the site."""
        values = {
            "model": model_digest(self._model),
            "coverage": self.coverage,
            "learn": self.learn,
            "clock": asdict(self._clock),
            "roster": self._roster.state(),
            "harm": asdict(self._harm),
            "alarms": list(map(asdict, self.alarms)),
            "waiting": [(each.frame, each.issued.kinds.tolist()) for each in self._waiting],
        }
        arrays = {name: part.state() for name, part in self._parts().items()}
        for index, (_, slots, plain, issued) in enumerate(self._waiting):
            own = {
                each.name: getattr(issued, each.name)
                for each in fields(issued)
                if each.name != "kinds"
            }
            arrays[f"waiting {index}"] = own | {"slots": slots, "plain": plain}
        SavedStream(values, arrays).write(Path(path))

    def restore(self, saved: SavedStream) -> None:
        """Go on from where `save` was called."""
        values = saved.values
        self._clock, self._roster = _Clock(**values["clock"]), Roster(**values["roster"])
        self._harm = guard.HarmTest(**values["harm"])
        self.alarms = [Alarm(**each) for each in values["alarms"]]
        for name, part in self._parts().items():
            part.restore(saved.arrays[name])
        for index, (frame, kinds) in enumerate(values["waiting"]):
            own = {**saved.arrays[f"waiting {index}"], "kinds": np.array(kinds, np.str_)}
            self._waiting.append(_Waiting(frame, own.pop("slots"), own.pop("plain"), Issued(**own)))

    def _parts(self) -> dict[str, Any]:
        parts = {"recent": self._recent, "monitor": self._monitor, "memory": self.memory}
        parts |= {"calibration": self._learner.calibration, "correction": self._learner.correction}
        return {name: part for name, part in parts.items() if part is not None}

    def _add(self, *given: Any) -> tuple[Frame, Ints, bool]:
        """Check a frame and record it. Return it, its agents' slots, and whether it is a moment."""
        clock, reader = self._clock, self._reader
        frame = Frame.checked(reader.channels, reader.renames, *given)
        if frame.time <= clock.time:
            how = "runs backwards" if frame.time < clock.time else "stands still"
            raise DataError(f"Time {how}: a frame at {frame.time} s follows one at {clock.time} s")
        start = frame.time if clock.start is None else clock.start
        if (frame.time - start) / self._model.shape.step > MAX_STEPS:
            raise DataError(f"time is over {MAX_STEPS:,} steps after the start. Is it in seconds?")
        waited = (frame.time - clock.time) / self._model.shape.step
        clock.start, clock.time = start, frame.time

        now, near = self._now, SIMULTANEOUS * min(waited, 1) * STEP
        is_moment = (now + near) // STEP > (clock.moment + near) // STEP
        is_moment |= now - clock.moment >= MIN_GAP * STEP
        slots = self._roster.enter(frame.agents, frame.kinds, self._recent.slots())
        self._recent.add(now, slots, frame.positions, frame.features, keep=is_moment)
        clock.pauses = clock.pauses + 1 if MAX_UPSAMPLING < waited < np.inf and len(slots) else 0
        if clock.pauses == MAX_PAUSES:
            self._raise(sparse_alarm(frame.time, waited * self._model.shape.step))
        if is_moment:
            clock.moment, clock.moments = now, clock.moments + 1
            self._learn_from_outcomes()
        if self.learn and self.memory is not None:
            kinds = kind_codes(self._roster.kinds(slots), len(slots))
            times = np.full(len(slots), now / STEP)
            self.memory.play(Samples(times, slots, frame.positions, kinds))
        return frame, slots, is_moment

    @property
    def _now(self) -> int:
        """The latest frame, at `STEP` frames to a step."""
        return round((self._clock.time - (self._clock.start or 0)) / self._model.shape.step * STEP)

    def _forecast(self, frame: Frame, slots: Ints, is_moment: bool) -> LiveForecast:
        present = self._recent.present(self._now)
        if is_moment:
            self._watch(present)
        # Agents that are present but not in this frame are only neighbours.
        wanted = np.isin(slots, present.slot[present.moving])
        rows, scenes = np.searchsorted(present.slot, slots[wanted]), self._scenes(present)
        issued = self._learner.issue(self._run_model(scenes, rows), scenes, rows)
        if is_moment and len(rows):
            plain: Floats = np.zeros((0, 2))
            if self.memory and self._clock.moments % guard.EVERY == 0:
                plain = self._run_model(replace(scenes, precedents=None), rows)["paths"][0, :, -1]
            self._waiting.append(_Waiting(self._now, slots[wanted], plain, issued))
        for array in (issued.paths, issued.probabilities):
            array.flags.writeable = False
        return LiveForecast([frame.agents[row] for row in np.flatnonzero(wanted)], issued.regions)

    def _scenes(self, present: Present) -> Scenes:
        slots, kinds = present.slot, self._roster.kinds(present.slot)
        scenes = scenes_without_future(
            self._model.shape, np.array([len(slots)]), *present.past, kinds
        )
        if self.memory is None:
            return scenes
        times, codes = np.full(len(slots), self._now / STEP), kind_codes(kinds, len(slots))
        queries = Queries(times, slots, present.past.positions, codes)
        return replace(scenes, precedents=self.memory.play(None, queries))

    def _run_model(self, scenes: Scenes, rows: Ints) -> dict[str, Floats]:
        k, seed = self._reader.files.best_of, self._now
        if not len(rows):
            return {"paths": np.zeros((k, 0, scenes.predict, 2))}
        arrays = forecast_scenes(self._model.mixture, scenes, k, seed, self._device)
        if not all(np.isfinite(each).all() for each in arrays.values()):
            raise ShiftlabError(f"The model's forecasts at {self._clock.time} s are not finite")
        return {name: each[:, rows] for name, each in arrays.items()}

    def _learn_from_outcomes(self) -> None:
        due = self._now - (self._model.shape.predict + DELAY - ROUNDING) * STEP
        while self._waiting and self._waiting[0].frame <= due:
            frame, slots, plain, issued = self._waiting.popleft()
            future = self._recent.futures(frame, slots)
            if self.learn:
                self._learner.learn(issued, future)
            if len(plain):
                errors = np.linalg.norm([issued.paths[0, :, -1], plain] - future[:, -1], axis=2)
                if self._harm.update(*errors[:, np.isfinite(errors[0])]):
                    self._raise(memory_alarm(self._clock.time))

    def _watch(self, present: Present) -> None:
        tracks, (positions, _, mask) = self._roster.tracks(present.slot), present.past
        interval = self._recent.interval * self._model.shape.step
        for alarm in self._monitor.observe(self._clock.time, tracks, positions, mask, interval):
            self._raise(alarm)

    def _raise(self, alarm: Alarm) -> None:
        self.alarms.append(alarm)
        del self.alarms[:-MAX_ALARMS]
        if alarm.stale:
            self._waiting.clear()  # their outcomes would be measured across the change
            self._harm = guard.HarmTest()
            self._learner.forget()
            if self.memory is not None:
                self.memory.clear()
