"""What the detectors report, and its wording."""

import cmath
import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Alarm:
    """A change in a stream of tracks."""

    time: float
    """The stream's seconds when the change was noticed."""
    kind: str
    """One of "unit", "rate", "noise", "camera", "flow" and "memory"."""
    message: str
    """A sentence that gives the size of the change."""
    stale: bool
    """Whether tracks from before the change no longer fit, and should be forgotten."""


def unit_alarm(time: float, factor: float) -> Alarm:
    message = f"The unit seems to have changed: distances are {factor:.3g} times what they were"
    return Alarm(time, "unit", message, stale=True)


def camera_alarm(time: float, shift: complex, turn: complex, unit: str) -> Alarm:
    """Report a shift of the tracks' centre, and a turn about it by the angle of `turn`."""
    by = _lengths(abs(shift), shift.real, shift.imag)
    message = f"The camera seems to have moved: tracks are shifted by ({by}) {unit}"
    if abs(degrees := math.degrees(cmath.phase(turn))) >= 3:
        message += f" and turned by {degrees:.0f}°"
    return Alarm(time, "camera", message, stale=True)


def clock_alarm(time: float, factor: float) -> Alarm:
    message = f"The time stamps seem off: all speeds are {factor:.2g} times what they were"
    return Alarm(time, "rate", message, stale=True)


def interval_alarm(time: float, old: float, new: float) -> Alarm:
    message = f"The frame rate has changed: frames are {new:.3g} s apart, and were {old:.3g} s"
    return Alarm(time, "rate", message, stale=False)


def sparse_alarm(time: float, seconds: float) -> Alarm:
    message = f"Frames are {seconds:.3g} s apart, too far to forecast from. Is time in seconds?"
    return Alarm(time, "rate", message, stale=False)


def memory_alarm(time: float) -> Alarm:
    message = "The site's remembered tracks made forecasts worse, and have been forgotten"
    return Alarm(time, "memory", message, stale=True)


def pace_alarm(time: float, move: float, pace: float, unit: str) -> Alarm:
    message = (
        f"The unit does not seem to be {unit}: agents move {move:.3g} in a step, "
        f"and those of the training data {pace:.3g} {unit}"
    )
    return Alarm(time, "unit", message, stale=False)


def noise_alarm(time: float, old: float, new: float, unit: str) -> Alarm:
    now, before = _lengths(new, new), _lengths(new, old)
    message = (
        f"The tracker seems noisier: positions jitter by {now} {unit}, up from {before} {unit}"
    )
    return Alarm(time, "noise", message, stale=False)


def flow_alarm(
    time: float, agents: int, point: complex, heading: complex, move: float, unit: str
) -> Alarm:
    """Report a flow through a point, which is given about as exactly as a step's `move`."""
    place = _lengths(10 * move, point.real, point.imag)
    message = (
        f"There is a new flow: {agents} agents passed ({place}) {unit}, "
        f"heading {round(math.degrees(cmath.phase(heading)))}° from the x axis"
    )
    return Alarm(time, "flow", message, stale=False)


def _lengths(size: float, *lengths: float) -> str:
    """Write lengths with the decimals that give `size` two digits.

    >>> _lengths(2.04, 1.93, -0.04), _lengths(204, 193.2)
    ('1.9, 0.0', '193')
    """
    decimals = max(0, 1 - math.floor(math.log10(size or 1)))
    return ", ".join(f"{each:z.{decimals}f}" for each in lengths)
