"""`shiftlab.bench`: runs the benchmark's cases and collects their measurements."""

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
from shiftlab.core.text import as_list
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
"""For each part, the module of `shiftlab.benchmark` that has a function of its name."""
COLUMNS = ["part", "name", "size", "unit", "seconds", "peak_mb", "matmul_share"]
AGENTS = 160
"""The smaller batch has about this many agents, whatever the size of its scenes."""
MAX_AGENTS = MAX_STEPS = 1000
MAX_POINTS = 50_000
"""The limit on agents × steps. At it, a recurrent model's larger batch takes several GB."""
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
        *parts: Of simulate, read, train, sample, metrics, adapt and trials. By default all, or
            with `model` those that run models.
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
    sizes = {"agents": agents, "observe": observe, "predict": predict}

    def log_case(row: Row, _: Row) -> None:
        log.info(f"Timed {row['part']}: {row['name']}")

    return run_benchmark(parts, as_list(model), sizes, out, log_case)[0]


def run_benchmark(
    parts: Sequence[str],
    models: Sequence[str],
    sizes: dict[str, int],
    out: str | Path | None,
    on_case: Callable[[Row, Row], object],
) -> tuple[pd.DataFrame, str]:
    """Return the table and the JSON of `bench`. `on_case` gets a case's rows for both sizes."""
    models = [name.lower() for name in models]
    default = ["train", "sample", "adapt"] if models else list(PARTS)
    parts = as_list([part.lower() for part in parts]) or default
    _check(parts, models, None if out is None else Path(out), **sizes)

    import pandas as pd
    import torch

    from shiftlab.benchmark.measure import SCALES, Setup, peak_flops
    from shiftlab.core.devices import default_device, repeatable

    device, rows, skipped = default_device(), [], {}
    with repeatable(), TemporaryDirectory(prefix="shiftlab-bench-") as folder:
        scenes = max(1, AGENTS // sizes["agents"])
        setup = Setup(models or list(MODELS), scenes, **sizes, device=device, folder=Path(folder))
        name = torch.cuda.get_device_name() if device.type == "cuda" else "one CPU thread"
        rate = peak_flops(device)
        log.info(f"On {name}, which multiplies matrices at {rate / 1e9:,.0f} GFLOP/s")
        for part in parts:
            try:
                for case in resolve_name(f"shiftlab.benchmark.{PARTS[part]}:{part}")(setup):
                    rows += [_measure(part, case, scale * case.size, rate) for scale in SCALES]
                    on_case(*rows[-2:])
            except ModuleNotFoundError as error:
                skipped[part] = f"needs {str(error.name).partition('.')[0]}"
                log.info(f"{part:9}{skipped[part]}, which is not installed")
    table = pd.DataFrame(rows, columns=COLUMNS)
    machine = {"device": name, "matmul_gflops": rate / 1e9, "cores": os.cpu_count()}
    machine |= {"python": sys.version.split()[0], "torch": torch.__version__}
    results = json.loads(table.to_json(orient="records"))
    document = {"machine": machine, "scenes": sizes, "results": results, "skipped": skipped}
    text = json.dumps(document, indent=1)
    if out is not None:
        write(Path(out), text + "\n")
    return table, text


def _check(
    parts: list[str], models: list[str], out: Path | None, agents: int, observe: int, predict: int
) -> None:
    for what, given, valid in (("part", parts, PARTS), ("model", models, MODELS)):
        for name in given:
            if name not in valid:
                raise ShiftlabError(unknown(what, name, valid))
    for option, value, low, high in (
        ("agents", agents, 1, MAX_AGENTS),
        ("observe", observe, 2, MAX_STEPS),
        ("predict", predict, 1, MAX_STEPS),
    ):
        if not low <= value <= high:
            raise ShiftlabError(f"--{option} must be from {low} to {high:,}, not {value}")
    if (points := max(agents, AGENTS) * (observe + predict)) > MAX_POINTS:
        raise ShiftlabError(
            f"The smaller batch would have {points:,} positions, over the limit of {MAX_POINTS:,}"
        )
    if out and out.exists():
        if not out.is_file():
            raise ShiftlabError(f"--out: {out} is not a file")
        with out.open("rb") as file:
            if not b'{\n "machine"'.startswith(file.read(12)):
                raise ShiftlabError(f"--out: {out} is no earlier benchmark, and would be lost")


def _measure(part: str, case: Case, size: int, rate: float) -> Row:
    found = case.measure(size)
    values = found.seconds, found.peak_bytes / 1e6, found.flops / found.seconds / rate
    return dict(zip(COLUMNS, (part, case.name, size, case.unit, *values), strict=True))
