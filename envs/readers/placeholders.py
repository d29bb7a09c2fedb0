"""What trackers write when they have no id or no position."""

from __future__ import annotations

import numpy as np

from shiftlab.envs.scenes import Flags, Floats
from shiftlab.envs.tracks.tracks import Tracks

UNTRACKED = "-1"
NOWHERE = (0, -1, *(sign * nines for sign in (1, -1) for nines in (999, 9999, 99999)))
"""A lost position has one of these for both x and y."""
JUMP = 5
"""A move is a jump if it is so many times as fast as the usual ones."""


def is_a_track(tracks: Tracks, chosen: Flags) -> bool:
    """Tell whether some rows move as one agent does, like a ball with the id -1."""
    own = tracks.where(chosen).sorted()
    own = own.where(~np.isnan(own.positions.sum(1)))
    same = np.diff(own.agent) == 0
    moves = np.diff(own.positions, axis=0)
    if (np.diff(own.frame)[same] == 0).any() or not moves[same].any():
        return False
    turns = np.hypot(*np.diff(moves, axis=0)[same[1:] & same[:-1]].T)
    move, others = np.hypot(*moves[same].T).mean(), tracks.where(~chosen).sorted()
    theirs = np.hypot(*np.diff(others.positions, axis=0)[np.diff(others.agent) == 0].T)
    theirs = theirs[~np.isnan(theirs)]
    return bool((len(turns) and turns.mean() < move) or (len(theirs) and move < 3 * theirs.mean()))


def lost_positions(tracks: Tracks) -> Flags:
    """Tell, in sorted tracks, which samples are placeholders that an agent jumps to and from.

    An agent may also walk through the origin, or stand there all the time.
    """
    x, y = tracks.positions.T
    suspect: Flags = x == y
    suspect[suspect] = np.isin(x[suspect], NOWHERE)
    if not suspect.any():
        return suspect
    same = np.diff(tracks.agent) == 0
    speed = np.hypot(np.diff(x), np.diff(y)) / np.diff(tracks.frame).clip(min=1)
    real = np.where(same & ~suspect[1:] & ~suspect[:-1], speed, 0)
    usual = float(np.median(real[real > 0])) if real.any() else 0.0
    beside: Floats = np.maximum(np.append(0, real[:-1]), np.append(real[1:], 0))
    crosses = same & (suspect[1:] != suspect[:-1])
    jumps = crosses & (speed > JUMP * np.maximum(usual, beside))

    stay = np.cumsum(np.append(True, ~same | (suspect[1:] != suspect[:-1]))) - 1
    beside_edge = np.where(suspect[1:], stay[1:], stay[:-1])
    edges, jumped = (np.bincount(beside_edge[own], None, stay[-1] + 1) for own in (crosses, jumps))
    lost: Flags = suspect & ((edges > 0) & (jumped == edges))[stay]
    if np.bincount(stay[lost], None, len(edges))[edges == 2].any():
        # The file does use placeholders, so a slot that never leaves one holds nobody.
        lost |= suspect & np.isin(x, x[lost]) & ((edges == 0) | (jumped > 0))[stay]
    return lost
