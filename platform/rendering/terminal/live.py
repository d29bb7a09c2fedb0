"""A run's progress: the live dashboard, and the status that `report` prints."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from shiftlab.config.experiment import Experiment
from shiftlab.core.text import format_settings
from shiftlab.execution.progress import ProgressLog, clock, share_done
from shiftlab.execution.schedule import Progress, Schedule
from shiftlab.execution.tasks import in_split
from shiftlab.rendering.terminal.console import line, say
from shiftlab.storage.choices import read_choices
from shiftlab.storage.run import Run
from shiftlab.storage.trials import State, TrialLog

RUNNING_ROWS, BEST_ROWS, FAILURE_ROWS = 4, 6, 3
"""With the headings, the dashboard has at most 23 lines."""
BARS = "▁▂▃▄▅▆▇█"


class Dashboard(ProgressLog):
    def __init__(self, console: Console, experiment: Experiment, run: Run) -> None:
        super().__init__(experiment, run)
        self._share = self._done_at_start = 0.0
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

    def follow(self, schedule: Schedule, place: str = "") -> None:
        super().follow(schedule, place)
        if not isinstance(self._body, Group):  # no job has started yet
            self._done_at_start, _ = self.work()
            self._body = line("Starting", "dim")

    def render(self) -> RenderableType:
        now, done = time.monotonic(), self._share
        left = f", about {clock(self._end - now)} left" if self._end else ""
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(1, done, width=36),
            line(f"{done:4.0%}  {clock(now - self.started)} gone{left}"),
        )
        return Group(line(self.title, "bold"), bar, self._body)

    def update(self, schedule: Schedule, progress: Progress) -> None:
        """Rebuild the body, so that rich's refresh thread never has to read the schedule."""
        now, (done, left) = time.monotonic(), self.work()
        self._share = share_done(done, left)
        if (new := done - self._done_at_start) >= 0.5:
            self._end = now + (now - self.started) / new * left
        logs = {place: each.log for each, place in self.places.items()}
        running = {
            in_split(place, job): state
            for each, place in self.places.items()
            for job, state in each.running.items()
        }
        finals = [
            in_split(place, f"{failure.job} {failure.state}: {failure.cause}")
            for each, place in self.places.items()
            for failure in each.failures
        ]
        counts = [self._split_count(), _trial_count(schedule.experiment, logs, self.splits)]
        # Scores of different splits cannot be compared.
        ranked = next((each for each in self.places if each.running), schedule)
        self._body = Group(
            *_joined(counts),
            *_running(running),
            *_best_trials(ranked.log, self.places[ranked]),
            *_failures(logs, finals),
        )

    def _split_count(self) -> str:
        done = sum(not each.running and not each.waiting() for each in self.places)
        return f"Splits: {done} of {self.splits}" if self.splits > 1 else ""


def _running(running: Mapping[str, Progress]) -> list[RenderableType]:
    table = _wide_table(f"Running ({len(running)})", "done", "val. score", "val. curve", "loss")
    for name, progress in islice(running.items(), RUNNING_ROWS):
        scores = [each.score for each in progress.validations]
        losses = [each.loss for each in progress.validations]
        table.add_row(
            line(name),
            f"{progress.share:4.0%}",
            f"{scores[-1]:.4f}" if scores else "",
            line(sparkline(scores), "cyan"),
            line(f"{sparkline(losses):10} {losses[-1]:.4g}" if losses else "", "blue"),
        )
    return ["", table]


def show_status(console: Console, run: Run) -> None:
    if not run.exists():
        say(console, f"{run}: not begun", "bold")
        return
    experiment, log, holder = run.experiment, TrialLog(run.store), run.store.holder()
    trained = sum(map(len, run.trained().values()))
    finals = len(experiment.models) * experiment.file.seeds
    choices, search = read_choices(run), experiment.file.search
    searched = (model for model in experiment.models.values() if model.trials)
    ended = all(m.name in choices and choices[m.name].stands(m, search) for m in searched)
    if holder:
        state = f"in progress, by {holder}"
    elif trained == finals and ended:
        state = "finished"
    else:
        state = "stopped. The command that began it goes on from here"
    say(console, f"{run}: {state}", "bold")
    trials = _joined([_trial_count(experiment, {"": log})])
    parts = [*trials, line(f"Final models: {trained} of {finals}")]
    for part in (*parts, *_best_trials(log), *_failures({"": log}), ""):
        console.print(part)


def _wide_table(heading: str, *columns: str) -> Table:
    """Return a table whose last column takes the remaining width."""
    table = Table(box=None, pad_edge=False, padding=(0, 1), expand=True)
    table.add_column(heading, no_wrap=True, min_width=14, max_width=32)
    for name in columns:
        table.add_column(name, no_wrap=True, ratio=1 if name == columns[-1] else None)
    return table


def _joined(sentences: Sequence[str]) -> list[RenderableType]:
    return [line(". ".join(filter(None, sentences)))] if any(sentences) else []


def _trial_count(experiment: Experiment, logs: Mapping[str, TrialLog], splits: int = 1) -> str:
    budget = splits * sum(model.budget for model in experiment.models.values())
    histories = (each for log in logs.values() for each in log.histories.values())
    states = sum((each.states for each in histories), Counter[State]())
    del states["running"]
    detail = ", ".join(f"{count} {state}" for state, count in states.items())
    text = f"Trials: {states.total()}" + f" of {budget}" * (not experiment.file.search.minutes)
    text += f" ({detail})" if detail else ""
    return text if budget else ""


def _best_trials(log: TrialLog, place: str = "") -> list[RenderableType]:
    """Show each model's best trials of the greatest length. Shorter ones would score worse."""
    rankings = [each.ranking for each in log.histories.values() if each.ranking]
    best = [t for each in rankings for t in each[: max(1, BEST_ROWS // len(rankings))]][:BEST_ROWS]
    table = _wide_table("Best trials", "length", "val. score", "loss curve", "settings")
    for trial in best:
        table.add_row(
            line(in_split(place, f"{trial.model} trial {trial.number}")),
            f"1/{trial.divisor}" if trial.divisor > 1 else "full",
            line(f"{trial.score:.4f}", "green" * any(trial is each[0] for each in rankings)),
            line(sparkline(trial.losses), "blue"),
            line(format_settings(trial.settings)),
        )
    return ["", table] if best else []


def _failures(logs: Mapping[str, TrialLog], others: Sequence[str] = ()) -> list[RenderableType]:
    causes = [
        in_split(place, f"{t.model} trial {t.number} {t.state}: {t.cause}")
        for place, log in logs.items()
        for t in log.failures[-FAILURE_ROWS:]
    ]
    shown = [line(cause, "red") for cause in [*causes, *others][-FAILURE_ROWS:]]
    count = sum(len(log.failures) for log in logs.values()) + len(others)
    return ["", line(f"Failures ({count})", "bold"), *shown] if count else []


def sparkline(values: Sequence[float]) -> str:
    """Return one bar for each value.

    >>> sparkline([7, 3, 1, 0])
    '█▄▂▁'
    """
    low, high = min(values, default=0), max(values, default=0)
    return "".join(BARS[round((value - low) / (high - low or 1) * 7)] for value in values)
