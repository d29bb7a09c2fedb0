"""A picture of each domain's tracks, which marks the parts that are in no whole window."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection

from shiftlab.core.files import write
from shiftlab.envs.tracks.windows import Windows
from shiftlab.rendering.figures.canvas import subplots, to_bytes

MAX_AGENTS, MAX_DOMAINS = 400, 12


def save_tracks(path: Path, domains: Mapping[str, Windows], unit: str) -> None:
    title = f"Up to {MAX_AGENTS} tracks. Dot: its start, grey: in no whole window"
    figure, axes = subplots(min(len(domains), MAX_DOMAINS), 3, title)
    for panel, (name, windows) in zip(axes, domains.items(), strict=False):
        tracks, (first, last) = windows.timeline.tracks, windows.spans()
        count = len(tracks.frame) + 1
        edges = np.bincount(first, None, count) - np.bincount(last, None, count)
        agents = np.unique(tracks.agent)
        chosen = np.isin(tracks.agent, agents[:: 1 + len(agents) // MAX_AGENTS])
        follows = np.append(np.diff(tracks.agent) == 0, False)[: len(chosen)]
        rows = np.flatnonzero(chosen & follows)[:200_000]
        used = np.cumsum(edges)[rows, None] > 0
        colours = np.where(used, colormaps["tab10"](tracks.agent[rows] % 7), (0.7, 0.7, 0.7, 1))
        moves = np.stack([tracks.positions[rows], tracks.positions[rows + 1]], axis=1)
        panel.add_collection(LineCollection(list(moves), colors=colours, linewidths=0.8))
        starts = tracks.positions[chosen & ~np.roll(follows, 1)]
        panel.scatter(starts[:, 0], starts[:, 1], s=4, c="0.3", zorder=3)
        panel.set_aspect("equal", adjustable="datalim")
        panel.set_title(name[-40:], parse_math=False)
        panel.set_xlabel(unit, parse_math=False)
    write(path, to_bytes(figure, path.suffix[1:].lower()))
