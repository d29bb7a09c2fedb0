"""The base class of sources whose domains are settings of a simulator."""

import hashlib
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, ClassVar, Self
from zipfile import BadZipFile

import numpy as np
from pydantic import Field, field_validator, model_validator

from shiftlab.core.errors import DataError
from shiftlab.core.files import cache_folder
from shiftlab.core.validators import OneOrMore
from shiftlab.envs import simulators
from shiftlab.envs.dataset import DataSplits
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Floats, Scenes
from shiftlab.envs.shifts import SHIFTS
from shiftlab.envs.sources.base import Source

MAX_POINTS = 100_000_000
MAX_CACHE_BYTES = 4 * 2**30
"""Above this size, a cache folder's least recently used files are removed."""

Names = Annotated[tuple[str, ...], OneOrMore, Field(min_length=1, max_length=100)]


class Simulated(Source):
    """A source that simulates each scene separately, with one random stream for each part."""

    params: ClassVar[tuple[str, ...]]
    """The simulator's parameters that a domain's name may set."""
    place: ClassVar[str]
    """The name of the domain in which all parameters have their defaults."""
    max_pair_frames: ClassVar[int]
    min_cached_pair_frames: ClassVar[int]
    """Below this many scenes × agents² × frames, simulating is as fast as reading the cache."""

    train: Names
    """The training domains, such as `speed=2` or `density=2,speed=0.5`."""
    test: Names
    seed: int = Field(0, ge=0)

    @abstractmethod
    def size(self, part: str, params: Mapping[str, float]) -> tuple[int, int]:
        """Validate the parameters, and return the number of scenes and of agents per scene."""

    @abstractmethod
    def simulate(self, part: str, params: Mapping[str, float]) -> Scenes:
        """Return the `train`, `validation`, `test` or `adaptation` scenes."""

    @field_validator("train", "test")
    @classmethod
    def _normalize_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        try:
            domains = [Domain.parse(name.lower(), [*cls.params, *SHIFTS]) for name in names]
        except DataError as error:
            raise ValueError(str(error)) from None
        for name, domain in zip(names, domains, strict=True):
            only_params = domain.params and domain == Domain("", tuple(domain.params.items()))
            if not (only_params or domain == Domain(cls.place)):
                valid = ", ".join(cls.params)
                raise ValueError(f"{name!r} should be {cls.place}, or set only {valid}")
        return tuple(dict.fromkeys(map(str, domains)))

    @model_validator(mode="after")
    def _fits_limits(self) -> Self:
        parts = [(part, name) for part in ("train", "validation") for name in self.train]
        parts += [("test", name) for name in self.test]
        try:
            self._check_sizes([self.size(part, self._params_of(name)) for part, name in parts])
        except DataError as error:
            raise ValueError(str(error)) from None
        return self

    def splits(self) -> DataSplits:
        def part(name: str, domains: tuple[str, ...]) -> dict[str, Scenes]:
            return {domain: self.generate(name, self._params_of(domain)) for domain in domains}

        train, validation = part("train", self.train), part("validation", self.train)
        test = part("test", self.test)
        return DataSplits(train, validation, test, self.generate, params=self.params)

    def generate(self, part: str, params: Mapping[str, float]) -> Scenes:
        self._check_sizes([self.size(part, params)])
        return self.simulate(part, params)

    def _run(self, pairs: int, simulator: Callable[..., Floats], *args: object) -> Floats:
        """Return `simulator(*args)`, through the cache if `pairs`, scenes × agents², is large."""
        if pairs * (self.observe + self.predict) < self.min_cached_pair_frames:
            return simulator(*args)
        return _cached(cache_folder(type(self).__name__.lower()), simulator, *args)

    def _params_of(self, name: str) -> dict[str, float]:
        return Domain.parse(name, self.params).params

    def _check_sizes(self, sizes: list[tuple[int, int]]) -> None:
        frames = self.observe + self.predict
        for power, limit in ((1, MAX_POINTS), (2, self.max_pair_frames)):
            size = frames * sum(count * agents**power for count, agents in sizes)
            if size > limit:
                raise DataError(
                    f"scenes × agents{'²' * (power - 1)} × frames is {size:,}, over the limit "
                    f"of {limit:,}. Use fewer scenes or agents"
                )


def stream_name(part: str) -> str:
    """Return the word that seeds a part's random stream. Changing one changes the scenes."""
    return {"validation": "check", "adaptation": "spare"}.get(part, part)


def agent_count(name: str, number: float, params: Mapping[str, float]) -> int:
    """Return a number of agents, multiplied by the density and rounded."""
    if number % 1 or not 1 <= number <= 1000:
        raise DataError(f"{name} must be a whole number from 1 to 1000, not {number:g}")
    count = int(number * params.get("density", 1) + 0.5)
    if not 1 <= count <= 1000:
        raise DataError(f"{name} × density must be from 1 to 1000, not {count}")
    return count


def _cached(folder: Path, simulator: Callable[..., Floats], *args: object) -> Floats:
    """Return `simulator(*args)`, cached by its arguments and by the simulators' source code.

    If the file is damaged or cannot be written, the result is simply computed again.
    """
    code = sorted(Path(simulators.__file__).parent.glob("*.py"))
    code.append(Path(inspect.getfile(simulator)))
    key = hashlib.sha256(b"".join(file.read_bytes() for file in code))
    for value in map(np.asarray, args):
        key.update(f"{value.dtype} {value.shape}".encode() + value.tobytes())
    path = folder / f"{key.hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
        with path.open("rb") as file, np.load(file) as stored:  # a zip file checks its own CRC
            array: Floats = stored["array"]
        with suppress(OSError):
            path.touch()
        return array
    array = simulator(*args)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            np.savez(draft := Path(scratch, path.name), array=array)
            draft.replace(path)
        _prune(folder)
    return array


def _prune(folder: Path) -> None:
    room = MAX_CACHE_BYTES
    for path in sorted(folder.glob("*.npz"), key=lambda path: -path.stat().st_mtime):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()
