"""The samples of a recording, and the step at which windows are cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Flags, Floats, Ints, Names, Scenes, offsets_of

STEP = 2**20
"""Frames per step in a concatenated timeline, whatever the rates of its recordings."""
MAX_STEPS = 2**42
MAX_UPSAMPLING = 20
MAX_KINDS = 100
GAP_INTERVALS = 1.5
"""Two samples that are fewer than this many intervals apart have none missing between them."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """N samples of the agents in one recording, at most one for each agent and frame."""

    name: str
    frame: Ints
    """[N]"""
    agent: Ints
    """[N]"""
    positions: Floats
    """[N, 2]"""
    features: Floats | None = None
    """[N, C], with NaN for a missing value."""

    def where(self, keep: Flags | Ints) -> Self:
        """Return the rows that a mask or an array of indices selects."""
        rows = np.flatnonzero(keep) if keep.dtype == bool else keep
        features = None if self.features is None else self.features.take(rows, 0)
        positions = self.positions.take(rows, 0)
        return type(self)(self.name, self.frame[rows], self.agent[rows], positions, features)

    def order(self) -> Ints:
        """Return the indices that sort the rows by agent, and then by frame."""
        if self._is_sorted():
            return np.arange(len(self.frame))
        span = int(np.ptp(self.frame)) + 1
        if span * (int(np.abs(self.agent).max()) + 1) > 2**62:
            return np.lexsort((self.frame, self.agent))
        return np.argsort(self.agent * span + (self.frame - self.frame.min()), kind="stable")

    def sorted(self) -> Self:
        return self if self._is_sorted() else self.where(self.order())

    def complete(self) -> Flags:
        """Return a mask of the samples that have all their features."""
        if self.features is None or not self.features.size:
            return np.ones(len(self.frame), bool)
        return np.asarray(~np.isnan(self.features).any(1))

    def gaps(self) -> Ints:
        """Return the frames between consecutive samples of each agent."""
        tracks = self.sorted()
        return np.diff(tracks.frame).compress(np.diff(tracks.agent) == 0)

    def frame_step(self) -> int:
        """Return the most common gap."""
        values, counts = np.unique(self.gaps(), return_counts=True)
        return int(values[counts.argmax()]) if len(values) else 1

    def _is_sorted(self) -> bool:
        agents = np.diff(self.agent)
        return bool((agents >= 0).all() and ((agents > 0) | (np.diff(self.frame) >= 0)).all())


@dataclass(frozen=True, eq=False)
class Timeline:
    """The recorded samples of G agents, and the step of their windows. Nothing is resampled."""

    tracks: Tracks
    """Sorted. Its agents are indices into `interval` and `scene`."""
    step: float
    """Frames between two positions of a window."""
    interval: Floats
    """[G]: the usual frames between two samples of each agent."""
    scene: Ints
    """[G], ascending: each agent's scene. Agents of different scenes are never in one window."""
    shared_clock: bool = False
    """Whether its scenes are overlapping cuts of one recording, and so must keep their frames."""
    kinds: Names | None = None
    """[G]: each agent's kind, such as `car`, or "" if it is unknown."""

    @classmethod
    def of(cls, tracks: Tracks, step: float | None = None) -> Self:
        """Wrap one scene whose agents share a sampling interval, which is the default step."""
        tracks = tracks.sorted()
        interval = tracks.frame_step()
        check_upsampling(tracks.name, interval, step or interval)
        agents, agent = np.unique(tracks.agent, return_inverse=True)
        intervals, scene = np.full(len(agents), float(interval)), np.zeros(len(agents), np.int64)
        return cls(replace(tracks, agent=agent), step or interval, intervals, scene)

    @classmethod
    def of_scenes(cls, scenes: Scenes) -> Self:
        """Treat each agent's window as a separate track."""
        agent, frame = np.indices(scenes.positions.shape[:2]).reshape(2, -1)
        tracks = Tracks("", frame, agent, scenes.positions.reshape(-1, 2))
        scene = np.repeat(np.arange(len(scenes)), scenes.sizes)
        return cls(tracks, 1, np.ones(scenes.agents), scene)

    @classmethod
    def concatenate(cls, name: str, parts: Sequence[Self], period: int = 1) -> Self:
        """Join all scenes in time, with gaps. Each starts on a multiple of `period` steps."""
        frames, agents, scenes = [], [], []
        steps = agent_count = scene_count = 0
        for part in parts:
            frame, scene, (first, last) = part.tracks.frame, part.scene, part.bounds
            spans = _whole_steps(last - first, part.step, period)
            if steps + spans.sum(dtype=float) > MAX_STEPS:
                raise DataError(
                    f"{part.tracks.name} spans over {MAX_STEPS:,} steps. Check its frames"
                )
            if part.shared_clock:
                first, scene = first.min(keepdims=True), np.zeros_like(scene)
                spans = _whole_steps(last.max() - first, part.step, period)
            origin, start = first[scene], (steps + offsets_of(spans)[scene]) * STEP
            frame = _rescaled(frame - origin[part.tracks.agent], part.step)
            frames.append(frame + start[part.tracks.agent])
            agents.append(part.tracks.agent + agent_count)
            scenes.append(part.scene + scene_count)
            steps, agent_count = steps + int(spans.sum()), agent_count + len(part.scene)
            scene_count += len(part.bounds[0])
        positions = _joined([part.tracks.positions for part in parts])
        present = [part.tracks.features for part in parts if part.tracks.features is not None]
        features = _joined(present) if present else None
        tracks = Tracks(name, _joined(frames), _joined(agents), positions, features)
        interval = np.concatenate([part.interval / part.step * STEP for part in parts])
        kinds = None
        if any(part.kinds is not None for part in parts):
            each = [np.full(len(p.scene), "") if p.kinds is None else p.kinds for p in parts]
            kinds = np.concatenate(each)
            if len(set(kinds.tolist()) - {""}) > MAX_KINDS:
                raise DataError(
                    f"The files of {name} have over {MAX_KINDS} kinds of agents. If their labels "
                    "mean something else, set data.columns.kind=null"
                )
        return cls(tracks, STEP, interval, np.concatenate(scenes), kinds=kinds)

    def kinds_of(self, agents: Ints) -> Names | None:
        return None if self.kinds is None else self.kinds[agents]

    def where(self, keep: Flags) -> Self:
        return self if keep.all() else replace(self, tracks=self.tracks.where(keep))

    @cached_property
    def rows(self) -> Ints:
        """[G + 1]: each agent's first row, and one past the last row."""
        return np.searchsorted(self.tracks.agent, np.arange(len(self.scene) + 1))

    @cached_property
    def bounds(self) -> tuple[Ints, Ints]:
        """The first and the last frame of each scene. Both are 0 for one without samples."""
        rows = self.rows[offsets_of(np.bincount(self.scene))]
        first, last = np.zeros((2, len(rows) - 1), np.int64)
        if (filled := np.diff(rows) > 0).any():
            first[filled] = np.minimum.reduceat(self.tracks.frame, rows[:-1][filled])
            last[filled] = np.maximum.reduceat(self.tracks.frame, rows[:-1][filled])
        return first, last

    @property
    def samples_per_step(self) -> Ints:
        """[G]: how many of an agent's samples make about one step."""
        return np.maximum(1, np.round(self.step / self.interval)).astype(np.int64)

    def disjoint_frames(self) -> Ints:
        """Return each row's frame, offset by scene so that no two scenes overlap in time."""
        first, last = self.bounds
        shift = offsets_of(last - first + 2 * int(self.interval.max(initial=self.step) + 1))
        return np.asarray(self.tracks.frame + (shift[:-1] - first)[self.scene][self.tracks.agent])


