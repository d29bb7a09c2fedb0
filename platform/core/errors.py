"""Errors whose message is all that a user needs to see."""

import reprlib
from collections.abc import Iterable
from difflib import get_close_matches


class ShiftlabError(Exception):
    """A request cannot be met. The message names the cause."""


class DamagedRun(ShiftlabError):
    """A file of a run folder is not as it was written."""


class ModelError(ShiftlabError):
    """A user's own model has failed. `__cause__` is what it raised, if anything."""


class DataError(Exception):
    """Data is missing, malformed or unfit for the request. The message names the cause."""


class MissingData(DataError):
    """A file that the settings name is not there."""


USER_ERRORS = (ShiftlabError, DataError)


def brief(value: object) -> str:
    """Quote a value of any size or depth in a few words."""
    quoting = reprlib.Repr()
    quoting.maxlevel = 2
    return quoting.repr(value)


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Say that a name is unknown, with the nearest valid one and the others.

    >>> unknown("key", "trails", ["seed", "trials"])
    "unknown key 'trails'. Did you mean 'trials'? Valid: seed, trials"
    """
    valid = list(valid)
    text = name if isinstance(name, str) else brief(name)
    nearest = "".join(f" Did you mean {n!r}?" for n in get_close_matches(text.lower(), valid, 1))
    return f"unknown {what} {brief(name)}.{nearest} Valid: {', '.join(valid) or 'none'}"
