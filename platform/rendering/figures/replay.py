"""Pictures of a replay: its curves, the flows that it learned, and forecasts with their regions."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import PercentFormatter
from PIL import Image

from shiftlab.analysis.replays import ERROR, Curves, minutes
from shiftlab.envs.scenes import Floats
from shiftlab.metrics.groups import EVERYONE, REPLAY
from shiftlab.metrics.regions import AREA, COVERED
from shiftlab.rendering.figures.canvas import subplots
from shiftlab.rendering.figures.charts import WIDTH, chart
from shiftlab.storage.replays import REMEMBERED

if TYPE_CHECKING:
    from shiftlab.forecasting.snapshots import Flows, Snapshot, Snapshots

CELLS, SECTORS = 32, 8
"""Moves are averaged in this many cells along the site's longer side, and this many directions."""
GIF_INCHES, GIF_DPI, GIF_MILLISECONDS = 8.0, 90, 200
CURVES_CAPTION = (
    "A line is the mean over the latest six points. A point covers 10 s at first, and more later."
)
CAPTIONS = {
    "flows": "The flows in the memory at the end. An arrow is the mean move of those who went its "
    "way there. Its colour is its direction, and it is darker where more went.",
    "regions": "Forecasts at the start, and at busy times later. Grey: pasts. Dot: now. Bold: the "
    "single forecast. Faint: the likeliest others. Shaded: the regions halfway and at the end. "
    "Dotted to ×: truth.",
}


def curves_chart(curves: Curves) -> Figure:
    """Plot the error, the gain, coverage and area against the traffic so far, with the alarms."""
    panels = {
        ERROR: f"single FDE in {curves.unit}",
        **({"gain": "gain in single FDE"} if curves.has_memory else {}),
        COVERED: "coverage of the end point",
        AREA: f"area in square {curves.unit}",
        **({"fde": f"best-of-K FDE in {curves.unit}"} if curves.has_memory else {}),
        **({REMEMBERED: "remembered windows"} if curves.has_memory else {}),
    }
    figure, axes = chart(len(panels), height=2.6)
    x, lines = curves.points.index / 60, {}
    for panel, (name, title) in zip(axes, panels.items(), strict=True):
        if name == "gain":
            each = 1 - curves.points[REPLAY.name(ERROR)] / curves.points[ERROR]
            panel.plot(x, each, ".", color="C0", alpha=0.3, markersize=4)
            panel.plot(x, curves.gain(), color="C0")
            panel.axhline(0, color="0.55", linewidth=1)
        elif name == REMEMBERED:
            panel.plot(x, curves.points[name], color="C0")
        else:
            for group, label, colour in ((EVERYONE, "without", "0.55"), (REPLAY, "with", "C0")):
                y = curves.smoothed(group.name(name))
                (lines[f"{label} learning"],) = panel.plot(x, y, color=colour)
        if name == COVERED:
            lines["target"] = panel.axhline(curves.target, color="k", linewidth=1, linestyle="--")
        if name in ("gain", COVERED):
            panel.yaxis.set_major_formatter(PercentFormatter(1, 0))
        else:
            panel.set_ylim(0, 1.05 * panel.get_ylim()[1])
        for second in curves.alarms.second[:200]:
            lines["alarm"] = panel.axvline(second / 60, color="C3", linewidth=1, linestyle=":")
        panel.set_title(title, fontsize="medium", parse_math=False)
        panel.set(xlabel="minutes of traffic", xlim=(0, None))
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    return figure


def flows_figure(flows: Flows, bounds: Floats, unit: str) -> Figure:
    figure, (panel,) = subplots(1, height=_height(bounds, WIDTH), width=WIDTH)
    _draw_flows(panel, flows, bounds)
    _frame(panel, bounds, unit, f"{flows.remembered:,} remembered windows")
    return figure


