"""Whether tracks are copies of each other, under whatever ids and file names."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.tracks import Tracks

Hashes = NDArray[np.uint64]

SHARED = 0.05
"""Tracks overlap if more than this share of their stretches are the very same."""
MARKS = 32
"""A run keeps so many of each training domain's hashes: the smallest, which are a random sample."""
_ODD = np.uint64(0x9E3779B97F4A7C15)


def stretches_of(recordings: Iterable[Tracks]) -> Hashes:
    """Return, in order, a hash of each eight sightings in a row in which an agent moves.

    The tracks must be sorted. Run folders store some of the hashes, so they may never change.
    """
    found = []
    for tracks in recordings:
        x, y = tracks.positions.astype(np.float64, copy=False).view(np.uint64).T
        hashes = _mixed(_mixed(tracks.frame.view(np.uint64), x), y)
        for length in (1, 2, 4):
            hashes = _mixed(hashes[:-length], hashes[length:])
        moves = (x[7:] != x[:-7]) | (y[7:] != y[:-7])
        found.append(hashes[moves & (tracks.agent[7:] == tracks.agent[:-7])])
    return np.sort(np.concatenate(found))


def shared(few: Hashes, many: Hashes) -> int:
    """Count the hashes that are among sorted others."""
    return int((np.searchsorted(many, few, "right") > np.searchsorted(many, few)).sum())


def overlap(ours: Hashes, theirs: Hashes) -> bool:
    few, many = sorted((ours, theirs), key=len)
    return shared(few[:2000], many) > SHARED * len(few[:2000])


def repeats_itself(hashes: Hashes) -> bool:
    return bool((hashes[1:] == hashes[:-1]).sum() > SHARED * len(hashes))


def _mixed(first: Hashes, second: Hashes) -> Hashes:
    mixed: Hashes = first * _ODD
    mixed += second
    mixed ^= mixed >> np.uint64(32)
    mixed *= _ODD
    return mixed
