"""The verb `report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from shiftlab.api.opening import open_run
from shiftlab.core.errors import DamagedRun, ModelError, ShiftlabError
from shiftlab.core.files import write
from shiftlab.rendering.terminal.console import say, terminal
from shiftlab.storage import migrations
from shiftlab.storage.folder import Run
from shiftlab.storage.outputs import check_output
from shiftlab.storage.splits import Splits

if TYPE_CHECKING:
    import pandas as pd


def report(
    run: str | Path | None = None,
    *others: str | Path,
    out: str | Path | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Show how a run stands, and write its HTML page and its tables in Markdown, CSV and LaTeX.

    With `others`, the runs are compared. The files go to the folder `out`, or else to `report/` or
    `comparison/` in the first run, unless another command is working on it. Nothing else in a run
    changes. Returns `results.csv`; for several runs, with a column `run`.
    """
    opened = (open_run(each, trust_code) for each in (run, *others))
    runs, console = list({each.location: each for each in opened}.values()), terminal()
    if "://" in str(out):
        raise ShiftlabError(f"--out: {out} should be a folder on this machine")

    import pandas as pd

    for each in runs:
        for part in Splits(each).runs.values() or [each]:
            migrations.check_scenes(part)
            each.outdated |= part.outdated
        _show(console, each)
    tables = {str(each): each.results.read() for each in runs}
    if empty := [name for name, table in tables.items() if table.empty]:
        say(console, f"{empty[0]} has no results yet, so no page is written")
    elif out is None and runs[0].store.holder():
        say(console, "For a page of the results so far, give --out")
    else:
        _write(console, runs, out)
    if len(runs) == 1:
        return tables[str(runs[0])]
    return pd.concat([table.assign(run=name) for name, table in tables.items()], ignore_index=True)


def _show(console: Console, run: Run) -> None:
    from shiftlab.rendering.terminal.splits import show_run
    from shiftlab.rendering.terminal.standing import show_standing

    for part in Splits(run).runs.values() or [run]:
        if part.exists():
            show_standing(console, part)
        else:
            say(console, f"{part}: not begun", "bold")
    show_run(console, run)


def _write(console: Console, runs: list[Run], out: str | Path | None) -> None:
    from shiftlab.analysis.results import Results
    from shiftlab.rendering.report.page import APART, Report, report_files

    reports = list(map(Report.of, Results.grouped(runs)))
    if len(reports) > 1:
        say(console, APART, "yellow")
    for each in reports:
        console.print()
        say(
            console, f"{each.evidence.title}: " * (len(reports) > 1) + each.verdict.headline, "bold"
        )
        for topic, text in each.verdict.points:
            say(console, f"{topic}: {text}")
        if each.lacking:
            say(console, f"The page shows no forecasts. {each.lacking}", "yellow")
    _store(console, runs, out, report_files(reports))
    for each in reports:
        if isinstance(each.lacking, ModelError | DamagedRun):
            raise each.lacking


def _store(
    console: Console, runs: list[Run], out: str | Path | None, files: dict[str, str]
) -> None:
    from shiftlab.rendering.report.page import PAGE

    first = runs[0]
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
        except (ShiftlabError, OSError) as error:  # one may look at a run that is not one's own
            say(console, f"No page was written. Give --out for one. {error}", "yellow")
            return
        page = first.shown(folder / PAGE)
    say(console, f"Wrote {page}, and beside it {', '.join(list(files)[1:])}", "bold")
