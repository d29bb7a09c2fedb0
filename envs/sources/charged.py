"""Simulated charged particles, whose true relations are known."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from shiftlab.core.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.sources.simulated import Names, Simulated, agent_count, stream_name

SPEED = 0.5
"""The norm of the initial velocities along each axis, over the particles of a scene."""


class Charged(Simulated):
    """Particles with charge ±1 in a box."""

    params: ClassVar = ("density", "neutral", "particles", "speed", "strength")
    place: ClassVar = "box"
    max_pair_frames: ClassVar = 2_000_000_000
    min_cached_pair_frames: ClassVar = 1_000_000

    source: str = "charged"
    observe: int = Field(80, ge=2, le=1000)
    predict: int = Field(20, ge=1, le=1000)
    best_of: int = Field(100, ge=1, le=1000)
    scenes: int = Field(50_000, ge=5)
    """Scenes for each training domain. Every other part has a fifth as many."""
    particles: int = 5
    strength: float = 1.0
    """The factor on every force."""
    neutral: int = 0
    """How many of the particles have no charge."""
    train: Names = (place,)
    test: Names = (place,)
    velocities: bool = True
    """Give models the simulator's velocities, as GRIN's authors do."""

    def size(self, part: str, params: Mapping[str, float]) -> tuple[int, int]:
        particles = agent_count("particles", params.get("particles", self.particles), params)
        neutral = params.get("neutral", self.neutral)
        strength = params.get("strength", self.strength)
        if neutral % 1 or not 0 <= neutral <= particles:
            raise DataError(f"neutral must be a whole number from 0 to particles, not {neutral:g}")
        if not 0 <= strength <= 1000:
            raise DataError(f"strength must be from 0 to 1000, not {strength:g}")
        return self.scenes if part == "train" else self.scenes // 5, particles

    def simulate(self, part: str, params: Mapping[str, float]) -> Scenes:
        count, particles = self.size(part, params)
        neutral = int(params.get("neutral", self.neutral))
        strength = float(params.get("strength", self.strength))
        name = f"{stream_name(part)} of {particles} particles, {neutral} neutral"
        name += f", at strength {strength!r}"
        rng = np.random.default_rng([self.seed, *name.encode()])
        charges = rng.choice([-1, 1], (count, particles)) * (np.arange(particles) >= neutral)
        start = rng.normal(size=(2, count, particles, 2))
        speed = SPEED * params.get("speed", 1)
        start[1] *= speed / np.sqrt(np.square(start[1]).sum(1, keepdims=True))

        from shiftlab.envs.simulators import particles as physics

        pairs, frames = count * particles**2, self.observe + self.predict
        record = self._run(pairs, physics.integrate, start, charges, strength, frames)
        positions, velocities = record.reshape(2, -1, frames, 2)
        return replace(
            Scenes.episodes(positions, np.full(count, particles), self.observe, name),
            step=physics.DT * physics.STEPS_PER_FRAME,
            unit="units",
            anchored=True,
            velocities=velocities if self.velocities else None,
            charges=charges.ravel(),
        )
