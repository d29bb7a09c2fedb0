"""The live view of a running experiment."""

from __future__ import annotations

import time
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from shiftlab.config.experiment import Experiment
from shiftlab.execution.progress import ProgressLog, clock
from shiftlab.execution.schedule import Progress, Schedule
from shiftlab.rendering.terminal.console import line
from shiftlab.rendering.terminal.status import (
    best_trials,
    failures,
    sparkline,
    trial_counts,
    wide_table,
)
from shiftlab.storage.run import Run

RUNNING_ROWS = 4
"""With the best trials, the failures and the headings, these make at most 23 lines."""


class Dashboard(ProgressLog):
    def __init__(self, console: Console, experiment: Experiment, run: Run) -> None:
        super().__init__(experiment, run)
        self._left = self._left_at_start = float(self.total)
        self._end: float | None = None
        self._body: RenderableType = line("Preparing the data", "dim")
        self._live = Live(
            console=console,
            get_renderable=self.render,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=2,
        )

    def __enter__(self) -> Self:
        self._live.start(refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def follow(self, schedule: Schedule) -> None:
        super().follow(schedule)
        self._left = self._left_at_start = schedule.trainings_left()
        self._body = line("Starting", "dim")

    def render(self) -> RenderableType:
        now = time.monotonic()
        done = 1 - self._left / self.total if self.total else 0
        left = f", about {clock(self._end - now)} left" if self._end else ""
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(1, done, width=36),
            line(f"{done:4.0%}  {clock(now - self.started)} gone{left}"),
        )
        return Group(line(self.title, "bold"), bar, self._body)

    def update(self, schedule: Schedule, progress: Progress) -> None:
        """Lay out the body here, so that the refreshing thread never reads the schedule."""
        now, self._left = time.monotonic(), schedule.trainings_left()
        if (done := self._left_at_start - self._left) >= 0.5:
            self._end = now + (now - self.started) / done * self._left
        finals = [f"{each.job} {each.state}: {each.cause}" for each in schedule.failures]
        self._body = Group(
            *trial_counts(schedule.experiment, schedule.log),
            *_running(schedule),
            *best_trials(schedule.log),
            *failures(schedule.log, finals),
        )


def _running(schedule: Schedule) -> list[RenderableType]:
    table = wide_table(
        f"Running ({len(schedule.running)})", "done", "val. score", "val. curve", "loss"
    )
    for job, progress in list(schedule.running.items())[:RUNNING_ROWS]:
        scores, losses = [c.score for c in progress.checks], [c.loss for c in progress.checks]
        table.add_row(
            line(str(job)),
            f"{progress.share:4.0%}",
            f"{scores[-1]:.4f}" if scores else "",
            line(sparkline(scores), "cyan"),
            line(f"{sparkline(losses):10} {losses[-1]:.4g}" if losses else "", "blue"),
        )
    return ["", table]
