"""User-facing errors. The command line prints their message without a traceback."""

import reprlib
from collections.abc import Iterable
from difflib import get_close_matches


class ShiftlabError(Exception):
    """A request cannot be met. The message names the cause."""


class DamagedRun(ShiftlabError):
    """A file in a run folder is corrupt or was edited."""


class ModelError(ShiftlabError):
    """A user's own model has failed. `__cause__` is what it raised, if anything."""


class DeviceError(ShiftlabError):
    """The GPU has failed, and this process cannot use it again."""


class DataError(Exception):
    """Data is missing, malformed or unsuitable for the request. The message names the cause."""


class MissingData(DataError):
    """A data file named in the settings does not exist."""


USER_ERRORS = (ShiftlabError, DataError)


def brief(value: object) -> str:
    """Return a `repr` of limited length and depth."""
    formatter = reprlib.Repr()
    formatter.maxlevel = 2
    return formatter.repr(value)


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Return the error message for an unknown name, with the closest match and the valid names.

    >>> unknown("key", "trails", ["seed", "trials"])
    "unknown key 'trails'. Did you mean 'trials'? Valid: seed, trials"
    """
    valid = list(valid)
    text = name if isinstance(name, str) else brief(name)
    nearest = "".join(f" Did you mean {n!r}?" for n in get_close_matches(text.lower(), valid, 1))
    return f"unknown {what} {brief(name)}.{nearest} Valid: {', '.join(valid) or 'none'}"
