"""Cheap synthetic scenes of any size and horizon, for tests and benchmarks."""

from collections.abc import Sequence

import numpy as np

from shiftlab.envs.scenes import Scenes


def walkers(sizes: Sequence[int], seed: int = 0, observe: int = 8, predict: int = 12) -> Scenes:
    """Return scenes of random walks with drift, with these numbers of agents."""
    rng, agents = np.random.default_rng(seed), sum(sizes)
    moves = rng.normal(0, 0.1, (agents, observe + predict, 2)) + rng.normal(0, 0.4, (agents, 1, 2))
    positions = rng.normal(0, 3, (agents, 1, 2)) + moves.cumsum(1)
    return Scenes.episodes(positions, np.array(sizes), observe, f"walkers-{seed}")
