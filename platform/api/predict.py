"""`shiftlab.load`, and the command `predict`, which writes a model's forecasts to a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.api.opening import choose_model, open_run
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import write_all
from shiftlab.core.logging import log
from shiftlab.envs.dataset import LEFT_OUT
from shiftlab.storage.outputs import check_output
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits
from shiftlab.uncertainty.coverage import COVERAGE, check_coverage

if TYPE_CHECKING:
    from shiftlab.forecasting.forecasts import Forecasts
    from shiftlab.forecasting.predictor import Predictor

SUFFIXES = {"--out": (".csv", ".ndjson", ".parquet"), "--regions": (".geojson", ".json")}
MAX_NAMED = 1000


def load(
    run: str | Path | Run | None = None,
    model: str | None = None,
    *,
    seed: int | None = None,
    adapted: str | None = None,
    device: str = "cpu",
    trust_code: bool = False,
) -> Predictor:
    """Load a run's model to forecast with. It needs neither Ray nor the training data.

    Args:
        run: A run's folder or `s3://` URI. By default, the latest run. If the folder has several
            splits, the one with the most training windows is used, and a warning names it.
        model: By default, the sweep's first.
        seed: The seed that it was trained with. By default, the first.
        adapted: Use the model that `adapt` saved for this domain, from the most scenes.
        device: A torch device.
        trust_code: Whether to run the code of custom models that came with the run.

    Returns:
        A `Predictor`.

    Raises:
        ShiftlabError: There is no such model, its file is damaged, or its code is not trusted.
    """
    splits = RunSplits(open_run(run, trust_code))
    run = (
        splits.most_trained()
        if isinstance(run, str | Path) and not adapted
        else splits.single_run()
    )
    chosen = choose_model(run, model, seed, adapted)

    from shiftlab.forecasting.predictor import Predictor
    from shiftlab.storage.weights import open_model

    return Predictor(run, chosen.label, open_model(run, chosen.name, chosen.path, device), device)


def check_out(files: Sequence[Path], out: Path, run: Run, option: str = "--out") -> None:
    if out.suffix.lower() not in SUFFIXES[option]:
        raise ShiftlabError(f"{option}: {out} should end in {', '.join(SUFFIXES[option])}")
    check_output(out, option, [run], files)


def check_request(
    files: Sequence[Path], out: Path | None, regions: Path | None, coverage: float | None, run: Run
) -> None:
    if not (out or regions):
        raise ShiftlabError("Say where to write: --out FILE, --regions FILE, or both")
    if out:
        check_out(files, out, run)
    if regions:
        check_out(files, regions, run, "--regions")
    if coverage is not None:
        check_coverage(coverage)
        if regions is None:
            raise ShiftlabError("--coverage sets the size of regions, and there is no --regions")


def predict_file(
    predictor: Predictor,
    files: Path | Sequence[Path],
    out: Path | None,
    samples: int | None,
    independent: bool,
    read: Mapping[str, Any],
    by_agent: bool | None = None,
    regions: Path | None = None,
    coverage: float = COVERAGE,
) -> None:
    """Write forecasts to `out`, and their `regions`. If either fails, neither is written."""
    found = predictor.forecast(files, samples, independent, 0, read, by_agent)
    for note in _notes(found):
        log.info(note)
    if found.kinds_warning:
        log.warning(found.kinds_warning)
    if not len(found.agents):
        raise ShiftlabError(f"No agent of {found.recording.name} can be forecast")
    contents: dict[Path, str | bytes] = {}
    count, agents, steps, _ = found.futures.shape
    if out:
        writers = dict(
            zip(SUFFIXES["--out"], (found.csv, found.trajnet, found.parquet), strict=True)
        )
        contents[out] = writers[out.suffix.lower()]()
    if regions:
        contents[regions] = predictor.geojson(found, coverage)
    write_all(contents)
    log.info(
        f"Wrote {' and '.join(map(str, contents))} with {predictor.name}. Scenes: "
        f"{len(set(found.moments)):,}, agents: {agents:,}, "
        + f"samples: {count}, " * bool(out)
        + f"steps: {steps}"
    )


def _notes(found: Forecasts) -> list[str]:
    recording, notes = found.recording, []
    for reason, count in recording.left_out.items():
        notes += [f"Left out {count:,} {LEFT_OUT[reason]}"] * (reason != "hidden")
    for reason, names in found.skipped().items():
        more = f" and {len(names) - MAX_NAMED:,} more" * (len(names) > MAX_NAMED)
        notes.append(f"Skipped, {reason}: {', '.join(names[:MAX_NAMED])}{more}")
    if short := found.pasts.short:
        notes.append(f"Agents with a short or broken history, which was filled in: {short}")
    if (ratio := found.frames_per_step / recording.step) != 1:
        notes.append(f"Resampled: a step is {ratio:.4g} of the file's own")
    if found.matched_scale:
        notes.append(
            f"The file is in {recording.unit}, and was scaled by {found.matched_scale:.3g} to move "
            "as fast as the training data. If you know its scale, add scale=NUMBER"
        )
    for channel in found.marginalised:
        notes.append(f"The channel {channel} is made from the future, and so was marginalised")
    return notes
