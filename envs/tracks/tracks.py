"""Moved to `timeline`."""

from shiftlab.envs.tracks.timeline import Tracks

__all__ = ["Tracks"]
