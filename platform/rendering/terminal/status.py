"""How a run stands: the parts that the live view and `report` share."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from rich.console import Console, RenderableType
from rich.table import Table

from shiftlab.config.experiment import Experiment
from shiftlab.core.text import format_settings
from shiftlab.rendering.terminal.console import line, say
from shiftlab.storage.run import Run
from shiftlab.storage.trials import State, TrialLog, rank

BEST_ROWS, FAILURE_ROWS = 6, 3
BARS = "▁▂▃▄▅▆▇█"


def show_status(console: Console, run: Run) -> None:
    if not run.exists():
        say(console, f"{run}: not begun", "bold")
        return
    experiment, log, holder = run.experiment, TrialLog(run.store), run.store.holder()
    trained = sum(map(len, run.trained().values()))
    finals = len(experiment.models) * experiment.file.seeds
    budget = sum(model.trials for model in experiment.models.values())
    if holder:
        state = f"in progress, by {holder}"
    elif trained == finals and sum(len(each.ended) for each in log.histories.values()) == budget:
        state = "finished"
    else:
        state = "stopped. The command that began it goes on from here"
    say(console, f"{run}: {state}", "bold")
    parts = [*trial_counts(experiment, log), line(f"Final models: {trained} of {finals}")]
    for part in (*parts, *best_trials(log), *failures(log), ""):
        console.print(part)


def wide_table(heading: str, *columns: str) -> Table:
    """Return a table whose last column takes the room that the others leave."""
    table = Table(box=None, pad_edge=False, padding=(0, 1), expand=True)
    table.add_column(heading, no_wrap=True, min_width=14, max_width=26)
    for name in columns:
        table.add_column(name, no_wrap=True, ratio=1 if name == columns[-1] else None)
    return table


def trial_counts(experiment: Experiment, log: TrialLog) -> list[RenderableType]:
    budget = sum(model.trials for model in experiment.models.values())
    states = sum((each.states for each in log.histories.values()), Counter[State]())
    detail = ", ".join(f"{count} {state}" for state, count in states.items())
    text = f"Trials: {states.total()} of {budget}" + (f" ({detail})" if detail else "")
    return [line(text)] if budget else []


def best_trials(log: TrialLog) -> list[RenderableType]:
    ranking = heapq.merge(*(each.ranking for each in log.histories.values()), key=rank)
    best = list(islice(ranking, BEST_ROWS))
    table = wide_table("Best trials", "val. score", "loss curve", "settings")
    for trial in best:
        table.add_row(
            line(f"{trial.model} trial {trial.number}"),
            line(f"{trial.score:.4f}", "green" if trial is best[0] else ""),
            line(sparkline(trial.losses), "blue"),
            line(format_settings(trial.settings)),
        )
    return ["", table] if best else []


def failures(log: TrialLog, others: Sequence[str] = ()) -> list[RenderableType]:
    causes = [
        f"{t.model} trial {t.number} {t.state}: {t.cause}" for t in log.broken[-FAILURE_ROWS:]
    ]
    shown = [line(cause, "red") for cause in [*causes, *others][-FAILURE_ROWS:]]
    count = len(log.broken) + len(others)
    return ["", line(f"Failures ({count})", "bold"), *shown] if count else []


def sparkline(values: Sequence[float]) -> str:
    """Return one bar for each value.

    >>> sparkline([7, 3, 1, 0])
    '█▄▂▁'
    """
    low, high = min(values, default=0), max(values, default=0)
    return "".join(BARS[round((value - low) / (high - low or 1) * 7)] for value in values)
