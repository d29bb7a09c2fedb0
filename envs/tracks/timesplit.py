"""Split recorded domains in time, into parts that share no sample."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Flags, offsets_of
from shiftlab.envs.tracks.overlap import Fingerprint, likeliest_originals
from shiftlab.envs.tracks.timeline import MAX_STEPS, MAX_UPSAMPLING, STEP, Timeline
from shiftlab.envs.tracks.windows import Windows

TEST_SHARE = 0.2

Key = tuple[str, str]
"""A domain of `source: files`: `train` or `test`, and its name."""


@dataclass(frozen=True)
class SplitPart:
    """The training, validation or test part of one domain."""

    windows: Windows
    begin: int = 0
    end: int = MAX_STEPS * STEP
    """The windows lie in the frames from `begin` up to `end`."""
    copied: Flags | np.bool_ = np.False_
    """A mask of the rows in that range that are copies from an earlier part."""

    @property
    def inside(self) -> Flags:
        frame = self.windows.timeline.tracks.frame
        return (frame >= self.begin) & (frame < self.end) & ~self.copied

    @cached_property
    def timeline(self) -> Timeline:
        return self.windows.timeline.where(self.inside)

    def confined(self) -> Windows:
        """Return the windows, with context from this part's samples alone."""
        return replace(self.windows, context=self.windows.context and self.timeline)


@dataclass
class TimeSplit:
    """The parts of all domains, by name."""

    train: dict[str, SplitPart] = field(default_factory=dict)
    validation: dict[str, SplitPart] = field(default_factory=dict)
    test: dict[str, SplitPart] = field(default_factory=dict)
    ends: list[str] = field(default_factory=list)
    """The test domains that are the last part of a training recording."""
    left_out: Counter[str] = field(default_factory=Counter)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """Of the training and validation tracks."""

    @classmethod
    def of(cls, domains: Mapping[Key, Windows], cell: float, share: float, gap: int | None) -> Self:
        """Split the last `share` off each training domain, for validation.

        Training domains must come first in `domains`. A test domain with the same windows as a
        training domain gets only their last `TEST_SHARE`. Other copied tracks raise a `DataError`.
        """
        originals, parts = _originals(domains), cls()
        tested = {original for key, original in originals.items() if key[0] == "test"}
        fingerprints: dict[Key, Fingerprint] = {}
        cuts: dict[int, list[SplitPart]] = {}
        for key, whole in domains.items():
            (kind, name), original = key, originals[key]
            if original[0] == "test":
                parts.test[name] = SplitPart(whole)
                fingerprints[key] = Fingerprint.of([whole.timeline], cell)
                continue
            if id(whole) not in cuts:
                cut = [SplitPart(whole)]
                if original in tested:
                    cut = _cut_off(cut[0], TEST_SHARE, gap)
                cut = _cut_off(cut[0], share, gap) + cut[1:]  # training, validation, any test
                own = [Fingerprint.of([each.timeline], cell) for each in cut]
                cuts[id(whole)] = kept = _without_repeats(cut, own)
                if key == original:
                    fingerprints[key] = Fingerprint.union(own)
                    parts.fingerprints += own[:2]
                if kind == "train":
                    before, after = (sum(len(p.windows.rows) for p in ps) for ps in (cut, kept))
                    parts.left_out.update(gap=len(whole.rows) - before, recurring=before - after)
            if kind == "train":
                parts.train[name], parts.validation[name] = cuts[id(whole)][:2]
            else:
                parts.test[name] = cuts[id(whole)][2]
                parts.ends.append(name)
        _reject_copies(fingerprints)
        return parts


