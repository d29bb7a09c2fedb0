"""Units of length and time. They are parsed by Pint, which is imported on first use."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

if TYPE_CHECKING:
    from pint import UnitRegistry

METRE, PIXEL, DEGREE = "m", "px", "deg"
"""`DEGREE` means longitude and latitude."""


def position_unit(text: str) -> str | None:
    """Return the symbol of a unit of position, or None if the text is not one.

    >>> [position_unit(text) for text in ("Millimeters", "ft.", "°E", "pixels", "kg")]
    ['mm', 'ft', 'deg', 'px', None]
    """
    if re.fullmatch(r"px|pix(els?)?", word := _stripped(text), re.I):
        return PIXEL
    if re.fullmatch(r"(°|(decimal[ _])?deg(rees?)?)[ _]?([nesw]|north|east)?", word, re.I):
        return DEGREE
    singular = word.removesuffix("s") if len(word) > 2 else word
    for spelling in (word, singular, *word.split()[1:][-1:] * (not re.search(r"\d", word))):
        if found := _parse_unit(spelling, METRE):
            return found[0]
    return None


def metres_in(unit: str) -> float | None:
    found = None if unit in (PIXEL, DEGREE) else _parse_unit(unit, METRE)
    return found and found[1]


def seconds_in(unit: str) -> float | None:
    """Return the seconds in a unit of time.

    >>> seconds_in("Mins"), seconds_in("h"), seconds_in("ms"), seconds_in("m")
    (60.0, 3600.0, 0.001, None)
    """
    found = _parse_unit(_stripped(unit), "s")
    return found and found[1]


def factor(given: str, wanted: str) -> float | None:
    """Return the factor that converts lengths from one unit to another, if there is one."""
    if given == wanted:
        return 1.0
    ours, theirs = metres_in(given), metres_in(wanted)
    return ours / theirs if ours and theirs else None


def short_unit(text: str) -> str:
    """Return the symbol of a known unit, and any other word unchanged."""
    return position_unit(text) or text.strip()


def _stripped(text: str) -> str:
    return text.strip().strip("()[]{}<>").strip().removesuffix(".")


@lru_cache(1024)
def _parse_unit(word: str, base: str) -> tuple[str, float] | None:
    """Return a unit's symbol and its size in `base` units. No expression is evaluated."""
    if word.lower() in (base, f"m{base}"):  # saves most files the 0.2 s that Pint takes to load
        return word.lower(), 1.0 if len(word) == 1 else 1e-3
    if (scaled := re.fullmatch(r"(\d*\.?\d+) ?([^\W\d]+)", word)) and float(scaled[1]):
        inner = _parse_unit(scaled[2], base)
        return inner and (f"{scaled[1]} {inner[0]}", float(scaled[1]) * inner[1])
    if not re.fullmatch(r"[^\W\d]+( [^\W\d]+){0,2}", word) or len(word) > 30:
        return None
    from pint import PintError

    registry, word = _registry(), word.replace(" ", "_")
    # In a header, Mm is a capitalised mm, not a megametre.
    for spelling in (word.lower(), word) if word.istitle() else (word, word.lower()):
        try:
            name = registry.get_name(spelling)
            size = registry.Quantity(1.0, registry.Unit(name)).m_as(base)
        except PintError, ValueError, TypeError:
            continue
        return registry.get_symbol(name), float(f"{size:.12g}")
    return None


@cache
def _registry() -> UnitRegistry[Any]:
    from pint import UnitRegistry

    registry: UnitRegistry[Any] = UnitRegistry(on_redefinition="ignore")
    registry.define("@alias nautical_mile = NM")
    registry.define("micron = micrometer = µm")
    return registry


Unit = Annotated[str, Field(min_length=1, max_length=20), AfterValidator(short_unit)]
