"""The verb `report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.commands.opening import open_run
from shiftlab.dashboard.terminal import say, terminal
from shiftlab.runs.splits import Splits

if TYPE_CHECKING:
    import pandas as pd


def report(run: str | Path | None = None) -> pd.DataFrame:
    """Show how far a run has come and its results so far, also while another command works on it.

    It changes nothing in the run. Returns `results.csv`.
    """
    folder, console = open_run(run), terminal()

    from shiftlab.dashboard.splits import show_run
    from shiftlab.dashboard.standing import show_standing

    for part in Splits(folder).runs.values() or [folder]:
        if part.exists():
            show_standing(console, part)
        else:
            say(console, f"{part}: not begun", "bold")
    show_run(console, folder)
    return folder.results.read()
