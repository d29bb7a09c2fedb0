"""Prints a summary of a file of tracks, for the command `data`."""

from collections.abc import Callable

import numpy as np
from rich.console import Console

from shiftlab.analysis.data import DataSummary
from shiftlab.envs.dataset import LEFT_OUT
from shiftlab.envs.readers.recording import Recording
from shiftlab.envs.scenes import Floats
from shiftlab.envs.tracks.segments import Segments
from shiftlab.envs.units import DEGREE, METRE, metres_in
from shiftlab.rendering.terminal.console import line, say

PLOT_ROWS, PLOT_COLUMNS, PLOT_POINTS = 10, 70, 4000
_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
"""The bit of each dot of a Braille character."""


def show_tracks(console: Console, summary: DataSummary) -> None:
    files, recordings, units = summary.files, summary.recordings, summary.units
    windows, left_out, counts = summary.windows, summary.windows.left_out, summary.counts()

    def distinct(describe: Callable[[Recording], str]) -> str:
        texts = list(dict.fromkeys(map(describe, recordings)))
        return "; ".join(texts[:3]) + "; ..." * (len(texts) > 3)

    count, rows, agents = counts["files"], counts["rows"], counts["agents"]
    parts, tracks = sum(len(r.scene_names) for r in recordings), windows.timeline.tracks
    several = f"{count:,} files: " * (count > 1)
    say(console, f"{tracks.name}: {several}{distinct(lambda r: r.format)}", "bold")
    facts = {
        "Columns": distinct(_columns) + "".join(f", feature {f}" for f in files.features),
        "Read": f"{rows:,} rows of {agents:,} agents" + f" in {parts:,} recordings" * (parts > 1),
        "Step": distinct(lambda r: _step(r, units.step)),
    }
    if kinds := _kinds(summary):
        facts["Kinds"] = kinds
    if len(tracks.frame):
        known = files.unit or any(r.unit or r.scale for r in recordings)
        ends = np.array([tracks.positions.min(0), tracks.positions.max(0)])
        facts["Extent"] = _extent(ends, units.unit) + " (assumed: set unit=...)" * (not known)
        if units.unit != METRE and (metres := metres_in(units.unit)):
            facts["In m"] = _extent(ends * metres, METRE)
        if any(r.unit == DEGREE for r in recordings):
            facts["Extent"] += ", projected from degrees"
    facts["Scenes"] = (
        f"{len(windows.sizes):,} of {files.observe} + {files.predict} steps, with "
        f"{len(windows.rows):,} windows of single agents"
    )
    if len(windows.sizes):
        facts["Scenes"] += f", up to {windows.sizes.max():,} in one"
    if counts["context"]:
        facts["Context"] = (
            f"{counts['context']:,} partial windows are in those scenes too, and are not scored. "
            f"With them, one has up to {(windows.sizes + summary.context).max():,} agents"
        )
    if any(r.unused_size for r in recordings):
        facts["Boxes"] = "x and y are taken as their centres. If they are a corner, set box=corner"
    if len(recordings) > 1:
        facts["Files"] = "Each is a recording. If they are parts of one, set join=true"
    for label, text in facts.items():
        say(console, f"{label:9}{text}")
    reasons = [f"{left_out[key]:,} {text}" for key, text in LEFT_OUT.items() if left_out[key]]
    for index, text in enumerate(reasons or ["nothing"]):
        say(console, f"{'' if index else 'Left out':9}{text}", "yellow" if reasons else "")
    if len(tracks.frame) and not console.options.ascii_only:
        points = tracks.positions[:: 1 + len(tracks.frame) // PLOT_POINTS]
        for text in dots(points, min(PLOT_COLUMNS, max(1, console.width - 10)), PLOT_ROWS):
            console.print(line(" " * 9 + text, "cyan"))


def dots(points: Floats, columns: int, rows: int) -> list[str]:
    """Plot points [N, 2] with equal axes, in Braille characters.

    >>> dots(np.array([[0, 0], [1, 1], [2, 2], [3, 3]]), 2, 1)
    ['⡠⠊']
    """
    points = (points - [points[:, 0].min(), points[:, 1].max()]) * [1, -1]
    size = (points.max(0) / [2 * columns - 1, 4 * rows - 1]).max() or 1
    x, y = (points / size).round().astype(int).T
    cells = np.zeros((y.max() // 4 + 1, x.max() // 2 + 1), int)
    np.bitwise_or.at(cells, (y // 4, x // 2), _DOTS[y % 4, x % 2])
    return ["".join(chr(0x2800 + c) if c else " " for c in row).rstrip() for row in cells]


def _extent(ends: Floats, unit: str) -> str:
    """Format the range of x and y, with two decimals or, if it is tiny, three digits."""
    style = "z,.2f" if np.ptp(ends, axis=0).max() >= 0.1 or not ends.any() else "z.3g"
    x, y = (f"{low:{style}} to {high:{style}}" for low, high in ends.T)
    return f"x {x}, y {y} {unit}"


def _columns(recording: Recording) -> str:
    return ", ".join(r if r == name else f"{r} = {name}" for r, name in recording.columns.items())


def _kinds(summary: DataSummary) -> str:
    """List the agents of each kind, and the columns that were passed over."""
    counts = ", ".join(f"{kind}: {count:,}" for kind, count in summary.kinds.items())
    ignored = {name: why for each in summary.recordings for name, why in each.not_kinds.items()}
    notes = [f"Not read from the column {name}, which {why}" for name, why in ignored.items()]
    return ". ".join(filter(None, [counts, *notes]))


def _step(recording: Recording, seconds: float | None) -> str:
    clock, rate = recording.clock, recording.rate
    unit = "units of its time" if clock.timed else "frames"
    text = f"{recording.step / clock.per_unit:.6g} {unit}"
    text = text.replace("1 frames", "1 frame") if recording.step == 1 else text
    if rate:
        text = f"{text}, or " * (not clock.timed) + f"{recording.step / rate:.4g} s"
    if (timeline := recording.timeline(seconds)).step != recording.step:
        return f"{text}, resampled to {seconds:g} s"
    return text + ", uneven and so resampled" * bool(len(Segments(timeline).off_step))
