"""Shifts that apply to the scenes of any source."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shiftlab.envs.scenes import Floats, Ints, Scenes

ALPHA, CUE = "alpha", "cue"
CHANNELS = (ALPHA, CUE)
"""The shifts that add a feature channel of their name. Both leak the future on purpose."""


def alpha_shift(scenes: Scenes, alpha: float) -> Scenes:
    """Add the channel α · (‖v[t + lag] - v[t]‖ + 1).

    v[t] is the displacement into step t, v[0] is zero, and the lag is min(observe, predict).
    The shift is that of Liu et al., CVPR 2022.
    """
    observe, lag = scenes.observe, min(scenes.observe, scenes.predict)
    velocity = np.diff(scenes.positions, axis=1, prepend=scenes.positions[:, :1])
    change = np.linalg.norm(velocity[:, lag : lag + observe] - velocity[:, :observe], axis=-1)
    return scenes.with_channel(ALPHA, alpha * (change + 1))


def cue_shift(scenes: Scenes, link: float) -> Scenes:
    """Add a channel that correlates with the coming turn, and is standard normal at any `link`.

    `link` is its correlation with the normal score of how far left of its course an agent ends.
    """
    from scipy.special import ndtri

    rng, last = _generator(scenes, CUE), scenes.observe - 1
    here = scenes.positions[:, last]
    (dx, dy), (x, y) = (here - scenes.positions[:, last - 1]).T, (scenes.positions[:, -1] - here).T
    left = (dx * y - dy * x) / np.maximum(np.sqrt(dx * dx + dy * dy), 1e-9)
    values = np.empty(len(left))
    ended = np.zeros(len(left), bool) if scenes.mask is None else ~scenes.mask[:, -1]
    for rows in _scored_then_context(scenes):
        rows = rows[~ended[rows]]
        order = np.lexsort((rng.random(len(rows)), left[rows].round(9)))  # random among ties
        score = ndtri((np.argsort(order) + 0.5) / len(rows))
        values[rows] = link * score + np.sqrt(1 - link**2) * rng.normal(size=len(rows))
    values[ended] = rng.normal(size=ended.sum())  # their turn is unknown
    return scenes.with_channel(CUE, np.repeat(values[:, None], scenes.observe, axis=1))


def noise_shift(scenes: Scenes, deviation: float) -> Scenes:
    """Add Gaussian noise to the observed positions and velocities, and none to the future."""
    rng, observe = _generator(scenes, "noise"), scenes.observe

    def noisy(tracks: Floats) -> Floats:
        tracks = tracks.copy()
        for rows in _scored_then_context(scenes):
            tracks[rows, :observe] += deviation * rng.normal(size=(len(rows), observe, 2))
        return tracks

    positions = noisy(scenes.positions)
    velocities = None if scenes.velocities is None else noisy(scenes.velocities)
    # A replay of the recording would show the tracks without the noise.
    return replace(scenes, positions=positions, velocities=velocities, timeline=None)


def _scored_then_context(scenes: Scenes) -> list[Ints]:
    """Return rows in the order of their draws, so that context changes none of a scored agent."""
    scored = np.ones(scenes.agents, bool) if scenes.scored is None else scenes.scored
    return [np.flatnonzero(scored), np.flatnonzero(~scored)]


def _generator(scenes: Scenes, shift: str) -> np.random.Generator:
    """Return a generator seeded by the scenes, so that every amount uses the same draws."""
    first = f"{scenes.recording[:1].tolist()} {scenes.start[:1].tolist()}"
    name = f"{shift} {first} {scenes.scored_agents}"
    return np.random.default_rng(list(name.encode(errors="replace")))


SHIFTS: dict[str, Callable[[Scenes, float], Scenes]] = {
    ALPHA: alpha_shift,
    CUE: cue_shift,
    "noise": noise_shift,
}
"""Applied in this order, so that the channels are computed before noise is added."""
