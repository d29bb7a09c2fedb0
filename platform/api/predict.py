"""Forecasts from files to a file, for the command `predict`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import write
from shiftlab.core.logging import log
from shiftlab.envs.dataset import LEFT_OUT
from shiftlab.storage.outputs import check_output
from shiftlab.storage.run import Run

if TYPE_CHECKING:
    from shiftlab.forecasting.forecasts import Forecasts
    from shiftlab.forecasting.predictor import Predictor

SUFFIXES = (".csv", ".ndjson", ".parquet")
MOST_NAMED = 1000


def check_out(files: Sequence[Path], out: Path, run: Run) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise ShiftlabError(f"--out: {out} should end in {', '.join(SUFFIXES)}")
    check_output(out, "--out", [run], files)


def predict_file(
    predictor: Predictor,
    files: Path | Sequence[Path],
    out: Path,
    samples: int | None,
    independent: bool,
    read: Mapping[str, Any],
) -> None:
    found = predictor.forecast(files, samples, independent, 0, read)
    for note in _notes(found):
        log.info(note)
    if not len(found.agents):
        raise ShiftlabError(f"No agent of {found.recording.name} can be forecast")
    writers = dict(zip(SUFFIXES, (found.csv, found.trajnet, found.parquet), strict=True))
    write(out, writers[out.suffix.lower()]())
    count, agents, steps, _ = found.futures.shape
    log.info(
        f"Wrote {out} with {predictor.name}. Scenes: {len(set(found.moments)):,}, agents: "
        f"{agents:,}, samples: {count}, steps: {steps}"
    )


def _notes(found: Forecasts) -> list[str]:
    recording, notes = found.recording, []
    for reason, count in recording.left_out.items():
        notes += [f"Left out {count:,} {LEFT_OUT[reason]}"] * (reason != "hidden")
    for reason, names in found.skipped().items():
        more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
        notes.append(f"Skipped, {reason}: {', '.join(names[:MOST_NAMED])}{more}")
    if found.pasts.short:
        notes.append(
            f"Agents with a short history, which was continued backwards: {found.pasts.short}"
        )
    if found.every != recording.step:
        notes.append(f"Resampled: a step is {found.every / recording.step:.4g} of the file's own")
    if found.matched_scale:
        notes.append(
            f"The file is in {recording.unit}, and was scaled by {found.matched_scale:.3g} to move "
            "as fast as the training data. If you know its scale, add scale=NUMBER"
        )
    for channel in found.marginalised:
        notes.append(f"The channel {channel} is made from the future, and so was marginalised")
    return notes
