"""Units of length."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field

METRES = {"m": 1.0, "km": 1e3, "cm": 1e-2, "mm": 1e-3, "ft": 0.3048, "in": 0.0254, "yd": 0.9144}
SPELLINGS = {
    **dict.fromkeys(("metre", "meter"), "m"),
    **dict.fromkeys(("foot", "feet"), "ft"),
    **dict.fromkeys(("inch", "inche"), "in"),
    "yard": "yd",
    "pixel": "px",
}


def short_unit(text: str) -> str:
    """Return a known unit in its short form, and any other as it is.

    >>> short_unit("Metres"), short_unit("FT"), short_unit("Å")
    ('m', 'ft', 'Å')
    """
    name = text.strip().lower()
    return name if name in (*METRES, "px") else SPELLINGS.get(name.removesuffix("s"), text.strip())


def factor(given: str, wanted: str) -> float | None:
    """Return the number that takes lengths from one unit to another, if there is one."""
    if given == wanted:
        return 1.0
    return METRES[given] / METRES[wanted] if {given, wanted} <= METRES.keys() else None


Unit = Annotated[str, Field(min_length=1, max_length=20), AfterValidator(short_unit)]
