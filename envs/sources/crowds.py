"""The built-in source: simulated people who walk, turn, stop and avoid each other."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from shiftlab.core.errors import DataError
from shiftlab.core.validators import AnyCase
from shiftlab.envs.dataset import DataSplits
from shiftlab.envs.scenes import Floats, Ints, Scenes, offsets_of
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.simulated import agent_count, stream_name

Layout = Literal["corridor", "crossing", "plaza", "station", "market"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)

STEP = 0.4
RADIUS = 0.25
WARM_UP = 5
"""Frames simulated before a scene starts, in which people accelerate and spread out."""
TURNS_PER_SECOND = 0.12
PACE_CHANGES_PER_SECOND = 0.15
STOP_SHARE = 0.3
"""The share of pace changes that are stops."""
COMPANION_SHARE = 0.35
MAX_POINTS = 50_000_000
MAX_PAIR_FRAMES = 1_000_000_000


class Crowds(Source):
    """Train on four layouts and test on the fifth. Each scene is simulated separately."""

    source: str = "crowds"
    holdout: Annotated[Layout, AnyCase] = "market"
    scenes: int = Field(2000, ge=4)
    """Training scenes for each layout. Validation has a tenth as many, the test set a quarter."""
    max_agents: int = Field(8, ge=2, le=1000)
    """A scene has from 2 to this many people."""
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.scenes * self.max_agents * (self.observe + self.predict) > MAX_POINTS:
            raise ValueError(f"scenes × max_agents × (observe + predict) is over {MAX_POINTS:,}")
        return self

    def splits(self) -> DataSplits:
        seen = [layout for layout in LAYOUTS if layout != self.holdout]
        count = self.scenes // 10 + 1
        return DataSplits(
            train={layout: self.simulate(layout, "train", self.scenes) for layout in seen},
            validation={layout: self.simulate(layout, "validation", count) for layout in seen},
            test={self.holdout: self.generate("test", {})},
            params=("density", "radius", "speed"),
            generate=self.generate,
        )

    def generate(self, part: str, params: Mapping[str, float]) -> Scenes:
        count, max_agents = self.scenes // 4, agent_count("max_agents", self.max_agents, params)
        pair_frames = count * max_agents**2 * (self.observe + self.predict)
        if max_agents > self.max_agents and pair_frames > MAX_PAIR_FRAMES:
            raise DataError(
                f"At this density, scenes × agents² × frames is over {MAX_PAIR_FRAMES:,}"
            )
        return self.simulate(self.holdout, part, count, **params)

    def simulate(
        self,
        layout: Layout,
        part: str,
        count: int,
        density: float = 1,
        radius: float = RADIUS,
        speed: float = 1,
    ) -> Scenes:
        """Simulate `count` scenes. Each layout and part has its own random stream."""
        from shiftlab.envs.simulators.avoidance import walk

        name = f"{layout}-{stream_name(part)}"
        rng = np.random.default_rng([self.seed, *name.encode()])
        usual = rng.integers(2, self.max_agents, count, endpoint=True)
        sizes = np.maximum(usual * density + 0.5, 1).astype(np.int64)
        offsets, frames = offsets_of(sizes), WARM_UP + self.observe + self.predict
        shape = (int(offsets[-1]), frames)

        starts, heading = _starts(layout, rng, np.repeat(usual, sizes))
        turns = rng.normal(0, 0.7, shape) * (rng.random(shape) < TURNS_PER_SECOND * STEP)
        course = heading[:, None] + np.cumsum(turns + rng.normal(0, 0.03, shape), axis=1)
        speeds = rng.normal(1.25, 0.25, (shape[0], 1)).clip(0.5, 2) * _paces(rng, shape) * speed

        leader, rank = _companions(rng, offsets)
        starts = starts[leader] + 0.7j * (radius / RADIUS) * rank * np.exp(1j * heading[leader])
        goals = starts[:, None] + 1e3 * np.exp(1j * course[leader])
        path = walk(
            starts, goals, speeds[leader], offsets, radius, 2.0, STEP, 2, 0.6, radius / STEP
        )
        # Rounding to millimetres removes the differences between processors.
        positions = np.stack([path.real, path.imag], -1)[:, WARM_UP:].round(3) + 0.0
        return Scenes.episodes(positions, sizes, self.observe, name)


def _starts(
    layout: Layout, rng: np.random.Generator, crowd: Ints
) -> tuple[NDArray[np.complex128], NDArray[np.floating]]:
    """Return each person's start, as a complex number, and heading in radians."""
    count, room = len(crowd), np.sqrt(np.maximum(crowd / 8, 1))
    back, across = rng.uniform(1, 9, count) * room, rng.uniform(-1, 1, count) * room
    anywhere = rng.uniform(0, 2 * np.pi, count)
    match layout:
        case "corridor":  # two streams that meet head-on
            heading, width = rng.integers(2, size=count) * np.pi, 1.5
        case "crossing":  # four streams at right angles
            heading, width = rng.integers(4, size=count) * np.pi / 2, 2.0
        case "plaza":  # any direction, with plenty of space
            heading, width = anywhere, 5.0
        case "station":  # a fan that converges on one gate
            heading, width = rng.normal(0, 0.6, count), 0.6
        case "market":  # six aisles that meet, with people close together
            heading, width = rng.integers(6, size=count) * np.pi / 3, 2.5
    starts: NDArray[np.complex128] = (-back + 1j * width * across) * np.exp(1j * heading)
    return starts, heading


def _paces(rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """Return factors [A, T] on each person's usual speed, which change at random frames."""
    paces = rng.uniform(0.7, 1.3, shape) * (rng.random(shape) > STOP_SHARE)
    paces[:, 0] = 1
    changes = rng.random(shape) < PACE_CHANGES_PER_SECOND * STEP
    latest = np.maximum.accumulate(changes * np.arange(shape[1]), axis=1)
    return np.take_along_axis(paces, latest, axis=1)


def _companions(rng: np.random.Generator, offsets: Ints) -> tuple[Ints, Ints]:
    """Return the leader of each person's group, and the person's rank within the group."""
    person = np.arange(offsets[-1])
    leads = rng.random(len(person)) > COMPANION_SHARE
    leads[offsets[:-1]] = True
    leader = np.maximum.accumulate(leads * person)
    return leader, person - leader