def intervals_of(tracks: Tracks, usual: float, step: float) -> Floats:
    """Return each agent's sampling interval: `usual`, unless its own is consistently longer."""
    gaps, same = np.diff(tracks.frame), np.diff(tracks.agent) == 0
    samples = np.bincount(tracks.agent)
    intervals = np.full(len(samples), float(usual))
    long = np.flatnonzero(same & (gaps >= GAP_INTERVALS * usual))
    counts = np.bincount(tracks.agent[long], minlength=len(samples))
    if (slow := (counts >= 3) & (counts > 0.9 * (samples - 1))).any():
        long = long[np.lexsort((gaps[long], tracks.agent[long]))]
        own = gaps[long[(offsets_of(counts)[:-1] + (counts - 1) // 2)[slow]]]
        intervals[slow] = np.where(own > MAX_UPSAMPLING * step, usual, own)
    return intervals


def check_upsampling(name: str, interval: float, step: float) -> None:
    if interval > MAX_UPSAMPLING * step:
        raise DataError(
            f"{name}: its samples are {interval / step:.3g} steps apart, too far to "
            "interpolate. Check data.step and data.rate"
        )


def _whole_steps(frames: Ints, step: float, period: int) -> Ints:
    """Return the length of each span in steps, plus a gap, rounded up to a multiple of `period`."""
    steps = np.minimum(frames // step, MAX_STEPS).astype(np.int64)
    return np.asarray(((steps + 1) // period + 1) * period)


def _rescaled(frames: Ints, step: float) -> Ints:
    """Rescale frames to `STEP` per step. Differences of whole steps stay exact."""
    if step == 1:
        return frames * STEP
    index, phase = np.divmod(frames, int(step) if step % 1 == 0 else step)
    whole = index.astype(np.int64, copy=False) * STEP
    return np.asarray(whole + np.round(phase * (STEP / step)).astype(np.int64))


def _joined(arrays: list[Floats] | list[Ints]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
