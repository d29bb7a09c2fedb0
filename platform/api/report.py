"""`shiftlab.report`: a run's HTML page and tables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from shiftlab.api.opening import open_run
from shiftlab.core.errors import DamagedRun, ModelError, ShiftlabError
from shiftlab.core.files import write
from shiftlab.core.logging import log
from shiftlab.storage.outputs import check_output
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits

if TYPE_CHECKING:
    from shiftlab.rendering.report.page import Report


def report(
    run: str | Path | None = None,
    *others: str | Path,
    out: str | Path | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Write a run's HTML page with the verdict, and its tables in Markdown, CSV and LaTeX.

    Args:
        run: A run's folder or `s3://` URI. By default, the latest run.
        *others: Runs to compare it with.
        out: A folder for the files. By default, `report/` or `comparison/` in the first run,
            unless another command is working on it. Nothing else in a run changes.
        trust_code: Whether to run the code of custom models that came with the run.

    Returns:
        The rows of `results.csv`. For several runs, they have a column `run`.

    Raises:
        ShiftlabError: A run is missing or damaged, or `out` would replace a run's files.
    """
    runs = open_runs([run, *others], out, trust_code)
    for each in (reports := make_reports(runs, out)):
        log.info(f"{each.results.title}: {each.verdict.headline}")
    save_reports(runs, out, reports)
    if len(runs) == 1:
        return runs[0].results.read()
    return pd.concat([r.results.read().assign(run=str(r)) for r in runs], ignore_index=True)


def open_runs(
    locations: Sequence[str | Path | None], out: str | Path | None, trust_code: bool
) -> list[Run]:
    """Open each distinct run, and mark the scores whose scenes have changed since."""
    opened = (open_run(each, trust_code) for each in locations)
    runs = list({each.location: each for each in opened}.values())
    if "://" in str(out):
        raise ShiftlabError(f"--out: {out} should be a folder on this machine")
    for each in runs:
        RunSplits(each).check_scenes()
    return runs


def make_reports(runs: list[Run], out: str | Path | None) -> list[Report]:
    """Return a report for each group of comparable runs, or none if no page can be written."""
    if empty := [each for each in runs if each.results.read().empty]:
        log.info(f"{empty[0]} has no results yet, so no page is written")
        return []
    if out is None and runs[0].store.holder():
        log.info("For a page of the results so far, give --out")
        return []
    from shiftlab.analysis.results import Results
    from shiftlab.rendering.report.page import NOT_COMPARABLE, Report

    reports = list(map(Report.of, Results.grouped(runs)))
    if len(reports) > 1:
        log.warning(NOT_COMPARABLE)
    return reports


def save_reports(runs: list[Run], out: str | Path | None, reports: list[Report]) -> None:
    """Write the files. If a broken model or run kept forecasts from being drawn, then raise."""
    errors = [each.drawing_error for each in reports if each.drawing_error]
    for error in errors:
        log.warning(f"The page shows no forecasts. {error}")
    if reports:
        _write_files(runs, out, reports)
    for error in errors:
        if isinstance(error, ModelError | DamagedRun):
            raise error


def _write_files(runs: list[Run], out: str | Path | None, reports: list[Report]) -> None:
    from shiftlab.rendering.report.page import PAGE, report_files

    first, files = runs[0], report_files(reports)
    if out is not None:
        for name in files:
            check_output(Path(out).expanduser() / name, "--out", runs, own=("report", "comparison"))
        for name, content in files.items():
            write(Path(out).expanduser() / name, content)
        page = str(Path(out, PAGE))
    else:
        folder = first.path / ("report" if len(runs) == 1 else "comparison")
        try:
            with first.store.locked():
                for name, content in files.items():
                    first.store.write(folder / name, content)
        except (ShiftlabError, OSError) as error:  # the run may be read-only
            log.warning(f"No page was written. Give --out for one. {error}")
            return
        page = first.display_path(folder / PAGE)
    log.info(f"Wrote {page}, and beside it {', '.join(list(files)[1:])}")
