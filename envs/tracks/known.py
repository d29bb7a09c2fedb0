"""Moved to `overlap`."""

from shiftlab.envs.tracks.overlap import Known

__all__ = ["Known"]
