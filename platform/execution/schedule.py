"""The state of an experiment: which job is next, and what becomes of each job's reports.

Everything that lasts is in the run folder, so a schedule that is built again goes on from there.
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
from shiftlab.storage.archive import archive_results
from shiftlab.storage.run import Run
from shiftlab.storage.scores import store_scores
from shiftlab.storage.tables import rows
from shiftlab.storage.trials import State, Trial, TrialLog, rank

if TYPE_CHECKING:
    from shiftlab.execution.study import ModelStudy

LIVES = 3
"""A job fails once it has lost a process so many times without reaching a new checkpoint."""


@dataclass
class Progress:
    """How far a job has come."""

    job: Job
    state: State = "running"
    checks: list[Validation] = field(default_factory=list)
    cause: str = ""

    @property
    def share(self) -> float:
        return self.checks[-1].share if self.checks else 0.0


class Schedule:
    """Hands out the trials of each search, then each model's final trainings."""

    def __init__(self, experiment: Experiment, run: Run) -> None:
        self.experiment, self.run = experiment, run
        self.log = TrialLog(run.store)
        self.running: dict[Job, Progress] = {}
        self.failures: list[Progress] = []
        """Final trainings that broke down. The next command on the run tries them again."""
        self.on_change: Callable[[Progress], None] = lambda progress: None
        self.on_note: Callable[[str], None] = log.warning
        self.on_stored: Callable[[], None] = lambda: None
        """Called when the tables have changed."""

        self._checkpoints = Checkpoints(run.store, lambda text: self.on_note(text))
        self._losses: Counter[Job] = Counter()
        self._studies = self._open_studies()
        self._trials: dict[int, Trial] = {}
        self._again = deque(self._start(t) for t in self.log.trials if t.state == "running")
        trained, seeds = run.trained(), range(experiment.file.seeds)
        self._finals = {
            name: deque(seed for seed in seeds if seed not in trained.get(name, ()))
            for name in experiment.models
        }
        self.log.write_table()

    def waiting(self) -> Counter[str]:
        """Count each model's jobs that are yet to start."""
        waiting = Counter(job.model for job in self._again)
        for name, model in self.experiment.models.items():
            waiting[name] += self._trials_left(model)
            waiting[name] += 0 if self._hopeless(model) else len(self._finals[name])
        return +waiting

    def trainings_left(self) -> float:
        """Return the work that remains, counted in whole trainings."""
        models = self.experiment.models
        waiting = sum(count for name, count in self.waiting().items() if models[name].trainable)
        running = (p for job, p in self.running.items() if models[job.model].trainable)
        return waiting + sum(1 - progress.share for progress in running)

    def next_job(self) -> Job | None:
        """Start the next job. There may be none until a running one ends."""
        job = self._again.popleft() if self._again else self._next_trial() or self._next_final()
        if job is None:
            return None
        self.running[job] = Progress(job)
        self.on_change(self.running[job])
        return replace(job, checkpoint=self._checkpoints.latest(job))

    def record(self, job: Job, event: Event) -> bool:
        """Take a job's report, and tell whether its worker is done with it."""
        progress = self.running[job]
        job = progress.job
        match event:
            case Validation():
                progress.checks.append(replace(event, checkpoint=b""))
            case Finished():
                progress.state = "complete"
            case WorkerLost() if self._losses[job] < LIVES - 1:
                self._try_again(progress, event)
                return True
            case Failed() | WorkerLost():
                progress.state = event.state if isinstance(event, Failed) else "failed"
                progress.cause = event.cause
                if event.details:
                    self.run.store.write(self.run.path / "logs" / f"{job.slug}.txt", event.details)
        if job.trial is not None:
            self._record_trial(self._trials[job.trial], progress)
        elif isinstance(event, Finished):
            self._store_final(progress, event)
        elif progress.state != "running":
            self.failures.append(progress)
        if progress.state != "running":
            del self.running[job], self._losses[job]
            self._checkpoints.drop(job)
            self.on_stored()
        elif isinstance(event, Validation) and event.checkpoint:
            del self._losses[job]
            self._checkpoints.keep(job, event.checkpoint)
        self.on_change(progress)
        return progress.state != "running"

    def export(self) -> None:
        """Write the best settings so far, and the Optuna studies."""
        if not self.running and not self.waiting():
            self._checkpoints.clear()
        if not self._studies:
            return
        from shiftlab.execution.study import export_studies

        winners = {name: self.log.histories[name].winner for name in self.experiment.models}
        if chosen := {name: trial.settings for name, trial in winners.items() if trial}:
            self.run.write_yaml("best.yaml", self.experiment.with_choices(chosen))
        database = export_studies(self._studies.values(), self.log)
        self.run.store.write(self.run.path / "optuna.db", database)

    def problems(self) -> list[str]:
        """Describe each model that is missing from the results."""
        return [
            f"Every trial of {name} diverged or failed. "
            f"The last one: {self.log.histories[name].ended[-1].cause}"
            for name, model in self.experiment.models.items()
            if self._hopeless(model)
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

    def _hopeless(self, model: ModelPlan) -> bool:
        over = bool(model.trials) and not self._searching(model)
        return over and not self.log.histories[model.name].winner

    def _job(self, model: ModelPlan, chosen: dict[str, Any], seed: int, trial: int | None) -> Job:
        settings, scorer = asdict(model.settings) | chosen, self.experiment.scorer
        return Job(model.name, seed, trial, model.kind, settings, model.code, model.rule, scorer)

    def _start(self, trial: Trial) -> Job:
        self._trials[trial.number] = trial
        self._studies[trial.model].start(trial)
        return self._job(self.experiment.models[trial.model], trial.settings, 0, trial.number)

    def _next_trial(self) -> Job | None:
        for model in self.experiment.models.values():
            if self._trials_left(model) > 0:
                job = self._start(trial := self.log.add(model.name))
                self.log.save(trial)
                self.on_stored()
                return job
        return None

    def _next_final(self) -> Job | None:
        for name, model in self.experiment.models.items():
            if self._finals[name] and not self._searching(model) and not self._hopeless(model):
                winner = self.log.histories[name].winner
                chosen = winner.settings if winner else {}
                return self._job(model, chosen, self._finals[name].popleft(), trial=None)
        return None

    def _try_again(self, progress: Progress, event: WorkerLost) -> None:
        job = progress.job
        self._losses[job] += 1
        del self.running[job]
        self._again.append(job)
        start = "goes on from its checkpoint" if self._checkpoints.latest(job) else "starts again"
        self.on_note(f"{job}: {event.cause}, and it {start}")

    def _record_trial(self, trial: Trial, progress: Progress) -> None:
        study = self._studies[trial.model]
        trial.curve = [check.score for check in progress.checks]
        trial.losses = [check.loss for check in progress.checks]
        trial.seconds = progress.checks[-1].seconds if progress.checks else 0.0
        if progress.state == "running" and study.falls_behind(trial) and progress.share < 1:
            progress.state = "pruned"
        if progress.state != "running":
            trial.state, trial.cause = progress.state, progress.cause
            if trial.state == "complete":
                self._make_way_for(trial)
            self.log.save(trial)
            study.finish(trial)
            del self._trials[trial.number]

    def _make_way_for(self, trial: Trial) -> None:
        """Archive the previous best trial's results, before a better trial is stored."""
        old = self.log.histories[trial.model].winner
        beaten = old and rank(trial) < rank(old) and trial.settings != old.settings
        if old and beaten and (folder := archive_results(self.run, trial.model, old.number)):
            self._finals[trial.model] = deque(range(self.experiment.file.seeds))
            self.on_note(f"{trial.model} has better settings. Its earlier results are in {folder}")

    def _store_final(self, progress: Progress, event: Finished) -> None:
        job = progress.job
        self.run.store.write(self.run.model_path(job.model, job.seed), event.weights)
        self.run.probes.update(event.probes)
        key = {"model": job.model, "seed": job.seed}
        curve = [
            row
            for check in progress.checks
            for row in rows(
                {"loss": check.loss, "score": check.score}, percent=round(100 * check.share), **key
            )
        ]
        self.run.curves.update(curve)
        first = next(iter(self.experiment.models))
        store_scores(self.run, event.results, event.influences, reference=first)
