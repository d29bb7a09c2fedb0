"""Scheduling an experiment's jobs, and storing what they report.

All lasting state is in the run folder, so a new schedule on the same folder resumes the run.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from shiftlab.config.experiment import Experiment
from shiftlab.config.models import ModelPlan
from shiftlab.core.logging import log
from shiftlab.execution.checkpoints import Checkpoints
from shiftlab.execution.jobs import Event, Failed, Finished, Job, Validation, WorkerLost
from shiftlab.storage.run import Run
from shiftlab.storage.scores import archive_results, store_scores
from shiftlab.storage.settings import as_yaml
from shiftlab.storage.tables import Row, rows
from shiftlab.storage.trials import State, Trial, TrialLog, rank

if TYPE_CHECKING:
    from shiftlab.execution.study import ModelStudy

MAX_ATTEMPTS = 3
"""A job fails after losing a worker this many times without reaching a new checkpoint."""


@dataclass
class Progress:
    """A job's state and its validations so far."""

    job: Job
    state: State = "running"
    validations: list[Validation] = field(default_factory=list)
    cause: str = ""
    trial: Trial | None = None
    """None for a final training."""

    @property
    def share(self) -> float:
        return self.validations[-1].share if self.validations else 0.0


class Schedule:
    """Hands out the trials of each search, then each model's final trainings."""

    def __init__(self, experiment: Experiment, run: Run) -> None:
        self.experiment, self.run = experiment, run
        self.log = TrialLog(run.store)
        self.running: dict[Job, Progress] = {}
        self.failures: list[Progress] = []
        """Final trainings that diverged or failed. They are retried when the run is resumed."""
        self.on_change: Callable[[Progress], None] = lambda progress: None
        self.on_warning: Callable[[str], None] = log.warning
        self.on_stored: Callable[[], None] = lambda: None
        """Called when the tables have changed."""

        self._checkpoints = Checkpoints(run.store, lambda text: self.on_warning(text))
        self._workers_lost: Counter[Job] = Counter()
        self._studies = self._open_studies()
        self._to_resume = deque(self._start(t) for t in self.log.trials if t.state == "running")
        trained, seeds = run.trained(), range(experiment.file.seeds)
        self._seeds_left = {
            name: deque(seed for seed in seeds if seed not in trained.get(name, ()))
            for name in experiment.models
        }
        self.log.write_table()

    def waiting(self) -> Counter[str]:
        """Count each model's jobs that have not started."""
        waiting = Counter(each.job.model for each in self._to_resume)
        for name, model in self.experiment.models.items():
            waiting[name] += self._trials_left(model)
            waiting[name] += 0 if self._all_trials_failed(model) else len(self._seeds_left[name])
        return +waiting

    def trainings_left(self) -> float:
        """Return the remaining work, in units of one full training."""
        models = self.experiment.models
        waiting = sum(count for name, count in self.waiting().items() if models[name].trainable)
        running = (p for job, p in self.running.items() if models[job.model].trainable)
        return waiting + sum(1 - progress.share for progress in running)

    def next_job(self) -> Job | None:
        """Start the next job. There may be none until a running one ends."""
        queue = self._to_resume
        progress = queue.popleft() if queue else self._next_trial() or self._next_final()
        if progress is None:
            return None
        self.running[progress.job] = progress
        self.on_change(progress)
        return replace(progress.job, checkpoint=self._checkpoints.latest(progress.job))

    def record(self, job: Job, event: Event) -> bool:
        """Record a job's event, and return whether its worker should stop running it."""
        progress = self.running[job]
        job = progress.job
        match event:
            case Validation():
                progress.validations.append(replace(event, checkpoint=b""))
            case Finished():
                progress.state = "complete"
            case WorkerLost() if self._workers_lost[job] < MAX_ATTEMPTS - 1:
                self._retry(progress, event)
                return True
            case Failed() | WorkerLost():
                progress.state = event.state if isinstance(event, Failed) else "failed"
                progress.cause = event.cause
                if event.details:
                    self.run.store.write(self.run.path / "logs" / f"{job.slug}.txt", event.details)
        if progress.trial:
            self._record_trial(progress.trial, progress)
        elif isinstance(event, Finished):
            self._store_final(progress, event)
        elif progress.state != "running":
            self.failures.append(progress)
        if progress.state != "running":
            del self.running[job], self._workers_lost[job]
            self._checkpoints.drop(job)
            self.on_stored()
        elif isinstance(event, Validation) and event.checkpoint:
            del self._workers_lost[job]
            self._checkpoints.save(job, event.checkpoint)
        self.on_change(progress)
        return progress.state != "running"

    def export(self) -> None:
        """Write the best settings so far, and the Optuna studies."""
        if not self.running and not self.waiting():
            self._checkpoints.clear()
        if not self._studies:
            return
        from shiftlab.execution.study import export_studies

        best = {name: self.log.histories[name].best_trial for name in self.experiment.models}
        if chosen := {name: trial.settings for name, trial in best.items() if trial}:
            best_sweep = as_yaml(self.experiment.with_choices(chosen))
            self.run.store.write(self.run.path / "best.yaml", best_sweep)
        self.run.store.write(self.run.path / "optuna.db", export_studies(self._studies.values()))

    def problems(self) -> list[str]:
        """Describe each model that is missing from the results."""
        return [
            f"Every trial of {name} diverged or failed. "
            f"The last one: {self.log.histories[name].ended[-1].cause}"
            for name, model in self.experiment.models.items()
            if self._all_trials_failed(model)
        ] + [f"{failure.job} {failure.state}: {failure.cause}" for failure in self.failures]

    def _open_studies(self) -> dict[str, ModelStudy]:
        searched = [model for model in self.experiment.models.values() if model.trials]
        if not searched:
            return {}
        from shiftlab.execution.study import ModelStudy

        search = self.experiment.file.search
        return {m.name: ModelStudy(m, search, self.log.histories[m.name]) for m in searched}

    def _trials_left(self, model: ModelPlan) -> int:
        return model.trials - self.log.histories[model.name].started

    def _searching(self, model: ModelPlan) -> bool:
        return len(self.log.histories[model.name].ended) < model.trials

    def _all_trials_failed(self, model: ModelPlan) -> bool:
        ended = bool(model.trials) and not self._searching(model)
        return ended and not self.log.histories[model.name].best_trial

    def _job(self, model: ModelPlan, chosen: dict[str, Any], seed: int, trial: int | None) -> Job:
        settings, scorer = asdict(model.settings) | chosen, self.experiment.scorer
        return Job(model.name, seed, trial, model.kind, settings, model.code, model.rule, scorer)

    def _start(self, trial: Trial) -> Progress:
        self._studies[trial.model].start(trial)
        job = self._job(self.experiment.models[trial.model], trial.settings, 0, trial.number)
        return Progress(job, trial=trial)

    def _next_trial(self) -> Progress | None:
        for model in self.experiment.models.values():
            if self._trials_left(model) > 0:
                progress = self._start(trial := self.log.add(model.name))
                self.log.save(trial)
                self.on_stored()
                return progress
        return None

    def _next_final(self) -> Progress | None:
        for name, model in self.experiment.models.items():
            seeds, best = self._seeds_left[name], self.log.histories[name].best_trial
            if seeds and not self._searching(model) and not self._all_trials_failed(model):
                chosen = best.settings if best else {}
                return Progress(self._job(model, chosen, seeds.popleft(), trial=None))
        return None

    def _retry(self, progress: Progress, event: WorkerLost) -> None:
        job = progress.job
        self._workers_lost[job] += 1
        del self.running[job]
        self._to_resume.append(Progress(job, trial=progress.trial))
        start = "goes on from its checkpoint" if self._checkpoints.latest(job) else "starts again"
        self.on_warning(f"{job}: {event.cause}, and it {start}")

    def _record_trial(self, trial: Trial, progress: Progress) -> None:
        study = self._studies[trial.model]
        trial.curve = [each.score for each in progress.validations]
        trial.losses = [each.loss for each in progress.validations]
        trial.seconds = progress.validations[-1].seconds if progress.validations else 0.0
        if progress.state == "running" and study.should_prune(trial) and progress.share < 1:
            progress.state = "pruned"
        if progress.state != "running":
            trial.state, trial.cause = progress.state, progress.cause
            if trial.state == "complete":
                self._archive_previous_best(trial)
            self.log.save(trial)
            study.finish(trial)

    def _archive_previous_best(self, trial: Trial) -> None:
        """Archive the previous best trial's results, before a better trial is stored."""
        old = self.log.histories[trial.model].best_trial
        improved = old and rank(trial) < rank(old) and trial.settings != old.settings
        if old and improved and (folder := archive_results(self.run, trial.model, old.number)):
            self._seeds_left[trial.model] = deque(range(self.experiment.file.seeds))
            self.on_warning(f"{old.model} has better settings. Its earlier results are in {folder}")

    def _store_final(self, progress: Progress, event: Finished) -> None:
        job = progress.job
        self.run.store.write(self.run.model_path(job.model, job.seed), event.weights)
        self.run.probes.update(event.probes)
        curve: list[Row] = []
        for each in progress.validations:
            values = {"loss": each.loss, "score": each.score}
            curve += rows(values, model=job.model, seed=job.seed, percent=round(100 * each.share))
        self.run.curves.update(curve)
        first = next(iter(self.experiment.models))
        store_scores(self.run, event.results, event.influences, reference=first)
