"""The verb `data`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.config.checking import check
from shiftlab.config.paths import with_whole_paths
from shiftlab.config.reading import override, read_yaml
from shiftlab.dashboard.terminal import say, terminal
from shiftlab.envs.files import Files
from shiftlab.envs.places import Place
from shiftlab.errors import ShiftlabError

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.envs.tables.recording import Recording
    from shiftlab.runs.intake import Data


def data(file: Data, *settings: str, plot: str | Path | None = None) -> pd.DataFrame:
    """Show what a table of tracks holds, what is left out of it and why, and plot its tracks.

    `file` may also be a folder, a glob, or a sweep file, for each of its domains. Settings are the
    keys of `data` in a sweep file, as in `"observe=4"` or `"columns.x=east"`. `plot` names a PNG,
    PDF or SVG file. Returns a row of counts for each domain.
    """
    if plot is not None and Path(plot).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ShiftlabError(f"--plot: {plot} should end in .png, .pdf or .svg")
    files, read = _read(file, [text.removeprefix("data.") for text in settings])

    import pandas as pd

    from shiftlab.dashboard.tracks import show_tracks
    from shiftlab.envs.tables.timeline import STEP, timeline

    console, counts, shown = terminal(), [], {}
    unit = files.unit_for([each for found in read.values() for each in found])
    for name, recordings in read.items():
        tracks = timeline(name, recordings, unit, files.step, files.stride)
        windows = files.bounded(files.cutter.windows(tracks, STEP))
        left_out = sum((each.left_out for each in recordings), Counter[str]()) + windows.left_out
        show_tracks(console, files, recordings, unit, windows, left_out)
        found = {
            "domain": name,
            "files": len(recordings),
            "rows": sum(len(each.tracks.frame) for each in recordings),
            "agents": sum(len(each.scene_of) for each in recordings),
            "scenes": len(windows.sizes),
            "windows": len(windows.rows),
        }
        counts.append(found | left_out)
        shown[name] = windows
    if plot is not None:
        from shiftlab.pictures.tracks import save_tracks

        save_tracks(Path(plot), shown, unit)
        say(console, f"Saved {plot}", "dim")
    return pd.DataFrame(counts).fillna(0).convert_dtypes()


def _read(file: Data, settings: list[str]) -> tuple[Files, dict[str, list[Recording]]]:
    from shiftlab.envs.tables.formats import open_table

    if not isinstance(file, str | Path):
        files = check(Files, override({}, settings))
        return files, {"data": [files.read(open_table(file), Place(rate=files.rate))]}
    path = Path(file).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml"):
        files = check(Files, override({}, settings))
        place = Place(path=(str(path),), rate=files.rate)
        return files, {str(file): files.recordings({("test", ""): place})["test", ""]}
    values = with_whole_paths(read_yaml(path), path.parent).get("data")
    if not isinstance(values, dict) or str(values.get("source")).lower() != "files":
        raise ShiftlabError(f"{path} has no `source: files`. See its data with `sweep --dry-run`")
    files = check(
        Files, with_whole_paths({"data": override(values, settings)}, Path.cwd())["data"], "data"
    )
    parts = {"train": files.train, "test": files.test}
    read = files.recordings({(p, n): place for p, own in parts.items() for n, place in own.items()})
    return files, {" ".join(key): found for key, found in read.items()}