def regions_figure(snapshots: Snapshots, unit: str, coverage: float) -> Figure:
    """Draw the middle of each clip."""
    height = _height(snapshots.bounds, WIDTH / 2)
    figure, axes = subplots(len(snapshots.clips), 2, height=height, width=WIDTH)
    for panel, clip in zip(axes, snapshots.clips, strict=True):
        middle = clip.snapshots[len(clip.snapshots) // 2]
        _draw_snapshot(panel, middle)
        _frame(panel, snapshots.bounds, unit, _title(middle, coverage))
    return figure


def animation(snapshots: Snapshots, unit: str, coverage: float) -> bytes:
    """Return a GIF of the clips, each over the flows that had been learned by its start."""
    first, *others = _images(snapshots, unit, coverage)
    options = {"save_all": True, "append_images": others, "duration": GIF_MILLISECONDS, "loop": 0}
    first.save(content := io.BytesIO(), "gif", **options)
    return content.getvalue()


def _images(snapshots: Snapshots, unit: str, coverage: float) -> Iterator[Image.Image]:
    bounds = snapshots.bounds
    for clip in snapshots.clips:
        figure, (panel,) = subplots(1, height=_height(bounds, GIF_INCHES), width=GIF_INCHES)
        if clip.flows:
            _draw_flows(panel, clip.flows, bounds, opacity=0.45)
        _frame(panel, bounds, unit, _title(clip.snapshots[0], coverage))
        figure.draw_without_rendering()
        figure.set_layout_engine(None)  # so that the axes stand still
        background = set(panel.get_children())
        for snapshot in clip.snapshots:
            _draw_snapshot(panel, snapshot)
            panel.title.set_text(_title(snapshot, coverage))
            figure.savefig(content := io.BytesIO(), format="tiff", dpi=GIF_DPI)
            image = Image.open(content).convert("RGB")
            yield image.quantize(128, dither=Image.Dither.NONE)
            for artist in set(panel.get_children()) - background:
                artist.remove()


def _draw_flows(axes: Axes, flows: Flows, bounds: Floats, opacity: float = 1) -> None:
    """Draw the mean move of each cell and direction, so that opposite flows do not cancel."""
    speeds = np.hypot(*flows.moves.T)
    if not (moving := speeds > 0.1 * speeds.sum() / max(len(speeds), 1)).any():
        return
    cell, positions, moves = (
        _size(bounds).max() / CELLS,
        flows.positions[moving],
        flows.moves[moving],
    )
    sectors = np.round(_turns(moves) * SECTORS) % SECTORS
    keys = np.column_stack([positions // cell, sectors])
    _, group, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    x, y, u, v = (np.bincount(group, each) / counts for each in (*positions.T, *moves.T))
    colours = colormaps["hsv"](_turns(np.column_stack([u, v]))) * (0.8, 0.8, 0.8, 1)
    colours[:, 3] = opacity * np.clip(counts / np.quantile(counts, 0.9), 0.2, 1)
    scale = np.quantile(speeds[moving], 0.9) / cell
    axes.quiver(
        x,
        y,
        u,
        v,
        color=colours,
        angles="xy",
        scale_units="xy",
        scale=scale,
        pivot="mid",
        width=0.003,
    )


def _draw_snapshot(axes: Axes, snapshot: Snapshot) -> None:
    axes.add_collection(LineCollection(list(snapshot.pasts), colors="0.55", linewidths=1))
    axes.plot(*snapshot.pasts[:, -1].T, ".", color="0.35")
    for index, agent in enumerate(snapshot.shown):
        if agent is None:
            continue
        colour, now = f"C{index}", agent.past[-1:]
        for region in agent.regions:
            rings = [Path(ring, closed=True) for polygon in region for ring in polygon]
            outline = Path.make_compound_path(*rings)
            axes.add_patch(PathPatch(outline, fc=(colour, 0.14), ec=(colour, 0.6), linewidth=0.7))
        best, *others = (np.concatenate([now, path]) for path in agent.paths)
        axes.add_collection(LineCollection(others, colors=colour, linewidths=0.8, alpha=0.45))
        axes.plot(*best.T, color=colour, linewidth=2)
        axes.plot(*np.concatenate([now, agent.future]).T, ":", color="k", linewidth=1.2)
        axes.plot(*agent.future[-1], "x", color="k", zorder=3)
        axes.plot(*now.T, "o", color=colour, zorder=4)


def _frame(axes: Axes, bounds: Floats, unit: str, title: str) -> None:
    centre, reach = bounds.mean(0), 0.55 * _size(bounds)
    (left, bottom), (right, top) = centre - reach, centre + reach
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", title=title)
    axes.set_xlabel(unit, parse_math=False)


def _size(bounds: Floats) -> Floats:
    """Return the view's width and height. Neither is under a third of the other."""
    size = bounds[1] - bounds[0]
    return np.asarray(np.maximum(size, size.max() / 3 or 1.0))


def _height(bounds: Floats, width: float) -> float:
    """Return the inches that a panel of this width needs."""
    x, y = _size(bounds)
    return float((width - 0.7) * min(y / x, 0.8) + 0.5)


def _title(snapshot: Snapshot, coverage: float) -> str:
    return f"{100 * coverage:g}% regions after {minutes(snapshot.seconds)}"


def _turns(moves: Floats) -> Floats:
    """Return the directions of moves [N, 2], from 0 to 1."""
    return np.arctan2(moves[:, 1], moves[:, 0]) / (2 * np.pi) % 1
