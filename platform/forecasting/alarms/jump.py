"""Notice that the running tracks jump together, as when the camera moves or the unit changes."""

from typing import NamedTuple

import numpy as np

from shiftlab.envs.scenes import Floats
from shiftlab.forecasting.alarms.alarm import Alarm, camera_alarm, unit_alarm
from shiftlab.forecasting.alarms.arrays import Points, quantile
from shiftlab.forecasting.alarms.traffic import Traffic
from shiftlab.forecasting.alarms.trails import PIECE, Pieces

MISFIT = 0.3
"""One map must explain most of the tracks to within this share of the jump."""
UNIT_FACTOR = 1.2


class _Map(NamedTuple):
    shift: complex
    scale: complex
    """Turns and stretches about the tracks' centre."""
    misfit: float


def check_jump(time: float, pieces: Pieces, traffic: Traffic, unit: str) -> Alarm | None:
    """Extend each piece's first and last step to its middle, and see whether they meet there.

    The jump may be spread over the two steps between them, as resampling can do that.
    """
    if not traffic.speed:
        return None
    new = pieces.age < PIECE
    times, points, age = pieces.times[new].T, pieces.points[new].T, pieces.age[new]
    gaps = np.diff(times, axis=0)
    velocity = (points[1::3] - points[::3]) / gaps[::3]
    middle = points[1::2] + velocity * (times[2] - times[1::2])
    move = velocity * gaps.max(0)
    # A wrong time stamp or a sudden start displaces an agent along its path, by up to a move.
    jump = (middle[1] - middle[0]) * np.exp(-1j * np.angle(move[0]))
    along = (abs(jump.real) - abs(move).min(0)).clip(min=0)
    jumped = np.bincount(age, np.hypot(along, jump.imag) > traffic.least_shift / 2.5, PIECE)
    for each in np.flatnonzero((jumped > 1) & (jumped > 0.6 * np.bincount(age, minlength=PIECE))):
        if found := _explain(middle[:, age == each], move[:, age == each]):
            if max(abs(found.scale), 1 / abs(found.scale)) > UNIT_FACTOR:
                return unit_alarm(time, abs(found.scale))
            return camera_alarm(time, found.shift, found.scale, unit)
    return None


def _explain(points: Points, moves: Points) -> _Map | None:
    """Find a map from the points and moves before to those after, [2, N]. Prefer a plain shift."""
    count, jumps = points.shape[1], points[1] - points[0]
    allowed = quantile(abs(jumps)) * MISFIT * min(1, count / 5)  # a few may agree by chance
    shift = complex(np.median(jumps.real), np.median(jumps.imag))
    plain = _Map(shift, 1, _most(np.maximum(abs(jumps - shift), abs(moves[1] - moves[0]))))
    slower, faster = np.sort(abs(moves).mean(1))
    shifted = plain.misfit < allowed and faster < 2 * slower + allowed / 4 * (count > 2)
    # Two tracks that swap their ids look like a half turn.
    if count > 2 and (fitted := _fit(points, moves)):
        stretch = abs(fitted.scale)
        better = not shifted or fitted.misfit < plain.misfit / 3 or abs(fitted.scale - 1) > 0.5
        if better and fitted.misfit < allowed * min(1, stretch):
            return fitted
    return plain if shifted else None


def _fit(points: Points, moves: Points) -> _Map | None:
    """Fit a similarity by least squares, and again without the worst tracks."""
    rows = np.arange(points.shape[1])
    for _ in range(2):
        centres = points[:, rows].mean(1, keepdims=True)
        before, after = np.stack([points - centres, moves], 1)
        if not (product := np.vdot(before[:, rows], after[:, rows])):
            return None
        scale = complex(product / np.vdot(before[:, rows], before[:, rows]))
        errors = abs(after - scale * before).max(0)
        rows = np.flatnonzero(errors <= (misfit := _most(errors)))
    if misfit > MISFIT * quantile(abs(after[0])):
        return None
    return _Map(complex(centres[1, 0] - centres[0, 0]), scale, misfit)


def _most(errors: Floats) -> float:
    """Return the error that three quarters of the tracks keep to, or all if they are few."""
    return quantile(errors, 0.74)
