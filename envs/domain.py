"""A domain's name says where its scenes are from, and how they are shifted."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import ALPHA, CHANNELS, CUE, SHIFTS

LARGEST_SHIFT = 1e9
"""Larger values would overflow the single precision that models compute in."""
RANGES = {
    CUE: (-1, 1),
    "noise": (0, LARGEST_SHIFT),
    "radius": (0.01, 2),
    "speed": (0.1, 10),
    "density": (0.01, 100),
}


@dataclass(frozen=True)
class Domain:
    """A place and its shifts, written `alpha=64`, `campus` or `campus/alpha=64,noise=0.1`.

    A shift is one of `SHIFTS`, or a knob that the source has to turn, as in `radius=0.6`.

    >>> str(Domain.parse(" Noise=.10, Alpha = 64.0"))
    'alpha=64,noise=0.1'
    """

    place: str = ""
    shifts: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(
        cls, text: str, valid: Collection[str] = SHIFTS, places: Collection[str] = ()
    ) -> Domain:
        """A name among `places`, in small letters, is a place, whatever it looks like."""
        if "=" not in text or text.strip().lower() in places:
            return cls(text.strip())
        place, _, settings = text.rpartition("/")
        shifts: dict[str, float] = {}
        for setting in settings.split(","):
            name, _, value = (part.strip() for part in setting.lower().partition("="))
            name = name.replace("α", ALPHA)
            if name not in valid:
                raise DataError(f"{_why_not(name)}. Valid shifts: {', '.join(sorted(valid))}")
            if name in shifts:
                raise DataError(f"The shift {name} is given twice in {text!r}")
            shifts[name] = _amount(name, value)
        return cls(place.strip(), tuple(sorted(shifts.items())))

    def __str__(self) -> str:
        shifts = ",".join(f"{name}={amount:.12g}" for name, amount in self.shifts)
        return "/".join(filter(None, (self.place, shifts)))

    @property
    def knobs(self) -> dict[str, float]:
        """The shifts that the source has to make."""
        return {name: amount for name, amount in self.shifts if name not in SHIFTS}

    def with_shift(self, name: str, amount: float) -> Domain:
        return Domain(self.place, tuple(sorted([*self.shifts, (name, amount)])))

    def apply(self, scenes: Scenes) -> Scenes:
        """Make the shifts that are no knobs."""
        amounts = dict(self.shifts)
        for name, shift in SHIFTS.items():
            if name in amounts:
                scenes = shift(scenes, amounts[name])
        return scenes


def _why_not(name: str) -> str:
    if name in CHANNELS:
        return (
            f"The shift {name} means nothing here: it sets a feature channel, "
            f"which only models that were trained with data.{name} have"
        )
    return f"The shift {name} means nothing here" if name in RANGES else f"Unknown shift {name!r}"


def _amount(name: str, text: str) -> float:
    try:
        amount = float(text) + 0.0  # -0 and 0 are one domain
    except ValueError:
        amount = math.nan
    low, high = RANGES.get(name, (-LARGEST_SHIFT, LARGEST_SHIFT))
    if not low <= amount <= high:
        raise DataError(f"{name} must be a number from {low:g} to {high:g}, not {text!r}")
    return amount
