"""Moved to `options`."""

from shiftlab.envs.readers.options import SUFFIXES, Place, files_at, paths_in, with_paths

__all__ = ["SUFFIXES", "Place", "files_at", "paths_in", "with_paths"]
