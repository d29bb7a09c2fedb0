"""Cut a recording into sliding windows of observed and predicted steps."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shiftlab.envs.scenes import Flags, Floats, Ints, Scenes, members_of, offsets_of
from shiftlab.envs.tracks.partial import PartialTracks, present
from shiftlab.envs.tracks.segments import Segments
from shiftlab.envs.tracks.timeline import Timeline

CHUNK_POINTS = 500_000
SIMULTANEOUS = 0.1
"""Samples that are within this share of an interval count as simultaneous."""


@dataclass(frozen=True)
class Windows:
    """S scenes with A agents in all, as indices into a recording. `scenes` copies them out."""

    segments: Segments
    rows: Ints
    """[A]: each agent's latest sample at the last observed moment, scene by scene."""
    sizes: Ints
    """[S]: the number of agents in each scene."""
    moment: Ints
    """[S]: the frame of each scene's last observed moment."""
    observe: int
    predict: int
    left_out: Counter[str]
    context: Timeline | None = None
    """The samples from which `scenes` adds the agents that lack a whole window."""

    @property
    def timeline(self) -> Timeline:
        return self.segments.timeline

    @property
    def start(self) -> Ints:
        """[S]: each scene's first step."""
        step = self.timeline.step
        last_observed = self.moment // (int(step) if step % 1 == 0 else step)
        return last_observed.astype(np.int64) - (self.observe - 1)

    def where(self, keep: Flags) -> Self:
        rows = self.rows[np.repeat(keep, self.sizes)]
        return replace(self, rows=rows, sizes=self.sizes[keep], moment=self.moment[keep])

    def without(self, scenes: Flags, reason: str) -> Self:
        """Drop the masked scenes, and count their agents in `left_out` under `reason`."""
        lost = Counter({reason: int(self.sizes[scenes].sum())})
        return replace(self.where(~scenes), left_out=self.left_out + lost)

    def spans(self) -> tuple[Ints, Ints]:
        """Return the first and the last row, [A], that each window depends on."""
        if not len(self.segments.off_step):
            return self.rows - (self.observe - 1), self.rows + self.predict
        times = self._now()[:, None] + self.timeline.step * np.r_[1 - self.observe, self.predict]
        return self.segments.around(times, self.segments.of(self.rows))

    def by_scene(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce values [A] over the agents of each scene."""
        return reduction.reduceat(values, offsets_of(self.sizes)[:-1])

    def scenes(self, channels: tuple[str, ...] = ()) -> Scenes:
        if self.context:
            return self._with_context(self.context, channels)
        tracks, observe, length = self.timeline.tracks, self.observe, self.observe + self.predict
        features: Floats = np.zeros((len(self.rows), observe, len(channels)), np.float32)
        if len(self.segments.off_step) or not len(self.rows):
            positions = np.empty((len(self.rows), length, 2), tracks.positions.dtype)
            steps = np.arange(1 - observe, self.predict + 1)
            self._interpolate(positions, features, steps * self.timeline.step)
        else:
            first = self.rows - (observe - 1)
            positions = _runs(tracks.positions, first, length)
            if channels and tracks.features is not None:
                features = _runs(tracks.features.astype(np.float32), first, observe)
        names, kind = (
            np.full(len(self.sizes), tracks.name),
            self.timeline.kinds_of(tracks.agent[self.rows]),
        )
        return Scenes(positions, features, self.sizes, names, self.start, channels, kind=kind)

    def context_sizes(self) -> Ints:
        """[S]: how many agents `scenes` adds to each scene, as they lack a whole window."""
        if self.context is None:
            return np.zeros_like(self.sizes)
        scene, _, _ = self._others(self.context, self.context.tracks.complete())
        return np.bincount(scene, minlength=len(self.sizes))

    def _with_context(self, context: Timeline, channels: tuple[str, ...]) -> Scenes:
        """Return the scenes with everyone who is present at the last observed step, by id."""
        tracks, length = PartialTracks(context, self.observe), self.observe + self.predict
        scene, rows, order = self._others(context, tracks.complete)
        sizes = self.sizes + np.bincount(scene, minlength=len(self.sizes))
        # A whole window stands in for the others at first, which saves copying large arrays.
        everyone = replace(self, rows=self.rows.take(order, mode="clip"), sizes=sizes, context=None)
        scenes, scored = everyone.scenes(channels), order < len(self.rows)
        mask, slots = np.ones((len(order), length), bool), np.flatnonzero(~scored)
        by_row = np.argsort(rows, kind="stable")  # interpolation is fastest in this order
        for part in np.array_split(by_row, 1 + len(rows) * length // CHUNK_POINTS):
            at, row, frame = slots[part], rows[part], self.moment[scene[part]]
            past = tracks.past(row, frame, tracks.known(row))
            future, seen = tracks.future(row, frame, self.predict)
            scenes.positions[at] = np.concatenate([past.positions, future], axis=1)
            scenes.features[at] = past.features[..., : len(channels)]
            mask[at] = np.concatenate([past.mask, seen], axis=1)
        if scenes.kind is not None:
            scenes.kind[slots] = context.kinds_of(context.tracks.agent[rows])
        track = self.timeline.tracks.agent[everyone.rows]
        track[slots] = context.tracks.agent[rows]
        source = np.full(len(sizes), context, object)
        return replace(
            scenes, mask=mask, scored=scored, timeline=source, moment=self.moment, track=track
        )

    def _others(self, context: Timeline, usable: Flags) -> tuple[Ints, Ints, Ints]:
        """Return the scene and the row in `context` of each agent without a whole window.

        The third array sorts the whole windows, followed by these, by scene and agent.
        """
        agents, own = len(context.scene), self.timeline.tracks.agent[self.rows]
        if not len(own):
            return own, own, own
        scene, rows = present(context, context.scene[own[offsets_of(self.sizes)[:-1]]], self.moment)
        keys = scene * agents + context.tracks.agent[rows]
        known = members_of(self.sizes)[0] * agents + own
        others = np.flatnonzero(usable[rows] & ~np.isin(keys, known, assume_unique=True))
        return (
            scene[others],
            rows[others],
            np.argsort(np.append(known, keys[others]), kind="stable"),
        )

    def _now(self) -> Floats:
        """[A]: the last observed moment, on the segments' axis."""
        waited = np.repeat(self.moment, self.sizes) - self.timeline.tracks.frame[self.rows]
        return np.asarray(self.segments.axis[self.rows] + waited)

    def _interpolate(self, positions: Floats, features: Floats, ahead: Floats) -> None:
        segments, observe, now = self.segments, self.observe, self._now()
        segment, order = segments.of(self.rows), np.argsort(self.rows, kind="stable")
        for part in np.array_split(order, 1 + positions[..., 0].size // CHUNK_POINTS):
            first, end = (segments.offsets[segment[part] + n] for n in (0, 1))
            earliest, seen, latest = (segments.axis[r] for r in (first, self.rows[part], end - 1))
            past, future = np.split(now[part, None] + ahead, [observe], axis=1)
            positions[part, :observe] = segments.positions(past, earliest, seen)
            positions[part, observe:] = segments.positions(future, earliest, latest)
            if features.size:
                features[part] = segments.features(past, earliest, seen)


@dataclass(frozen=True)
class WindowSpec:
    """The length, stride and minimum size of the scenes to cut from a recording."""

    observe: int
    predict: int
    min_agents: int = 1
    stride: int = 1
    partial: bool = False
    """Whether scenes also hold the agents that lack a whole window."""

    def windows(self, timeline: Timeline) -> Windows:
        """Start a scene every `stride` steps, with the agents that are present throughout."""
        segments, left_out = Segments(timeline), Counter[str]()
        rows, moments = _moments(segments, self.stride, self.observe - 1)
        segment = segments.of(rows)
        has_past, has_future = segments.covers(rows, moments, self.observe - 1, self.predict)
        whole = np.flatnonzero(has_past & has_future)
        left_out["incomplete"] = int(has_past.sum()) - len(whole)
        per_segment = np.bincount(segment[whole], minlength=len(segments.offsets) - 1)
        left_out["short"] = int((per_segment == 0).sum())
        rows, moments, segment = rows[whole], moments[whole], segment[whole]
        if not timeline.tracks.complete().all():
            filled = self._have_features(segments, rows, moments, segment)
            rows, moments = rows[filled], moments[filled]
            left_out["featureless"] = int((~filled).sum())

        order = np.argsort(moments, kind="stable")
        rows, moments = rows[order], moments[order]
        scene = timeline.scene[timeline.tracks.agent[rows]]
        changes = np.flatnonzero((np.diff(moments) != 0) | (np.diff(scene) != 0)) + 1
        edges = np.unique(np.r_[0, changes, len(rows)])
        sizes, moment = np.diff(edges), moments[edges[:-1]]
        found = Windows(segments, rows, sizes, moment, self.observe, self.predict, left_out)
        found = replace(found, context=timeline if self.partial else None)
        return found.without(sizes < self.min_agents, "lone")

    def _have_features(self, segments: Segments, rows: Ints, moments: Ints, segment: Ints) -> Flags:
        axis, incomplete = segments.axis, (~segments.tracks.complete()).astype(np.float64)
        now, filled = axis[rows] + (moments - segments.tracks.frame[rows]), np.ones(len(rows), bool)
        earliest, seen = axis[segments.offsets[segment]], axis[rows]
        for back in range(self.observe):
            times = (now - back * segments.step).clip(earliest, seen)
            filled &= np.interp(times, axis, incomplete) == 0
        return filled


def _runs(values: Floats, first: Ints, length: int) -> Floats:
    """Copy consecutive rows of values [N, C] from each first row [A], to [A, length, C]."""
    runs = sliding_window_view(np.ascontiguousarray(values), (length, values.shape[1]))
    return np.asarray(runs[first, 0])


def _moments(segments: Segments, stride: int, phase: int) -> tuple[Ints, Ints]:
    """Choose the last observed moment of a window for every `stride` steps, aligned to `phase`.

    Return each agent's latest row at each moment, and that moment's frame. A moment is the time of
    a real sample, so that the past needs no later sample. In a scene that is sampled exactly at the
    step, each sample is a moment, so agents that are sampled at different phases are not grouped.
    """
    timeline, frame = segments.timeline, segments.tracks.frame
    scene_of, agent = timeline.scene, segments.tracks.agent
    uneven = np.zeros(scene_of.max(initial=0) + 1, bool)
    uneven[scene_of[agent[segments.off_step]]] = True
    resampled = uneven[scene_of][agent]
    rows = np.flatnonzero(~resampled)
    if stride > 1:
        rows = rows[(frame[rows] // timeline.step - phase) % stride == 0]
    if not uneven.any():
        return rows, frame[rows]
    others, moments = _shared_moments(segments, resampled, stride, phase)
    return np.append(rows, others), np.append(frame[rows], moments)


def _shared_moments(
    segments: Segments, resampled: Flags, stride: int, phase: int
) -> tuple[Ints, Ints]:
    """Use a scene's first sample in each period as the moment of all agents that are present."""
    timeline, tracks, step = segments.timeline, segments.tracks, segments.step
    ticks, tick_of = _ranked(timeline.disjoint_frames())
    example = np.empty(len(ticks), np.int64)
    example[tick_of] = np.arange(len(tick_of))
    frame, agent = tracks.frame[example], tracks.agent[example]
    scene = timeline.scene[agent]
    shortest = np.full(scene.max() + 1, step, np.float64)
    np.minimum.at(shortest, scene, timeline.interval[agent])
    near = SIMULTANEOUS * shortest[scene]

    period = ((frame + near) / step - phase) // stride
    opens = np.flatnonzero(np.append(True, (np.diff(period) != 0) | (np.diff(scene) != 0)))
    chosen = np.zeros(len(ticks), bool)
    chosen[np.searchsorted(ticks, ticks[opens] + near[opens].astype(np.int64), "right") - 1] = True
    if stride == 1 and (as_slow := shortest[scene] > 0.99 * step).any():
        # Here each sampling time is a step, though jitter may put two into one period.
        rounds = tick_of[1:][segments.joined & (np.diff(tick_of) == 1)]
        chosen[rounds] |= as_slow[rounds]

    before = np.append(0, np.cumsum(chosen))
    # A row is its agent's latest one for the moments from its own tick to the agent's next.
    earlier, counts = before[tick_of], chosen[tick_of].astype(np.int64)
    np.subtract(earlier[1:], earlier[:-1], out=counts[:-1], where=segments.joined)
    serving = np.flatnonzero((counts > 0) & resampled)
    own, rank = members_of(counts[serving])
    return serving[own], frame[chosen][earlier[serving[own]] + rank]


def _ranked(times: Ints) -> tuple[Ints, Ints]:
    """Return the sorted distinct times, and the index of each time among them."""
    import pyarrow as pa

    coded = pa.array(times).dictionary_encode()  # hashing is quicker than sorting
    ticks, rank = np.unique(coded.dictionary.to_numpy(), return_inverse=True)
    return ticks, rank[coded.indices.to_numpy()]