def _originals(domains: Mapping[Key, Windows]) -> dict[Key, Key]:
    """Map each domain to the first training domain with the same windows, or else to itself.

    Windows are the same if they are one object, or differ only in their features.
    """
    firsts: dict[object, Key] = {}
    originals: dict[Key, Key] = {}
    seen: set[tuple[object, bytes]] = set()
    several = len(set(map(id, domains.values()))) > 1  # a single domain needs no hashing
    for key, windows in domains.items():
        original, tracks = firsts.get(id(windows)), windows.timeline.tracks
        if original is None and several and tracks.features is not None and tracks.features.size:
            shape = _digest(windows.moment, tracks.frame, tracks.positions)
            if (shape, values := _digest(tracks.features)) not in seen:
                original = firsts.get(shape)
            if key[0] == "train":
                firsts.setdefault(shape, key)
                seen.add((shape, values))
        originals[key] = original or key
        if key[0] == "train":
            firsts[id(windows)] = originals[key]
    return originals


def _digest(*arrays: np.ndarray) -> bytes:
    return b"".join(hashlib.sha256(np.ascontiguousarray(each).data).digest() for each in arrays)


def _reject_copies(fingerprints: Mapping[Key, Fingerprint]) -> None:
    keys, own = list(fingerprints), list(fingerprints.values())
    trained = Fingerprint.union([each for key, each in fingerprints.items() if key[0] == "train"])
    for key, index in zip(keys, likeliest_originals(own), strict=True):
        if index is None:
            continue
        named = keys[index][0] == "train"
        if (named and fingerprints[key].overlaps(own[index])) or (
            key[0] == "test" and fingerprints[key].overlaps(trained)
        ):
            other = f"data.{'.'.join(keys[index])}" if named else "data.train"
            raise DataError(
                f"data.{'.'.join(key)} holds tracks that {other} has too, so the scores would be "
                "too good. To test on the end of each training domain, leave out data.test"
            )


def _cut_off(whole: SplitPart, share: float, gap: int | None) -> list[SplitPart]:
    """Split off the last `share` of the scenes, with a gap before them."""
    windows, start = whole.windows, whole.windows.start
    count, frame = len(start), windows.timeline.tracks.frame
    first = start[count - max(1, round(share * count))]
    gap = gap or min(windows.predict, 1 + count // 20)
    length = windows.observe + windows.predict
    late, early = start >= first, start + length + gap <= first
    # An interpolated window also depends on the samples just outside it.
    near = np.abs(start - first) < length + 4 * MAX_UPSAMPLING
    close = windows.where(near)
    begins, ends = close.spans()
    boundary = int(min(first * STEP, frame[begins[np.repeat(late[near], close.sizes)]].min()))
    early[near] &= close.by_scene(np.maximum, frame[ends]) < boundary
    if not early.any():
        raise DataError(
            f"data.train.{windows.timeline.tracks.name} is too short to be cut in time: it has "
            f"{count} scenes, and none ends before the gap to the last {share:.0%}. Add data, or "
            "lower data.observe, data.predict or data.gap"
        )
    before = SplitPart(windows.where(early), whole.begin, boundary)
    return [before, SplitPart(windows.where(late), boundary, whole.end)]


def _without_repeats(parts: list[SplitPart], fingerprints: list[Fingerprint]) -> list[SplitPart]:
    """Remove from each part the tracks that an earlier one has under other frames or ids."""
    kept = parts[:1]
    for index, part in enumerate(parts[1:], start=1):
        if Fingerprint.union(fingerprints[:index]).curved().overlaps(fingerprints[index].curved()):
            earlier = [each.timeline for each in parts[:index]]
            part = _without(part, Fingerprint.of(earlier, fingerprints[0].cell, whole=True))
        kept.append(part)
    return kept


def _without(part: SplitPart, known: Fingerprint) -> SplitPart:
    windows, (first, last) = part.windows, part.windows.spans()
    copied = part.inside
    copied[copied] = known.covers(part.timeline)
    before = offsets_of(copied.astype(np.int64))
    if (touched := windows.by_scene(np.logical_or, before[last + 1] > before[first])).mean() > 0.9:
        raise DataError(
            f"data.train.{part.timeline.tracks.name} repeats itself: its last scenes are copies of "
            "earlier ones, so the scores would be too good. Give each track once"
        )
    return replace(part, windows=windows.where(~touched), copied=copied)
