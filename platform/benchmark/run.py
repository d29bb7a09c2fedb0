"""The verb `bench`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.core.files import write
from shiftlab.models.catalog import MODELS
from shiftlab.rendering.terminal.console import say, terminal

if TYPE_CHECKING:
    import pandas as pd

    from shiftlab.benchmark.measure import Case, Setup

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


def bench(
    *parts: str,
    model: str | Sequence[str] = (),
    agents: int = 5,
    observe: int = 8,
    predict: int = 12,
    as_json: bool = False,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Time these parts, by default all, at a small size and at ten times that.

    Models get scenes of so many `agents` and steps. With `model`, only the parts that run those
    models are the default. `out` is a file for the JSON. Returns a row for each case and size.
    """
    models = [name.lower() for name in ([model] if isinstance(model, str) else model)]
    chosen = [part.lower() for part in parts] or (
        ["train", "sample", "adapt"] if models else [*PARTS]
    )
    _check(chosen, models, agents, observe, predict, out)

    import pandas as pd
    import torch

    from shiftlab.benchmark.measure import Setup, multiply_rate
    from shiftlab.core.devices import default_device, repeatable
    from shiftlab.rendering.terminal.bench import case_line, heading

    console, device = terminal(), default_device()
    console.quiet = as_json
    rows: list[dict[str, Any]] = []
    skipped: dict[str, str] = {}
    with repeatable(), TemporaryDirectory(prefix="shiftlab-bench-") as folder:
        sizes = max(1, AGENTS // agents), agents, observe, predict
        setup = Setup(models or list(MODELS), *sizes, device, Path(folder))
        rate = multiply_rate(device)
        name = torch.cuda.get_device_name() if device.type == "cuda" else "one CPU thread"
        say(console, f"On {name}, which multiplies matrices at {rate / 1e9:,.0f} GFLOP/s")
        console.print(heading(), soft_wrap=True)
        for part in dict.fromkeys(chosen):
            try:
                for case in resolve_name(f"shiftlab.benchmark.{PARTS[part]}:{part}")(setup):
                    rows += (both := list(_measured(part, case, rate)))
                    console.print(case_line(*both), soft_wrap=True)
            except ModuleNotFoundError as error:
                skipped[part] = f"needs {str(error.name).partition('.')[0]}"
                say(console, f"{part:9}{skipped[part]}, which is not installed", "dim")
    table = pd.DataFrame(rows, columns=COLUMNS)
    text = _as_json(setup, name, rate, table, skipped)
    if as_json:
        print(text)
    if out is not None:
        write(Path(out), text + "\n")
    return table


def _check(
    parts: list[str],
    models: list[str],
    agents: int,
    observe: int,
    predict: int,
    out: str | Path | None,
) -> None:
    for what, given, valid in (("part", parts, PARTS), ("model", models, MODELS)):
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
            f"The smaller batch would have {points:,} positions, over the limit of {MOST_POINTS:,}"
        )
    if out is not None and Path(out).exists() and not Path(out).is_file():
        raise ShiftlabError(f"--out: {out} is not a file")
    if out is not None and Path(out).is_file():
        with Path(out).open("rb") as file:
            if not b'{\n "machine"'.startswith(file.read(12)):
                raise ShiftlabError(f"--out: {out} is no earlier benchmark, and would be lost")


def _measured(part: str, case: Case, rate: float) -> Iterator[dict[str, Any]]:
    from shiftlab.benchmark.measure import SCALES

    for size in (scale * case.size for scale in SCALES):
        found = case.measure(size)
        values = found.seconds, found.peak_bytes / 1e6, found.flops / found.seconds / rate
        yield dict(zip(COLUMNS, (part, case.name, size, case.unit, *values), strict=True))


def _as_json(
    setup: Setup, device: str, rate: float, table: pd.DataFrame, skipped: dict[str, str]
) -> str:
    import torch

    machine = {
        "device": device,
        "matmul_gflops": rate / 1e9,
        "cores": os.cpu_count(),
        "python": sys.version.split()[0],
        "torch": torch.__version__,
    }
    scenes = {"agents": setup.agents, "observe": setup.observe, "predict": setup.predict}
    results = json.loads(table.to_json(orient="records"))
    whole = {"machine": machine, "scenes": scenes, "results": results, "skipped": skipped}
    return json.dumps(whole, indent=1)
