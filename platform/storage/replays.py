"""The curves, alarms and pictures that `replay` adds to a run."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from shiftlab.core.files import file_name
from shiftlab.storage.run import Run
from shiftlab.storage.scores import KEY

WINDOWS, REMEMBERED = "windows", "remembered"
"""In `replay.csv`: how many windows a point is the mean of, and how many the memory held."""
TARGET, RECORDINGS, SEEN = "target", "recordings", "seen"
"""Its rows at second 0: the coverage that was asked for, how many recordings were played, and
whether the model was trained or adapted on their tracks."""


def picture_path(run: Run, name: str, model: str, seed: int, domain: str) -> Path:
    return run.path / "pictures" / file_name(domain) / f"{file_name(model)}-{name}-{seed}.png"


def store_replay(
    run: Run, curves: pd.DataFrame, alarms: pd.DataFrame, pictures: Mapping[str, bytes]
) -> None:
    """Replace a model's earlier replay of a domain. The caller holds the lock.

    `replay.csv` is written last, because only the replays in it are shown.
    """
    key = curves[KEY].iloc[0]
    for name, content in pictures.items():
        run.store.write(picture_path(run, name, *key), content)
    for table, rows in ((run.alarms, alarms), (run.replay, curves)):
        stored = table.read()
        table.write(pd.concat([stored[(stored[KEY] != key).any(axis=1)], rows]))
