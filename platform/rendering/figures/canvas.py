"""Creates and saves figures, and draws a scene."""

import io
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle, Rectangle

from shiftlab.core.files import file_name
from shiftlab.envs.scenes import Floats, Scenes
from shiftlab.envs.sources.nba import BALL
from shiftlab.storage.run import Run

MAX_PAST_STEPS = 15
"""Earlier observed steps would only clutter a picture."""
COURT_STYLE = {"color": "0.75", "linewidth": 0.8, "fill": False, "zorder": 0}


def subplots(
    count: int, columns: int = 3, title: str = "", height: float = 4.2, width: float | None = None
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels. `height` is a row's, and `width` the figure's."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    size = width or max(4.4 * columns, 8), height * rows + 0.5
    figure = Figure(figsize=size, layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False, wrap=True)
    cells = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(cells[index]) for index in range(count)]


def save(run: Run, figure: Figure, domain: str, name: str) -> Path:
    path = run.path / "pictures" / file_name(domain) / f"{name}.png"
    run.store.write(path, to_bytes(figure, "png"))
    return path


def to_bytes(figure: Figure, format: str) -> bytes:
    content, metadata = io.BytesIO(), {"Date": None} if format == "svg" else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # from a user's names
        figure.savefig(content, format=format, dpi=110, metadata=metadata)
    return content.getvalue()


def draw_scene(axes: Axes, scene: Scenes, faint: Floats, bold: Floats | None = None) -> None:
    """Draw one scene's past and truth, forecasts `faint` [K, A, T, 2], and one `bold` [A, T, 2].

    The forecasts are of the A scored agents.
    """
    _draw_context(axes, scene)
    scene = scene.whole()
    past, truth = np.split(scene.positions, [scene.observe], axis=1)
    colours = colormaps["tab10"](np.arange(scene.agents) % 10)
    if is_court := BALL in scene.channels and scene.anchored and scene.unit == "ft":
        ball = scene.features[:, -1, scene.channels.index(BALL)] > 0
        colours[~ball] = colours[: np.count_nonzero(~ball)].copy()
        colours[ball] = (0, 0, 0, 1)

    def lines(futures: Floats, **style: Any) -> None:
        joined = np.concatenate([past[:, -1:], futures], axis=1)
        axes.add_collection(LineCollection(list(joined), colors=colours, **style))

    for futures in faint:
        lines(futures, linewidths=1, alpha=0.4)
    if bold is not None:
        lines(bold, linewidths=2)
    lines(truth, linewidths=2, linestyles=(0, (1, 1)))
    axes.add_collection(LineCollection(list(past[:, -MAX_PAST_STEPS:]), colors="0.6", linewidths=1))
    axes.scatter(past[:, -1, 0], past[:, -1, 1], c=colours, s=30, zorder=3)
    axes.scatter(truth[:, -1, 0], truth[:, -1, 1], c=colours, s=30, marker="x", zorder=3)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_xlabel(scene.unit, parse_math=False)
    if is_court:
        _draw_court(axes)


def _draw_context(axes: Axes, scene: Scenes) -> None:
    """Draw the agents without a whole window as rings, with only the steps where they were seen."""
    if scene.mask is None or scene.scored is None or scene.scored.all():
        return
    seen, now = (
        np.where(scene.mask[..., None], scene.positions, np.nan)[~scene.scored],
        scene.observe,
    )
    past, truth = seen[:, :now][:, -MAX_PAST_STEPS:], seen[:, now - 1 :]
    for tracks, style in ((past, "solid"), (truth, "dotted")):
        axes.plot(*tracks.T, color="0.75", linewidth=1, linestyle=style, zorder=1)
    x, y = past[:, -1].T
    axes.scatter(x, y, s=20, facecolors="white", edgecolors="0.5", zorder=2)


def _draw_court(axes: Axes) -> None:
    """Add an NBA court, in feet, without widening the view."""
    parts = [Rectangle((0, 0), 47, 50), Rectangle((47, 0), 47, 50), Circle((47, 25), 6)]
    for baseline, inward in ((0, 1), (94, -1)):
        basket = (baseline + 5.25 * inward, 25)
        parts += [
            Rectangle((baseline, 17), 19 * inward, 16),
            Circle((baseline + 19 * inward, 25), 6),
            Circle(basket, 0.75),
            Arc(basket, 47.5, 47.5, angle=90 - 90 * inward, theta1=-67.9, theta2=67.9),
            *(Rectangle((baseline, side), 14.2 * inward, 0) for side in (3, 47)),
        ]
    for part in parts:
        part.set(**COURT_STYLE)
        axes.add_artist(part)
