"""The state of an experiment: which job is next, and what becomes of each job's reports.

Everything that lasts is in the run folder, so a schedule that is built again goes on from there.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shiftlab.config.experiment import Experiment
from shiftlab.config.models import ModelPlan
from shiftlab.evaluation.comparing import store_scores
from shiftlab.runs.files import write
from shiftlab.runs.folder import Run
from shiftlab.runs.trials import State, Trial, TrialLog
from shiftlab.training.jobs import Broken, Check, Event, Finished, Job

if TYPE_CHECKING:
    from shiftlab.search.study import ModelStudy


@dataclass
class Progress:
    """How far a job has come."""

    job: Job
    state: State = "running"
    checks: list[Check] = field(default_factory=list)
    cause: str = ""
    started: float = field(default_factory=time.monotonic)

    @property
    def share(self) -> float:
        return self.checks[-1].share if self.checks else 0.0


class Schedule:
    """Hands out the trials of each search, then each model's final trainings."""

    def __init__(self, experiment: Experiment, run: Run) -> None:
        self.experiment, self.run = experiment, run
        self.log = TrialLog(run.path)
        self.running: dict[Job, Progress] = {}
        self.failures: list[Progress] = []
        """Final trainings that broke down. The next command on the run tries them again."""
        self.on_change: Callable[[Progress], None] = lambda progress: None

        self._interrupted = [trial for trial in self.log.trials if trial.state == "running"]
        self._trials = {trial.number: trial for trial in self.log.trials}
        self._studies = self._open_studies()
        trained = run.trained()
        self._finals = [
            (model, seed)
            for model in experiment.models.values()
            for seed in range(experiment.file.seeds)
            if seed not in trained.get(model.name, ())
        ]
        self.log.write_table()

    def trials_of(self, model: ModelPlan) -> list[Trial]:
        return [trial for trial in self.log.trials if trial.model == model.name]

    def winner(self, model: ModelPlan) -> Trial | None:
        """Return the complete trial with the best validation score."""
        complete = [trial for trial in self.trials_of(model) if trial.state == "complete"]
        return min(complete, key=lambda trial: min(trial.curve), default=None)

    def waiting(self) -> list[ModelPlan]:
        """Return the model of each job that has not started."""
        models = self.experiment.models
        trials = [m for m in models.values() for _ in range(m.trials - len(self.trials_of(m)))]
        resumed = [models[trial.model] for trial in self._interrupted]
        lost = {name for name, model in models.items() if self._lost(model)}
        return [*resumed, *trials, *(model for model, _ in self._finals if model.name not in lost)]

    def trainings_left(self) -> float:
        """Return the work that remains, counted in whole trainings."""
        waiting = sum(model.trainable for model in self.waiting())
        return waiting + sum(
            1 - progress.share
            for job, progress in self.running.items()
            if self.experiment.models[job.model].trainable
        )

    def next_job(self) -> Job | None:
        """Start the next job. There may be none until a running one ends."""
        job = self._next_trial() or self._next_final()
        if job:
            self.running[job] = Progress(job)
            self.on_change(self.running[job])
        return job

    def record(self, job: Job, event: Event) -> bool:
        """Take a job's report, and tell whether the job is over."""
        progress = self.running[job]
        match event:
            case Check():
                progress.checks.append(event)
            case Finished():
                progress.state = "complete"
            case Broken():
                progress.state, progress.cause = event.state, event.cause
                if event.details:
                    write(self.run.path / "logs" / f"{job}.txt".replace(" ", "-"), event.details)
        if job.trial is not None:
            self._record_trial(self._trials[job.trial], progress)
        elif isinstance(event, Finished):
            write(self.run.model_path(job.model, job.seed), event.weights)
            self.run.probes.update(event.probes)
            first = next(iter(self.experiment.models))
            store_scores(self.run, event.results, event.influences, reference=first)
        elif isinstance(event, Broken):
            self.failures.append(progress)
        if progress.state != "running":
            del self.running[job]
        self.on_change(progress)
        return progress.state != "running"

    def export(self) -> None:
        """Write the best settings so far, and the Optuna studies."""
        if not self._studies:
            return
        from shiftlab.search.study import export_studies

        winners = {name: self.winner(model) for name, model in self.experiment.models.items()}
        if chosen := {name: trial.settings for name, trial in winners.items() if trial}:
            self.run.write_yaml("best.yaml", self.experiment.with_choices(chosen))
        export_studies(self._studies.values(), self.log.trials, self.run.path / "optuna.db")

    def problems(self) -> list[str]:
        """Describe each model that is missing from the results."""
        lost = [model for model in self.experiment.models.values() if self._lost(model)]
        return [
            f"Every trial of {model.name} diverged or failed. "
            f"The last one: {self.trials_of(model)[-1].cause}"
            for model in lost
        ] + [f"{failure.job} {failure.state}: {failure.cause}" for failure in self.failures]

    def _open_studies(self) -> dict[str, ModelStudy]:
        searched = [model for model in self.experiment.models.values() if model.trials]
        if not searched:
            return {}
        from shiftlab.search.study import ModelStudy

        search = self.experiment.file.search
        return {model.name: ModelStudy(model, search, self.trials_of(model)) for model in searched}

    def _searching(self, model: ModelPlan) -> bool:
        return sum(trial.state != "running" for trial in self.trials_of(model)) < model.trials

    def _lost(self, model: ModelPlan) -> bool:
        return bool(model.trials) and not self._searching(model) and not self.winner(model)

    def _next_trial(self) -> Job | None:
        models = self.experiment.models
        if self._interrupted:
            trial = self._interrupted.pop(0)
        elif short := [m for m in models.values() if len(self.trials_of(m)) < m.trials]:
            trial = self.log.add(short[0].name)
            self._trials[trial.number] = trial
        else:
            return None
        self._studies[trial.model].start(trial)
        self.log.save(trial)
        return _job(models[trial.model], trial.settings, seed=0, trial=trial.number)

    def _next_final(self) -> Job | None:
        for index, (model, seed) in enumerate(self._finals):
            if not self._searching(model) and not self._lost(model):
                del self._finals[index]
                winner = self.winner(model)
                return _job(model, winner.settings if winner else {}, seed, trial=None)
        return None

    def _record_trial(self, trial: Trial, progress: Progress) -> None:
        study = self._studies[trial.model]
        trial.curve = [check.score for check in progress.checks]
        trial.losses = [check.loss for check in progress.checks]
        trial.seconds = time.monotonic() - progress.started
        if progress.state == "running" and study.falls_behind(trial) and progress.share < 1:
            progress.state = "pruned"
        if progress.state != "running":
            trial.state, trial.cause = progress.state, progress.cause
            self.log.save(trial)
            study.finish(trial)


def _job(model: ModelPlan, chosen: dict[str, Any], seed: int, trial: int | None) -> Job:
    return Job(model.name, seed, trial, model.kind, model.settings.model_dump() | chosen)
