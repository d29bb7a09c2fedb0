"""Progress of an experiment as log lines."""

import time
from datetime import timedelta
from typing import Self

from shiftlab.config.experiment import Experiment
from shiftlab.core.logging import log
from shiftlab.core.text import format_settings
from shiftlab.execution.schedule import Progress, Schedule, planned_trainings
from shiftlab.execution.tasks import in_split
from shiftlab.storage.run import Run


class ProgressLog:
    """Logs a line for each job that ends. It is entered before the run's data is loaded."""

    def __init__(self, experiment: Experiment, run: Run) -> None:
        self.title = f"{experiment.file.name} on {experiment.source.source}, in {run}"
        self.planned = planned_trainings(experiment)
        """The work of each split, in full trainings."""
        self.splits = len(experiment.splits())
        self.places: dict[Schedule, str] = {}
        """The schedule of each split that has begun, with its place."""
        self.started = time.monotonic()

    def __enter__(self) -> Self:
        log.info(self.title)
        return self

    def __exit__(self, *error: object) -> None:
        return

    def follow(self, schedule: Schedule, place: str = "") -> None:
        """Show the jobs of a split's schedule, in place of an earlier one of that split."""
        self.places = {each: p for each, p in self.places.items() if p != place} | {schedule: place}
        schedule.on_change = lambda progress: self.update(schedule, progress)

    def work(self) -> tuple[float, float]:
        """Return how many full trainings are done, and an estimate of how many are left."""
        unbegun = (self.splits - len(self.places)) * self.planned
        done = sum(each.trainings_done() for each in self.places)
        return done, unbegun + sum(each.trainings_left() for each in self.places)

    def update(self, schedule: Schedule, progress: Progress) -> None:
        if progress.state == "running":
            return
        job, scores = progress.job, [each.score for each in progress.validations]
        scenes = "test" if job.rule.is_oracle else "validation"
        outcome = progress.cause or (f"{scenes} {min(scores):.4f}" if scores else "tested")
        searched = schedule.experiment.models[job.model].space
        values = progress.training.trial.settings if progress.training else job.settings
        settings = format_settings({key: values[key] for key in searched})
        when = f"[{clock(time.monotonic() - self.started)} {share_done(*self.work()):4.0%}]"
        name = in_split(self.places[schedule], job)
        log.info(f"{when} {name} {progress.state}: {outcome} {settings}".rstrip())


def share_done(done: float, left: float) -> float:
    return done / (done + left) if left else 1


def clock(seconds: float) -> str:
    """Format a duration as `MM:SS` or `H:MM:SS`."""
    return str(timedelta(seconds=round(max(seconds, 0)))).removeprefix("0:")
