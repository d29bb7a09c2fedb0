"""Moved to `conversion`."""

from shiftlab.envs.readers.conversion import Standard

__all__ = ["Standard"]
