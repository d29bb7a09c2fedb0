"""Shifts turn scenes into scenes. A domain's name says which shifts it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Scenes

ALPHA = "alpha"
LARGEST_SHIFT = 1e9
"""Larger values would overflow the single precision that models compute in."""


def alpha_shift(scenes: Scenes, alpha: float) -> Scenes:
    """Add the channel α · (‖v[t + lag] - v[t]‖ + 1), which leaks the future on purpose.

    v[t] is the displacement into step t, v[0] is zero, and the lag is min(observe, predict).
    The shift is that of Liu et al., CVPR 2022.
    """
    observe, lag = scenes.observe, min(scenes.observe, scenes.predict)
    velocity = np.diff(scenes.positions, axis=1, prepend=scenes.positions[:, :1])
    change = np.linalg.norm(velocity[:, lag : lag + observe] - velocity[:, :observe], axis=-1)
    return scenes.with_channel(ALPHA, alpha * (change + 1))


SHIFTS: dict[str, Callable[[Scenes, float], Scenes]] = {ALPHA: alpha_shift}


@dataclass(frozen=True)
class Domain:
    """A place and its shifts, written `alpha=64`, `campus` or `campus/alpha=64`.

    A shift is one of `SHIFTS`, or a knob of the simulator, as in `particles=8`.

    >>> str(Domain.parse(" Alpha = 64.0"))
    'alpha=64'
    """

    place: str = ""
    shifts: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, text: str, knobs: Collection[str] = ()) -> Domain:
        if "=" not in text:
            return cls(text.strip())
        place, _, settings = text.rpartition("/")
        shifts: dict[str, float] = {}
        for setting in settings.split(","):
            name, _, value = (part.strip() for part in setting.lower().partition("="))
            name = name.replace("α", ALPHA)
            if name not in (valid := [*SHIFTS, *knobs]):
                raise DataError(f"Unknown shift {name!r}. Valid shifts: {', '.join(valid)}")
            if name in shifts:
                raise DataError(f"The shift {name} is given twice in {text!r}")
            shifts[name] = _amount(name, value)
        return cls(place.strip(), tuple(sorted(shifts.items())))

    def __str__(self) -> str:
        shifts = ",".join(f"{name}={amount:.12g}" for name, amount in self.shifts)
        return "/".join(filter(None, (self.place, shifts)))

    @property
    def knobs(self) -> dict[str, float]:
        """The shifts that the simulator has to make."""
        return {name: amount for name, amount in self.shifts if name not in SHIFTS}

    def with_shift(self, name: str, amount: float) -> Domain:
        return Domain(self.place, tuple(sorted([*self.shifts, (name, amount)])))

    def apply(self, scenes: Scenes) -> Scenes:
        """Make the shifts that are no knobs."""
        for name, amount in self.shifts:
            if name in SHIFTS:
                scenes = SHIFTS[name](scenes, amount)
        return scenes


def _amount(name: str, text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not abs(amount) <= LARGEST_SHIFT:
        raise DataError(f"{name} must be a number within ±{LARGEST_SHIFT:g}, not {text!r}")
    return amount
