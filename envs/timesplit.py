"""Recorded domains, cut in time into parts that share no sighting."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from shiftlab.envs.errors import DataError
from shiftlab.envs.overlap import Hashes, overlap
from shiftlab.envs.tables.timeline import STEP
from shiftlab.envs.windows import Windows

TEST_SHARE = 0.2

Key = tuple[str, str]
"""`train` or `test`, and a domain's name."""


@dataclass(frozen=True)
class Parts:
    train: dict[str, Windows]
    validation: dict[str, Windows]
    test: dict[str, Windows]
    ends: tuple[str, ...]
    """The test domains that are the ends of training tracks."""
    in_gaps: int
    """Windows of single agents that no part has."""

    @classmethod
    def of(
        cls,
        domains: Mapping[Key, Windows],
        stretches: Mapping[Key, Hashes],
        share: float,
        gap: int | None,
    ) -> Parts:
        """Cut the `share` that validates off each training domain.

        Where a training and a test domain are twins, the test takes only its end, and training all
        before that. Any other tracks that occur twice are refused.
        """
        trained, halved = [key for key in domains if key[0] == "train"], set()
        for ours, theirs in product(domains, trained):
            if ours != theirs and _are_twins(domains[ours], domains[theirs]):
                halved |= {ours, theirs} if ours[0] == "test" else set()
            elif ours != theirs and overlap(stretches[ours], stretches[theirs]):
                raise DataError(
                    f"data.{'.'.join(ours)} holds tracks that data.{'.'.join(theirs)} has too, so "
                    "the scores would be too good. To test on the end of each training domain, "
                    "leave out data.test"
                )
        train, validation, test, in_gaps = {}, {}, {}, 0
        for (part, name), whole in domains.items():
            early, late = _cut(whole, TEST_SHARE, gap) if (part, name) in halved else (whole, None)
            if part == "test":
                test[name] = late or whole
            else:
                train[name], validation[name] = _cut(early, share, gap)
                kept = filter(None, (train[name], validation[name], late))
                in_gaps += len(whole.rows) - sum(len(each.rows) for each in kept)
        return cls(
            train, validation, test, tuple(n for n in test if ("test", n) in halved), in_gaps
        )


def _are_twins(ours: Windows, theirs: Windows) -> bool:
    """Twins are one domain, or the same windows with other features. Cuts fall alike in them."""
    one, other = ours.tracks, theirs.tracks
    pairs = ((ours.start, theirs.start), (one.frame, other.frame), (one.positions, other.positions))
    return ours is theirs or (
        all(np.array_equal(*pair) for pair in pairs)
        and not np.array_equal(np.asarray(one.features), np.asarray(other.features), equal_nan=True)
    )


def _cut(windows: Windows, share: float, gap: int | None) -> tuple[Windows, Windows]:
    """Return the windows before a gap, and the share of the scenes that follows it."""
    count = len(windows.start)
    first = windows.start[count - max(1, round(share * count))]
    gap = gap or min(windows.predict, 1 + count // 20)
    early = windows.start + windows.observe + windows.predict + gap <= first
    if not early.any():
        raise DataError(
            f"data.train.{windows.tracks.name} is too short to be cut in time: it has {count} "
            f"scenes, and none ends before the gap to the last {share:.0%}. Add data, or lower "
            "data.observe, data.predict or data.gap"
        )
    late, after = windows.start >= first, windows.tracks.frame >= first * STEP
    return windows.where(early).within(~after), windows.where(late).within(after)
