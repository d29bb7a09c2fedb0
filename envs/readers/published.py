"""Read the tables of a published data set."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path, PurePath

from shiftlab.envs.tracks.tracks import Tracks


def read_tracks(name: PurePath, content: bytes | None = None, *features: str) -> Tracks:
    """Read the file at `name`, or these contents of it."""
    from shiftlab.envs.readers.reading import Reading
    from shiftlab.envs.readers.recording import read_recording
    from shiftlab.envs.readers.text import Text, text_table

    table = text_table(Text(str(name), Path(name) if content is None else content))
    table.guessed = False
    reading = Reading(columns={"scene": None}, untracked=())
    return replace(read_recording(table, reading, features).tracks, name=name.stem)
