"""Errors whose message is all that a user needs to see."""

from shiftlab.envs.errors import DataError


class ShiftlabError(Exception):
    """A request cannot be met. The message names the cause."""


USER_ERRORS = (ShiftlabError, DataError)
