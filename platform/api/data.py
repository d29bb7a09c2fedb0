"""`shiftlab.data`: a summary of a file of tracks."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from shiftlab.analysis.data import DataSummary
from shiftlab.config.checking import check
from shiftlab.config.paths import with_absolute_paths
from shiftlab.config.reading import override, read_yaml
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.tables import Data, as_tables
from shiftlab.envs.readers.options import DomainFiles
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.timesplit import Key

if TYPE_CHECKING:
    from shiftlab.envs.readers.recording import Recording


def data(file: Data, *settings: str, plot: str | Path | None = None) -> pd.DataFrame:
    """Count what a table of tracks holds, and what is left out of it and why.

    Args:
        file: A table, a folder, a glob, a DataFrame, an array, or a sweep file.
        *settings: Keys of a sweep file's `data`, as in `"observe=4"` or `"columns.x=east"`.
        plot: A PNG, PDF or SVG file for a picture of the tracks.

    Returns:
        A row of counts for each domain. A column such as `kind=car` counts the agents of a kind.

    Raises:
        ShiftlabError: A setting is invalid, or `plot` would replace data.
        DataError: The table cannot be read, or is ambiguous.
    """
    counts = [each.counts() for each in describe_data(file, settings, plot)]
    return pd.DataFrame(counts).fillna(0).convert_dtypes()


def describe_data(
    file: Data, settings: Sequence[str], plot: str | Path | None
) -> list[DataSummary]:
    """Read each domain, and save the picture if one is asked for."""
    if plot is not None:
        if Path(plot).suffix.lower() not in (".png", ".pdf", ".svg"):
            raise ShiftlabError(f"--plot: {plot} should end in .png, .pdf or .svg")
        from shiftlab.storage.outputs import check_output

        check_output(Path(plot), "--plot", inputs=[file] if isinstance(file, str | Path) else [])
    files, read = _read(file, [text.removeprefix("data.") for text in settings])
    if files.train:
        read = {(part, f"{part} {name}"): own for (part, name), own in read.items()}
    found = [
        DataSummary(key[1], files, read[key], units, windows)
        for key, windows, units in files.windows_by_domain(dict(read))
    ]
    if plot is not None:
        from shiftlab.rendering.figures.tracks import save_tracks

        save_tracks(Path(plot), {each.name: each.windows for each in found}, found[0].units.unit)
    return found


def _read(file: Data, settings: list[str]) -> tuple[Files, dict[Key, list[Recording]]]:
    from shiftlab.envs.readers.formats import open_table

    if not isinstance(file, str | Path) or Path(file).suffix.lower() not in (".yaml", ".yml"):
        files = check(Files, override({}, settings))
        own = DomainFiles(rate=files.rate)
        if isinstance(file, str | Path):
            place = own.model_copy(update={"path": (str(Path(file).expanduser()),)})
            return files, files.recordings({("train", str(file)): place})
        found = [files.read(open_table(each), own) for each in as_tables(file)]
        return files, {("train", "data"): files.joined(found, own)}
    path = Path(file).expanduser()
    values = with_absolute_paths(read_yaml(path), path.parent).get("data")
    if not isinstance(values, dict) or str(values.get("source")).lower() != "files":
        raise ShiftlabError(f"{path} has no `source: files`. See its data with `sweep --dry-run`")
    values = with_absolute_paths({"data": override(values, settings)}, Path.cwd())["data"]
    files = check(Files, values, "data")
    parts = {"train": files.train, "test": files.test}
    domains = {(part, name): each for part, own in parts.items() for name, each in own.items()}
    return files, files.recordings(domains)
