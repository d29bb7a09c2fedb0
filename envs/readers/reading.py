"""Moved to `options`."""

from shiftlab.envs.readers.options import Name, Reading, listed

__all__ = ["Name", "Reading", "listed"]
