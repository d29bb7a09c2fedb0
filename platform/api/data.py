"""The verb `data`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.config.checking import check
from shiftlab.config.paths import with_whole_paths
from shiftlab.config.reading import override, read_yaml
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.readers.places import Place
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.magnitude import Magnitude
from shiftlab.envs.tracks.timesplit import Key
from shiftlab.rendering.terminal.console import say, terminal

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.envs.readers.recording import Recording
    from shiftlab.storage.intake import Data


def data(file: Data, *settings: str, plot: str | Path | None = None) -> pd.DataFrame:
    """Show what a table of tracks holds, what is left out of it and why, and plot its tracks.

    `file` may also be a folder, a glob, or a sweep file, for each of its domains. Settings are the
    keys of `data` in a sweep file, as in `"observe=4"` or `"columns.x=east"`. `plot` names a PNG,
    PDF or SVG file. Returns a row of counts for each domain.
    """
    if plot is not None and Path(plot).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ShiftlabError(f"--plot: {plot} should end in .png, .pdf or .svg")
    if plot is not None:
        from shiftlab.storage.outputs import check_output

        check_output(Path(plot), "--plot", inputs=[file] if isinstance(file, str | Path) else [])
    files, read = _read(file, [text.removeprefix("data.") for text in settings])

    import pandas as pd

    from shiftlab.rendering.terminal.tracks import show_tracks

    console, counts, shown = terminal(), [], {}
    standard = files.standard_for(read)
    for (part, name), recordings in read.items():
        name = f"{part} {name}" if files.train else name
        timeline, left_out = files.timeline(name, recordings, standard)
        standard = replace(standard, magnitude=standard.magnitude or Magnitude.of(timeline))
        windows = files.bounded(files.cutter.windows(timeline))
        left_out += windows.left_out
        show_tracks(console, files, recordings, standard, windows, left_out)
        found = {
            "domain": name,
            "files": sum(each.files for each in recordings),
            "rows": sum(len(each.tracks.frame) for each in recordings),
            "agents": sum(len(each.scene_of) for each in recordings),
            "scenes": len(windows.sizes),
            "windows": len(windows.rows),
        }
        counts.append(found | left_out)
        shown[name] = windows
    if plot is not None:
        from shiftlab.rendering.figures.tracks import save_tracks

        save_tracks(Path(plot), shown, standard.unit)
        say(console, f"Saved {plot}", "dim")
    return pd.DataFrame(counts).fillna(0).convert_dtypes()


def _read(file: Data, settings: list[str]) -> tuple[Files, dict[Key, list[Recording]]]:
    from shiftlab.envs.readers.formats import open_table

    if not isinstance(file, str | Path) or Path(file).suffix.lower() not in (".yaml", ".yml"):
        files = check(Files, override({}, settings))
        own = Place(rate=files.rate)
        if isinstance(file, str | Path):
            place = own.model_copy(update={"path": (str(Path(file).expanduser()),)})
            return files, files.recordings({("train", str(file)): place})
        tables = file if isinstance(file, list | tuple) else [file]
        found = [files.read(open_table(each), own) for each in tables]
        return files, {("train", "data"): files.joined(found, own)}
    path = Path(file).expanduser()
    values = with_whole_paths(read_yaml(path), path.parent).get("data")
    if not isinstance(values, dict) or str(values.get("source")).lower() != "files":
        raise ShiftlabError(f"{path} has no `source: files`. See its data with `sweep --dry-run`")
    files = check(
        Files, with_whole_paths({"data": override(values, settings)}, Path.cwd())["data"], "data"
    )
    parts = {"train": files.train, "test": files.test}
    return files, files.recordings(
        {(p, n): each for p, own in parts.items() for n, each in own.items()}
    )
