"""Formatting of user-supplied names and values."""

from collections.abc import Mapping, Sequence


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


def as_list(names: str | Sequence[str]) -> list[str]:
    """Return one name or several as a list without duplicates."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
