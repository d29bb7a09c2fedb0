"""Users' names and values as text that stays text in a terminal or a spreadsheet."""

import re
from collections.abc import Mapping, Sequence

FORMULA = r"'*[-=+@\t\r]"
MAX_NAMED = 4
_NUMBER = re.compile(r"[-+]\d+(\.\d*)?")


def printable(text: str) -> str:
    r"""Escape control characters.

    >>> printable("a\x1b[2Jb")
    'a\\x1b[2Jb'
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def format_settings(settings: Mapping[str, object]) -> str:
    return " ".join(f"{key}={format_value(value)}" for key, value in settings.items())


def join_names(names: Sequence[str]) -> str:
    """List a few names, and count the rest.

    >>> join_names("ab"), join_names("abcdef")
    ('a and b', 'a, b, c and 3 more')
    """
    if len(names) > MAX_NAMED:
        names = [*names[: MAX_NAMED - 1], f"{len(names) - MAX_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def as_list(names: str | Sequence[str]) -> list[str]:
    """Return one name or several as a list without duplicates."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that looks like a formula.

    >>> escape_formula("=1+1"), escape_formula("-1"), escape_formula("P1")
    ("'=1+1", '-1', 'P1')
    """
    return f"'{text}" if re.match(FORMULA, text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    return text.removeprefix("'") if re.match(FORMULA, text) else text
