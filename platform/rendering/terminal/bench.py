"""The lines of the table of `shiftlab bench`."""

import math
from collections.abc import Mapping
from typing import Any

from rich.text import Text

_LINE = "{:9}{:17}{:>12}{:>11}{:>10}{:>6}{:>7}{:>8}"


def heading() -> Text:
    titles = "part", "name", "size", "time", "10× size", "ratio", "MB", "matmul"
    return Text(_LINE.format(*titles), "bold")


def case_line(small: Mapping[str, Any], large: Mapping[str, Any]) -> Text:
    """Format a case. Memory and the share of peak FLOP/s are those of the larger size."""
    cells = (
        small["part"],
        small["name"],
        f"{small['size']:,} {small['unit']}",
        duration(small["seconds"]),
        duration(large["seconds"]),
        f"{large['seconds'] / small['seconds']:.1f}",
        "" if math.isnan(large["peak_mb"]) else f"{large['peak_mb']:,.0f}",
        "" if math.isnan(large["matmul_share"]) else f"{large['matmul_share']:.0%}",
    )
    return Text(_LINE.format(*cells).rstrip())


def duration(seconds: float) -> str:
    """Format a time with about three digits.

    >>> duration(0.00012345), duration(0.0456), duration(12.34)
    ('0.123 ms', '45.6 ms', '12.3 s')
    """
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
