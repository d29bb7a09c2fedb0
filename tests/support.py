"""Helpers that several test files share."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from shiftlab.envs.scenes import Scenes
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.forecaster import Shape
from shiftlab.training.loop import fit

CHECKOUT = Path(__file__).parents[1]
SMALL = (
    "data.scenes=40",
    "data.alpha.test=[1,8,64]",
    "training.steps=20",
    "training.hidden=32",
    "seeds=2",
)


def walkers(sizes, seed=0, observe=8, predict=12):
    """Scenes of random walks with drift."""
    rng, sizes = np.random.default_rng(seed), np.array(sizes)
    moves = rng.normal(0, 0.1, (sizes.sum(), observe + predict, 2))
    moves += rng.normal(0, 0.4, (sizes.sum(), 1, 2))
    positions = rng.normal(0, 3, (sizes.sum(), 1, 2)) + moves.cumsum(1)
    return Scenes.episodes(positions, sizes, observe, f"walkers-{seed}")


def prepared(kind, domains, **settings):
    """An untrained model with its statistics fitted to the domains."""
    model = MODELS[kind].build(settings, Shape.of(domains))
    model.prepare(Batch.of(domains))
    return model.eval()


def trained(kind, domains, **settings):
    model = prepared(kind, domains, **settings)
    for _ in fit(model, Batch.of(domains), model.settings):
        pass
    return model


def command(*arguments, module="shiftlab", **options):
    """Run the real command line."""
    arguments = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, **options)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
