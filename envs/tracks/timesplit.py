"""Recorded domains, cut in time into parts that share no sample."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Flags, offsets_of
from shiftlab.envs.tracks.overlap import Fingerprint, likeliest_originals
from shiftlab.envs.tracks.timeline import MOST_STEPS, MOST_UPSAMPLING, STEP, Timeline
from shiftlab.envs.tracks.windows import Windows

TEST_SHARE = 0.2

Key = tuple[str, str]
"""`train` or `test`, and a domain's name."""


@dataclass(frozen=True)
class Part:
    windows: Windows
    begin: int = 0
    end: int = MOST_STEPS * STEP
    """The frames that they lie between."""
    copied: Flags | np.bool_ = np.False_
    """The rows there that an earlier part has too."""

    @property
    def inside(self) -> Flags:
        frame = self.windows.timeline.tracks.frame
        return (frame >= self.begin) & (frame < self.end) & ~self.copied

    @cached_property
    def timeline(self) -> Timeline:
        return self.windows.timeline.where(self.inside)


@dataclass
class Parts:
    train: dict[str, Part] = field(default_factory=dict)
    validation: dict[str, Part] = field(default_factory=dict)
    test: dict[str, Part] = field(default_factory=dict)
    ends: list[str] = field(default_factory=list)
    """The test domains that are the ends of training tracks."""
    left_out: Counter[str] = field(default_factory=Counter)
    known: list[Fingerprint] = field(default_factory=list)
    """Of the tracks that train or validate."""

    @classmethod
    def of(
        cls, domains: Mapping[Key, Windows], cell: float, share: float, gap: int | None
    ) -> Parts:
        """Cut the `share` that validates off each training domain. These come first.

        Where a training and a test domain are twins, the test takes only its end, and training all
        before that. Any other tracks that occur twice are refused.
        """
        twins, parts = _twins(domains), cls()
        halved = {twin for key, twin in twins.items() if key[0] == "test" and twin[0] == "train"}
        prints: dict[Key, Fingerprint] = {}
        cuts: dict[int, list[Part]] = {}
        for key, whole in domains.items():
            (kind, name), twin = key, twins[key]
            if twin[0] == "test":
                parts.test[name], prints[key] = Part(whole), Fingerprint.of([whole.timeline], cell)
                continue
            if id(whole) not in cuts:
                cut = _cut(Part(whole), share, gap, twin in halved)
                own = [Fingerprint.of([each.timeline], cell) for each in cut]
                cuts[id(whole)] = kept = _without_repeats(cut, own)
                if key == twin:
                    prints[key] = Fingerprint.union(own)
                    parts.known += own[:2]
                if kind == "train":
                    before, after = (sum(len(p.windows.rows) for p in ps) for ps in (cut, kept))
                    parts.left_out.update(gap=len(whole.rows) - before, recurring=before - after)
            if kind == "train":
                parts.train[name], parts.validation[name] = cuts[id(whole)][:2]
            else:
                parts.test[name] = cuts[id(whole)][2]
                parts.ends.append(name)
        _refuse_copies(prints)
        return parts


def _twins(domains: Mapping[Key, Windows]) -> dict[Key, Key]:
    """Return for each domain the training domain that it is a twin of, or else itself.

    Twins are one domain, or the same windows with other features. Cuts fall alike in them.
    """
    firsts: dict[object, Key] = {}
    twins: dict[Key, Key] = {}
    seen: set[tuple[object, bytes]] = set()
    several = len(set(map(id, domains.values()))) > 1  # or there is nothing to compare hashes with
    for key, windows in domains.items():
        twin, tracks = firsts.get(id(windows)), windows.timeline.tracks
        if twin is None and several and tracks.features is not None and tracks.features.size:
            shape = _digest(windows.moment, tracks.frame, tracks.positions)
            if (shape, values := _digest(tracks.features)) not in seen:
                twin = firsts.get(shape)
            if key[0] == "train":
                firsts.setdefault(shape, key)
                seen.add((shape, values))
        twins[key] = twin or key
        if key[0] == "train":
            firsts[id(windows)] = twins[key]
    return twins


def _digest(*arrays: np.ndarray) -> bytes:
    return b"".join(hashlib.sha256(np.ascontiguousarray(each).data).digest() for each in arrays)


def _refuse_copies(prints: Mapping[Key, Fingerprint]) -> None:
    keys, own = list(prints), list(prints.values())
    trained = Fingerprint.union([each for key, each in prints.items() if key[0] == "train"])
    for key, index in zip(keys, likeliest_originals(own), strict=True):
        if index is None:
            continue
        named = keys[index][0] == "train"
        if (named and prints[key].overlaps(own[index])) or (
            key[0] == "test" and prints[key].overlaps(trained)
        ):
            other = f"data.{'.'.join(keys[index])}" if named else "data.train"
            raise DataError(
                f"data.{'.'.join(key)} holds tracks that {other} has too, so the scores would be "
                "too good. To test on the end of each training domain, leave out data.test"
            )


def _cut(whole: Part, share: float, gap: int | None, tested: bool) -> list[Part]:
    """Return the parts that train and validate, and if it is `tested` its end."""
    if not tested:
        return list(_cut_off(whole, share, gap))
    early, late = _cut_off(whole, TEST_SHARE, gap)
    return [*_cut_off(early, share, gap), late]


def _cut_off(whole: Part, share: float, gap: int | None) -> tuple[Part, Part]:
    """Return the windows before a gap, and the share of the scenes that follows it."""
    windows, start = whole.windows, whole.windows.start
    count, frame = len(start), windows.timeline.tracks.frame
    first = start[count - max(1, round(share * count))]
    gap = gap or min(windows.predict, 1 + count // 20)
    length = windows.observe + windows.predict
    late, early = start >= first, start + length + gap <= first
    # An interpolated window also depends on the samples just outside it.
    near = np.abs(start - first) < length + 4 * MOST_UPSAMPLING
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
    return Part(windows.where(early), whole.begin, boundary), Part(
        windows.where(late), boundary, whole.end
    )


def _without_repeats(parts: list[Part], prints: list[Fingerprint]) -> list[Part]:
    """Take out of each later part what an earlier one has too, under other frames or ids."""
    kept = parts[:1]
    for index, part in enumerate(parts[1:], start=1):
        if Fingerprint.union(prints[:index]).curved().overlaps(prints[index].curved()):
            earlier = [each.timeline for each in parts[:index]]
            known = Fingerprint.of(earlier, prints[0].cell, whole=True)
            part = _without(part, known)
        kept.append(part)
    return kept


def _without(part: Part, known: Fingerprint) -> Part:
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
