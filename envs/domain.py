"""Domains and their names: where scenes are from, and how they are shifted."""

import json
import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import ALPHA, CHANNELS, CUE, SHIFTS

LATE = "-late"
"""Suffix of a recorded place's name that selects its later half."""
MEAN = "mean"
"""The place name of the rows that hold the mean over a run's splits."""
MAX_SHIFT = 1e9
"""Larger values would overflow the single precision that models compute in."""
RANGES = {
    CUE: (-1, 1),
    "noise": (0, MAX_SHIFT),
    "radius": (0.01, 2),
    "speed": (0.1, 10),
    "density": (0.01, 100),
}


@dataclass(frozen=True)
class Domain:
    """A place and its shifts, written `alpha=64`, `campus` or `campus/alpha=64,noise=0.1`.

    A shift is one of `SHIFTS`, or a parameter of the source's simulation, as in `radius=0.6`.

    >>> str(Domain.parse(" Noise=.10, Alpha = 64.0"))
    'alpha=64,noise=0.1'
    """

    place: str = ""
    shifts: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(
        cls, text: str, valid: Collection[str] = SHIFTS, places: Collection[str] = ()
    ) -> Self:
        """Parse a user's name of a domain. One in `places` (lower case) is never read as shifts."""
        if "=" not in text or text.strip().lower() in places:
            return cls(text.strip())
        place, _, settings = text.rpartition("/")
        shifts: dict[str, float] = {}
        for setting in settings.split(","):
            name, _, value = (part.strip() for part in setting.lower().partition("="))
            name = name.replace("α", ALPHA)
            if name not in valid:
                raise DataError(f"{_invalid_shift(name)}. Valid shifts: {', '.join(sorted(valid))}")
            if name in shifts:
                raise DataError(f"The shift {name} is given twice in {text!r}")
            shifts[name] = _amount(name, value)
        return cls(place.strip(), tuple(sorted(shifts.items())))

    @staticmethod
    def place_in(text: str) -> str:
        """Return the place that a name starts with, without checking its shifts."""
        return (text.rpartition("/")[0] if "=" in text else text).strip()

    @classmethod
    def named(cls, name: str) -> Self:
        """Parse a name from a stored table. Text that is no valid shift is taken as a place.

        >>> Domain.named("eth/hotel-late/force=2").places, Domain.named("a=b").shifts
        (('eth', 'hotel'), ())
        """
        with suppress(DataError):
            if str(domain := cls.parse(name, re.findall(r"[a-z]+(?==)", name))) == name:
                return domain
        return cls(name)

    @property
    def places(self) -> tuple[str, ...]:
        """The recordings that it is named after. In a run's joined tables, its split is first."""
        return tuple(part.removesuffix(LATE) for part in self.place.split("/") if part)

    def __str__(self) -> str:
        shifts = ",".join(f"{name}={amount:.12g}" for name, amount in self.shifts)
        return "/".join(filter(None, (self.place, shifts)))

    @property
    def params(self) -> dict[str, float]:
        """The shifts that need a new simulation or new windows."""
        return {name: amount for name, amount in self.shifts if name not in SHIFTS}

    @property
    def leaking_channels(self) -> list[str]:
        """The shifts that add a channel which is made from the future."""
        return [name for name, _ in self.shifts if name in CHANNELS]

    def with_shift(self, name: str, amount: float) -> Self:
        return replace(self, shifts=tuple(sorted([*self.shifts, (name, amount)])))

    def apply(self, scenes: Scenes) -> Scenes:
        """Apply the shifts that need no new simulation."""
        amounts = dict(self.shifts)
        for name, shift in SHIFTS.items():
            if name in amounts:
                scenes = shift(scenes, amounts[name])
        return scenes


def place_of(name: str, places: Collection[str]) -> str:
    """Return the one of `places` that a domain is cut from, or "".

    >>> place_of("a/b-late/noise=1", ["a", "a/b"]), place_of("x=1", ["x=1"]), place_of("a/b", ["a"])
    ('a/b', 'x=1', '')
    """
    texts = name, Domain.place_in(name)
    return next((p for text in texts for p in (text, text.removesuffix(LATE)) if p in places), "")


def quoted(place: str) -> str:
    """Put a place in quotes if it could be misread at the start of a longer name.

    >>> print(quoted("north gate"), quoted("a/b"), quoted("Mean"))
    north gate "a/b" "Mean"
    """
    plain = not re.search(rf'[/="]|{LATE}$|^{MEAN}$', place.lower())
    return place if plain else json.dumps(place, ensure_ascii=False)


def _invalid_shift(name: str) -> str:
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
    low, high = RANGES.get(name, (-MAX_SHIFT, MAX_SHIFT))
    if not low <= amount <= high:
        raise DataError(f"{name} must be a number from {low:g} to {high:g}, not {text!r}")
    return amount
