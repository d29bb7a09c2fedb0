"""The source of charged particles, whose true relations are known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from shiftlab.envs.cache import cached
from shiftlab.envs.dataset import Simulator, Splits
from shiftlab.envs.errors import DataError
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.shifts import Domain
from shiftlab.envs.source import OneOrMore, Source

KNOBS = ("neutral", "particles", "strength")
PLACE = "box"
"""The name of the domain in which no knob is turned."""
SPEED = 0.5
"""The norm, over a scene's particles, of their first velocities along each axis."""
MOST_POINTS = 100_000_000
MOST_PAIR_FRAMES = 2_000_000_000
CACHED_FROM = 1_000_000
"""Fewer pairs × frames are simulated as fast as they are read."""

Names = Annotated[tuple[str, ...], OneOrMore, Field(min_length=1, max_length=100)]


class Charged(Source):
    """Particles with charge ±1 in a box. Every scene is a simulation of its own."""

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
    train: Names = (PLACE,)
    """The training domains, such as `strength=2` or `particles=8,strength=0.5`."""
    test: Names = (PLACE,)
    velocities: bool = True
    """Give models the simulator's velocities, as GRIN's authors do."""
    seed: int = Field(0, ge=0)

    @field_validator("train", "test")
    @classmethod
    def _spelled_alike(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            domain = _domain(name)
            only_knobs = domain.knobs and domain == Domain("", tuple(domain.knobs.items()))
            if not (only_knobs or domain == Domain(PLACE)):
                raise ValueError(f"{name!r} should be {PLACE}, or set {', '.join(KNOBS)}")
        return tuple(dict.fromkeys(str(_domain(name)) for name in names))

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        parts = [(part, name) for part in ("train", "check") for name in self.train]
        parts += [("test", name) for name in self.test]
        try:
            self._check_size([self._plan(part, _domain(name).knobs) for part, name in parts])
        except DataError as error:
            raise ValueError(str(error)) from None
        return self

    def splits(self) -> Splits:
        def part(name: str, domains: tuple[str, ...]) -> dict[str, Scenes]:
            return {domain: self.simulate(name, _domain(domain).knobs) for domain in domains}

        train, check = part("train", self.train), part("check", self.train)
        simulator = Simulator(KNOBS, self.simulate)
        return Splits(train, check, part("test", self.test), {}, simulator=simulator)

    def simulate(self, part: str, knobs: Mapping[str, float]) -> Scenes:
        """Simulate one part. Each part and setting has a random stream of its own."""
        plan = count, particles, neutral, strength = self._plan(part, knobs)
        self._check_size([plan])
        name = f"{part} of {particles} particles, {neutral} neutral, at strength {strength!r}"
        rng = np.random.default_rng([self.seed, *name.encode()])
        charges = rng.choice([-1, 1], (count, particles)) * (np.arange(particles) >= neutral)
        start = rng.normal(size=(2, count, particles, 2))
        start[1] *= SPEED / np.sqrt(np.square(start[1]).sum(1, keepdims=True))

        from shiftlab.envs import particles as physics

        frames = self.observe + self.predict
        fly = partial(physics.fly, start, charges, strength, frames)
        if count * particles**2 * frames < CACHED_FROM:
            record = fly()
        else:
            code = Path(physics.__file__).read_bytes()
            key = [code, f"{name} {frames}".encode(), start.tobytes(), charges.tobytes()]
            record = cached("charged", b"".join(key), fly)
        positions, velocities = record.reshape(2, -1, frames, 2)
        return replace(
            Scenes.episodes(positions, np.full(count, particles), self.observe, name),
            step=physics.DT * physics.STEPS_PER_FRAME,
            unit="units",
            anchored=True,
            velocities=velocities if self.velocities else None,
            charges=charges.ravel(),
        )

    def _plan(self, part: str, knobs: Mapping[str, float]) -> tuple[int, int, int, float]:
        """Return the numbers of scenes, particles and neutral ones, and the strength."""
        neutral, particles, strength = (knobs.get(name, getattr(self, name)) for name in KNOBS)
        if particles % 1 or not 1 <= particles <= 1000:
            raise DataError(f"particles must be a whole number from 1 to 1000, not {particles:g}")
        if neutral % 1 or not 0 <= neutral <= particles:
            raise DataError(f"neutral must be a whole number from 0 to particles, not {neutral:g}")
        if not 0 <= strength <= 1000:
            raise DataError(f"strength must be from 0 to 1000, not {strength:g}")
        count = self.scenes if part == "train" else self.scenes // 5
        return count, int(particles), int(neutral), float(strength)

    def _check_size(self, plans: list[tuple[int, int, int, float]]) -> None:
        frames = self.observe + self.predict
        for power, most in ((1, MOST_POINTS), (2, MOST_PAIR_FRAMES)):
            size = frames * sum(count * particles**power for count, particles, *_ in plans)
            if size > most:
                raise DataError(
                    f"scenes × particles{'²' * (power - 1)} × frames is {size:,}, over the limit "
                    f"of {most:,}. Use fewer scenes or particles"
                )


def _domain(name: str) -> Domain:
    try:
        return Domain.parse(name.lower(), KNOBS)
    except DataError as error:
        raise ValueError(str(error)) from None
