"""The live view of a running experiment. A pipe gets one plain line for each job instead."""

from __future__ import annotations

import time
from datetime import timedelta
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from shiftlab.config.experiment import Experiment
from shiftlab.config.selection import rule_of
from shiftlab.execution.schedule import Progress, Schedule
from shiftlab.rendering.terminal.console import line, say, settings_text
from shiftlab.rendering.terminal.plots import sparkline
from shiftlab.rendering.terminal.standing import best_trials, failures, trial_counts, wide_table
from shiftlab.storage.folder import Run

RUNNING_ROWS = 4
"""With the best trials, the failures and the headings, these make at most 23 lines."""


class Dashboard:
    def __init__(self, console: Console, experiment: Experiment, run: Run) -> None:
        self._console = console
        self._title = f"{experiment.file.name} on {experiment.source.source}"
        self._title += f", in {run}"
        self._total = sum(
            model.trials + experiment.file.seeds
            for model in experiment.models.values()
            if model.trainable
        )
        self._started = time.monotonic()
        self._left = self._left_at_start = float(self._total)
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
        if self._console.is_interactive:
            self._live.start(refresh=True)
        else:
            say(self._console, self._title)
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def follow(self, schedule: Schedule) -> None:
        self._left = self._left_at_start = schedule.trainings_left()
        self._body = line("Starting", "dim")
        schedule.on_change = lambda progress: self._update(schedule, progress)
        schedule.on_note = lambda text: say(self._console, text, "yellow")

    def render(self) -> RenderableType:
        now = time.monotonic()
        done = 1 - self._left / self._total if self._total else 0
        left = f", about {_clock(self._end - now)} left" if self._end else ""
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(1, done, width=36),
            line(f"{done:4.0%}  {_clock(now - self._started)} gone{left}"),
        )
        return Group(line(self._title, "bold"), bar, self._body)

    def _update(self, schedule: Schedule, progress: Progress) -> None:
        """Lay out the body here, so that the refreshing thread never reads the schedule."""
        now, self._left = time.monotonic(), schedule.trainings_left()
        if (done := self._left_at_start - self._left) >= 0.5:
            self._end = now + (now - self._started) / done * self._left
        if self._console.is_interactive:
            log = schedule.log
            finals = [f"{each.job} {each.state}: {each.cause}" for each in schedule.failures]
            self._body = Group(
                *trial_counts(schedule.experiment, log),
                *_running(schedule),
                *best_trials(log),
                *failures(log, finals),
            )
        elif progress.state != "running":
            scores = [check.score for check in progress.checks]
            scenes = "test" if rule_of(progress.job.model) == "oracle" else "validation"
            outcome = progress.cause or (f"{scenes} {min(scores):.4f}" if scores else "tested")
            searched = schedule.experiment.models[progress.job.model].space
            settings = settings_text({key: progress.job.settings[key] for key in searched})
            text = f"{progress.job} {progress.state}: {outcome} {settings}".rstrip()
            done = 1 - self._left / self._total if self._total else 1
            say(self._console, f"[{_clock(now - self._started)} {done:4.0%}] {text}")


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(max(seconds, 0)))).removeprefix("0:")


def _running(schedule: Schedule) -> list[RenderableType]:
    table = wide_table(
        f"Running ({len(schedule.running)})", "done", "val. ADE", "val. curve", "loss"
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
