"""`shiftlab.bench`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.core.files import write
from shiftlab.core.logging import log
from shiftlab.core.text import listed
from shiftlab.models.catalog import MODELS

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.benchmark.measure import Case

PARTS = {
    "simulate": "sources",
    "read": "sources",
    "train": "models",
    "sample": "models",
    "metrics": "models",
    "adapt": "models",
    "trials": "trials",
}
"""The module of `shiftlab.benchmark` in which each is a function."""
COLUMNS = ["part", "name", "size", "unit", "seconds", "peak_mb", "matmul_share"]
AGENTS = 160
"""The smaller batch has about this many, in scenes of the size that was asked for."""
MOST_AGENTS = MOST_STEPS = 1000
MOST_POINTS = 50_000
"""Of agents × steps. The larger batch of a recurrent model then takes several GB."""
Row = dict[str, Any]


def bench(
    *parts: str,
    model: str | Sequence[str] = (),
    agents: int = 5,
    observe: int = 8,
    predict: int = 12,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Time parts of Shiftlab on this machine, at a small size and at ten times that.

    Args:
        *parts: Of `PARTS`. By default all, or with `model` those that run models.
        model: The built-in models to time. By default, all.
        agents: Agents in each scene that the models get.
        observe: Steps that they see.
        predict: Steps that they forecast.
        out: A file for the results as JSON.

    Returns:
        A row for each case and size.

    Raises:
        ShiftlabError: A name is unknown, a size is past its limit, or `out` is another file.
    """
    benchmark = Benchmark(parts, listed(model), agents, observe, predict, out)
    benchmark.run(lambda small, _: log.info(f"Timed {small['part']}: {small['name']}"))
    return benchmark.table()


class Benchmark:
    """Takes the arguments of `bench`, and collects the measurements."""

    def __init__(
        self,
        parts: Sequence[str],
        models: Sequence[str],
        agents: int,
        observe: int,
        predict: int,
        out: str | Path | None,
    ) -> None:
        self.models = [name.lower() for name in models]
        default = ["train", "sample", "adapt"] if models else list(PARTS)
        self.parts = listed([part.lower() for part in parts]) or default
        self.scenes = {"agents": agents, "observe": observe, "predict": predict}
        self.out = None if out is None else Path(out)
        self.machine: dict[str, Any] = {}
        self.rows: list[Row] = []
        self.skipped: dict[str, str] = {}
        self._check(**self.scenes)

    def run(self, on_case: Callable[[Row, Row], object]) -> None:
        """Time every case. `on_case` gets its rows for the small and the large size."""
        import torch

        from shiftlab.benchmark.measure import SCALES, Setup, multiply_rate
        from shiftlab.core.devices import default_device, repeatable

        device, sizes = default_device(), self.scenes
        with repeatable(), TemporaryDirectory(prefix="shiftlab-bench-") as folder:
            models, count = self.models or list(MODELS), max(1, AGENTS // sizes["agents"])
            setup = Setup(models, count, **sizes, device=device, folder=Path(folder))
            name = torch.cuda.get_device_name() if device.type == "cuda" else "one CPU thread"
            rate = multiply_rate(device)
            self.machine = {"device": name, "matmul_gflops": rate / 1e9, "cores": os.cpu_count()}
            self.machine |= {"python": sys.version.split()[0], "torch": torch.__version__}
            log.info(f"On {name}, which multiplies matrices at {rate / 1e9:,.0f} GFLOP/s")
            for part in self.parts:
                try:
                    for case in resolve_name(f"shiftlab.benchmark.{PARTS[part]}:{part}")(setup):
                        self.rows += [_measure(part, case, scale, rate) for scale in SCALES]
                        on_case(*self.rows[-2:])
                except ModuleNotFoundError as error:
                    self.skipped[part] = f"needs {str(error.name).partition('.')[0]}"
                    log.info(f"{part:9}{self.skipped[part]}, which is not installed")
        if self.out:
            write(self.out, self.as_json() + "\n")

    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows, columns=COLUMNS)

    def as_json(self) -> str:
        results = json.loads(self.table().to_json(orient="records"))
        whole = {"machine": self.machine, "scenes": self.scenes, "results": results}
        return json.dumps(whole | {"skipped": self.skipped}, indent=1)

    def _check(self, agents: int, observe: int, predict: int) -> None:
        for what, given, valid in (("part", self.parts, PARTS), ("model", self.models, MODELS)):
            for name in given:
                if name not in valid:
                    raise ShiftlabError(unknown(what, name, valid))
        for option, value, least, most in (
            ("agents", agents, 1, MOST_AGENTS),
            ("observe", observe, 2, MOST_STEPS),
            ("predict", predict, 1, MOST_STEPS),
        ):
            if not least <= value <= most:
                raise ShiftlabError(f"--{option} must be from {least} to {most:,}, not {value}")
        if (points := max(agents, AGENTS) * (observe + predict)) > MOST_POINTS:
            raise ShiftlabError(
                f"The smaller batch would have {points:,} positions, over the limit of "
                f"{MOST_POINTS:,}"
            )
        if (out := self.out) and out.exists():
            if not out.is_file():
                raise ShiftlabError(f"--out: {out} is not a file")
            with out.open("rb") as file:
                if not b'{\n "machine"'.startswith(file.read(12)):
                    raise ShiftlabError(f"--out: {out} is no earlier benchmark, and would be lost")


def _measure(part: str, case: Case, scale: int, rate: float) -> Row:
    found = case.measure(size := scale * case.size)
    values = found.seconds, found.peak_bytes / 1e6, found.flops / found.seconds / rate
    return dict(zip(COLUMNS, (part, case.name, size, case.unit, *values), strict=True))
