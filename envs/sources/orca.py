"""Circle crossing (Liu et al., CVPR 2022). Domains differ in the distance that agents keep."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from shiftlab.core.errors import DataError
from shiftlab.envs.dataset import DataSplits
from shiftlab.envs.domain import RANGES
from shiftlab.envs.scenes import Floats, Scenes
from shiftlab.envs.sources.download import locate
from shiftlab.envs.sources.simulated import Names, Simulated, agent_count, stream_name

STEP, SUBSTEPS, HORIZON = 0.4, 20, 2.0
CIRCLE = 5.0
"""Seconds of walking from the circle to its centre."""
HEAD_START = 0.38
"""Seconds of walking before the first frame."""

BASE_URL = (
    "https://raw.githubusercontent.com/sshirahmad/GCRL/"
    "ef5bc49c9a362d361bae82c40023fb6c4af1e4fd/datasets/v4/"
)
CHECKSUMS = {
    0.1: "9780141b2d36b6c45f8b324a946e69e97ce20bac310948fb1f39ac4dca714430",
    0.2: "8499b317972051349a16af7377ecfae6e88e2200fdfbfa69394647d609981bdd",
    0.3: "a536b0dd2247e797264f289a744d0e94bbacb4327478d459d245f4530d7ca116",
    0.4: "83ce5559b0ef575fb03f38d9039b0de166bff90c021252b3cfcfc0f0ad4aacd8",
    0.5: "f9ea3801a95e24aba16da4d75acb327e22bbef0a57504cbbffcca1837869953d",
    0.6: "8ddf0c01f55e32f24ba7864032f99b49841a60f38276d0097d43415cc083e414",
    0.7: "ffdbc38011637d1912d262906fa77513d5808110aa659df181881e6927ea7642",
    0.8: "96dab130246c455a091ebc122a1c4f7fe3bf1c8b73c91982376a5c9712ddbed0",
}
"""The SHA-256 of the published test file for each radius."""


class Orca(Simulated):
    """Agents start on a circle and walk through its centre, and avoid each other by ORCA."""

    params: ClassVar = ("agents", "density", "radius", "speed")
    place: ClassVar = "circle"
    max_pair_frames: ClassVar = 500_000_000
    min_cached_pair_frames: ClassVar = 200_000

    source: str = "orca"
    best_of: int = Field(100, ge=1, le=1000)
    scenes: int = Field(9000, ge=5)
    """Scenes for each training domain. Every other part has a fifth as many."""
    agents: int = 2
    radius: float = Field(0.3, ge=RANGES["radius"][0], le=RANGES["radius"][1])
    train: Names = ("radius=0.1", "radius=0.3", "radius=0.5")
    test: Names = tuple(f"radius={radius}" for radius in CHECKSUMS)
    published: bool = False
    """Test on the published files, in the domains that have one."""

    def size(self, part: str, params: Mapping[str, float]) -> tuple[int, int]:
        """Return scenes and agents. More agents than `agents` give proportionally fewer scenes."""
        agents = agent_count("agents", params.get("agents", self.agents), params)
        count = self.scenes if part == "train" else self.scenes // 5
        return max(1, count * min(self.agents, agents) // agents), agents

    def splits(self) -> DataSplits:
        # Locate all files first, so that one error names all that are missing.
        self._locate([self._published(self._params_of(name)) for name in self.test])
        return super().splits()

    def simulate(self, part: str, params: Mapping[str, float]) -> Scenes:
        if part == "test" and (found := self._locate([self._published(params)])):
            return read_published(found[0], self.observe, self.predict)
        (count, agents), frames = self.size(part, params), self.observe + self.predict
        radius, speed = params.get("radius", self.radius), params.get("speed", 1.0)
        name = f"{stream_name(part)} of {agents} agents of radius {radius!r} at speed {speed!r}"
        rng = np.random.default_rng([self.seed, *name.encode()])
        starts = _starts(rng, count, agents, radius, speed)
        positions = self._run(count * agents**2, simulate_crossing, starts, radius, speed, frames)
        return Scenes.episodes(positions, np.full(count, agents), self.observe, name)

    def _published(self, params: Mapping[str, float]) -> float | None:
        """Return the radius of the published file that tests this domain, if there is one."""
        radius = params.get("radius", self.radius)
        alike = self.size("test", params)[1] == 2 and params.get("speed", 1) == 1
        return radius if self.published and alike and radius in CHECKSUMS else None

    def _locate(self, radii: list[float | None]) -> list[Path]:
        name = "test/orca_circle_crossing_2_ped_5000_scenes_{}_radius_2.0_horizon.npz"
        files = {name.format(radius): CHECKSUMS[radius] for radius in radii if radius}
        try:
            return list(locate("orca", files, BASE_URL).values())
        except DataError as error:
            raise DataError(f"{error}\nOr test on generated scenes: data.published=false") from None


def simulate_crossing(
    starts: NDArray[np.complex128], radius: float, speed: float, frames: int
) -> Floats:
    """Walk agents from `starts` [S, N] to the points opposite. Return positions [S * N, T, 2]."""
    from shiftlab.envs.simulators.avoidance import walk

    offsets, flat = np.arange(len(starts) + 1) * starts.shape[1], starts.ravel()
    goals = np.repeat(-flat[:, None], frames, axis=1)
    first = flat * (1 - HEAD_START * speed / np.sqrt(flat.real**2 + flat.imag**2))
    speeds = np.full(goals.shape, speed)
    path = walk(first, goals, speeds, offsets, radius, HORIZON, STEP, SUBSTEPS, 0.0, 0.0)
    return np.stack([path.real, path.imag], -1)


def _starts(
    rng: np.random.Generator, count: int, agents: int, radius: float, speed: float
) -> NDArray[np.complex128]:
    """Return starts [S, N] around a circle, jittered by a quarter of the gap and half a metre.

    If agents would touch, the jitter shrinks and the circle widens.
    """
    tightest = (radius + 0.2) / np.sin(np.pi / max(agents, 2))
    circle = max(CIRCLE * speed, tightest + 1 + HEAD_START * speed)
    gap, drawn = 2 * np.pi * circle / agents, (2 * count + 50, agents)
    room = min(1, (gap - 2 * radius - 0.2) / (gap / 2 + np.sqrt(2)))
    along = np.arange(agents) + room * rng.uniform(-0.25, 0.25, drawn) * (np.arange(agents) > 0)
    starts = circle * np.exp(2j * np.pi * (along / agents + rng.random((drawn[0], 1))))
    starts += room * rng.uniform(-0.5, 0.5, (*drawn, 2)) @ [1, 1j]
    head_on = abs(starts[:, :2].sum(1)) < 0.5 * min(speed, 1) * room
    # Rounding removes the differences between processors.
    return np.asarray(starts[np.argsort(head_on, kind="stable")[:count]].round(6))


def read_published(path: Path, observe: int, predict: int) -> Scenes:
    """Read an array `raw` of [scene, agent, frame, xy]."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            raw = stored["raw"].astype(np.float64)
    except (ValueError, TypeError, KeyError, EOFError, BadZipFile) as error:
        raise DataError(f"{path} is no .npz file with an array `raw` of numbers: {error}") from None
    if raw.ndim != 4 or raw.shape[3] != 2 or not raw.size or not np.isfinite(raw).all():
        raise DataError(f"{path} must hold finite numbers as [scene, agent, frame, 2]")
    if raw.shape[2] < observe + predict:
        raise DataError(f"{path} has {raw.shape[2]} frames, fewer than {observe} + {predict}")
    positions = raw[:, :, : observe + predict].reshape(-1, observe + predict, 2)
    return Scenes.episodes(positions, np.full(len(raw), raw.shape[1]), observe, path.stem)
