"""Scheduling an experiment's jobs, and storing what they report.

All lasting state is in the run folder, so a new schedule on the same folder resumes the run.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from shiftlab.config.experiment import Experiment
from shiftlab.config.rungs import shortened
from shiftlab.core.logging import log
from shiftlab.execution.checkpoints import Checkpoints
from shiftlab.execution.jobs import Event, Failed, Finished, Job, Validation, WorkerLost
from shiftlab.execution.search.budget import Budget
from shiftlab.execution.search.earlier import earlier_settings
from shiftlab.storage.choices import read_choices, write_choices
from shiftlab.storage.run import Run
from shiftlab.storage.scores import archive_results, store_scores
from shiftlab.storage.settings import as_yaml
from shiftlab.storage.tables import Row, rows
from shiftlab.storage.trials import State, TrainingResult, TrialHistory, TrialLog

if TYPE_CHECKING:
    from shiftlab.execution.search.halving import Halving, TrialTraining

MAX_ATTEMPTS = 3
"""A job fails after losing a worker this many times without reaching a new checkpoint."""


@dataclass
class Progress:
    """A job's state and its validations so far."""

    job: Job
    state: State = "running"
    validations: list[Validation] = field(default_factory=list)
    cause: str = ""
    training: TrialTraining | None = None
    """None for a final training."""

    @property
    def share(self) -> float:
        return self.validations[-1].share if self.validations else 0.0


def planned_trainings(experiment: Experiment) -> float:
    """Estimate the work of a whole run, in units of one full training."""
    file, total = experiment.file, 0.0
    for model in (model for model in experiment.models.values() if model.trainable):
        rungs = model.rungs(file.search)
        trials = Budget(TrialHistory(), rungs, model.budget, file.search.minutes).expected_trials()
        total += file.seeds + (_work(rungs.trainings(trials)) if trials else 0)
    return total


def _work(trainings: Counter[int]) -> float:
    return sum(count / divisor for divisor, count in trainings.items())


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
        self._to_resume: deque[Progress] = deque()
        self._trainable = [name for name, model in experiment.models.items() if model.trainable]
        trained, seeds = run.trained(), range(experiment.file.seeds)
        self._seeds_left = {
            name: deque(seed for seed in seeds if seed not in trained.get(name, ()))
            for name in experiment.models
        }
        self._choices = read_choices(run)
        self._searches = self._open_searches()
        self.log.save([])

    def waiting(self) -> Counter[str]:
        """Count each model's jobs that have not started. For a search, that is an estimate."""
        return +Counter({name: self._waiting(name).total() for name in self.experiment.models})

    def trainings_left(self) -> float:
        """Return the remaining work, in units of one full training."""
        waiting = sum(_work(self._waiting(name)) for name in self._trainable)
        running = (p for job, p in self.running.items() if job.model in self._trainable)
        return waiting + sum((1 - each.share) / each.job.divisor for each in running)

    def trainings_done(self) -> float:
        """Return the finished work, in the same unit."""
        trials = sum(_work(history.trainings) for history in self.log.histories.values())
        finals = sum(self.experiment.file.seeds - len(self._seeds_left[n]) for n in self._trainable)
        for job, progress in self.running.items():
            if job.model in self._trainable:
                trials += progress.share / job.divisor - (job.trial is None)
        return trials + finals

    def next_job(self, capacity: int = 1) -> Job | None:
        """Start the next job. There may be none until a running one ends.

        `capacity` jobs can run at a time, which decides how many trials fit into `search.minutes`.
        """
        queue = self._to_resume
        progress = queue.popleft() if queue else self._next_trial(capacity) or self._next_final()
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
        if progress.training and progress.state != "running":
            self._store_trial(progress.training, progress, event)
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
        """Write the chosen settings, and the Optuna studies."""
        if not self.running and not self.waiting():
            self._checkpoints.clear()
        if not self._searches:
            return
        from shiftlab.execution.search.study import export_studies

        if chosen := {name: found for name in self._searches if (found := self._chosen(name))}:
            best_sweep = as_yaml(self.experiment.with_choices(chosen))
            self.run.store.write(self.run.path / "best.yaml", best_sweep)
        studies = export_studies((s.plan for s in self._searches.values()), self.log.histories)
        self.run.store.write(self.run.path / "optuna.db", studies)

    def problems(self) -> list[str]:
        """Describe each model that is missing from the results."""
        return [
            f"Every trial of {name} diverged or failed. "
            f"The last one: {self.log.histories[name].trials[-1].cause}"
            for name in self._searches
            if self._all_trials_failed(name)
        ] + [f"{failure.job} {failure.state}: {failure.cause}" for failure in self.failures]

    def _waiting(self, name: str) -> Counter[int]:
        """Count a model's jobs that have not started, by their divisor."""
        waiting = Counter(each.job.divisor for each in self._to_resume if each.job.model == name)
        waiting[1] += 0 if self._all_trials_failed(name) else len(self._seeds_left[name])
        return waiting + self._searches[name].waiting() if name in self._searches else waiting

    def _open_searches(self) -> dict[str, Halving]:
        searched = [model for model in self.experiment.models.values() if model.trials]
        if not searched:
            return {}
        from shiftlab.execution.search.halving import Halving

        if self._choices:  # those of an earlier release are stored before any trial changes
            write_choices(self.run, self._choices)
        started = (len(self.log.histories[model.name].trials) >= model.budget for model in searched)
        earlier = {} if all(started) else earlier_settings(self.experiment)
        return {
            model.name: Halving(
                model,
                self.experiment.file.search,
                self.log.histories[model.name],
                partial(self.log.add, model.name),
                earlier.get(model.name, ()),
                self._choices.get(model.name),
            )
            for model in searched
        }

    def _chosen(self, name: str) -> dict[str, Any] | None:
        """Return the searched settings of a model's final trainings, once there are any."""
        if name not in self._searches:
            return {}
        choice = self._searches[name].choice
        return None if not choice or choice.trial is None else self.log[choice.trial].settings

    def _all_trials_failed(self, name: str) -> bool:
        choice = self._searches[name].choice if name in self._searches else None
        return choice is not None and choice.trial is None

    def _job(self, name: str, chosen: dict[str, Any], seed: int) -> Job:
        model, scorer = self.experiment.models[name], self.experiment.scorer
        settings = asdict(model.settings) | chosen
        return Job(name, seed, None, model.kind, settings, model.code, model.rule, scorer)

    def _next_trial(self, capacity: int) -> Progress | None:
        """Start a training of the search that has had the least time, so that they end together."""
        for search in sorted(self._searches.values(), key=lambda s: s.history.total_seconds):
            search.budget.cores = capacity / len(self._searches)
            training = search.next_training()
            self._store_choice(search)
            if training:
                trial, divisor = training.trial, training.divisor
                search.history.set_state(trial, "running")
                self.log.save([trial])
                self.on_stored()
                job = self._job(trial.model, trial.settings, training.seed)
                settings = shortened(job.settings, divisor)
                job = replace(job, trial=trial.number, divisor=divisor, settings=settings)
                return Progress(job, training=training)
        return None

    def _next_final(self) -> Progress | None:
        for name, seeds in self._seeds_left.items():
            if seeds and (chosen := self._chosen(name)) is not None:
                return Progress(self._job(name, chosen, seeds.popleft()))
        return None

    def _retry(self, progress: Progress, event: WorkerLost) -> None:
        job = progress.job
        self._workers_lost[job] += 1
        del self.running[job]
        self._to_resume.append(Progress(job, training=progress.training))
        start = "goes on from its checkpoint" if self._checkpoints.latest(job) else "starts again"
        self.on_warning(f"{job}: {event.cause}, and it {start}")

    def _store_trial(self, training: TrialTraining, progress: Progress, event: Event) -> None:
        trial, search = training.trial, self._searches[training.trial.model]
        seconds = progress.validations[-1].seconds if progress.validations else 0.0
        trial.seconds += seconds
        if training.seed == 0:
            trial.curve = [each.score for each in progress.validations]
            trial.losses = [each.loss for each in progress.validations]
        if isinstance(event, Finished):
            best = min(progress.validations, key=lambda each: each.score)
            result = best.score, seconds, list(best.blocks)
            search.ended(training, TrainingResult(training.divisor, training.seed, *result))
            if event.checkpoint and search.may_choose(trial):
                final = self._job(trial.model, trial.settings, training.seed)
                self._checkpoints.write(final, event.checkpoint)  # so it need not train again
        else:
            search.ended(training, progress.state)
        trial.cause = progress.cause * trial.has_failed
        self.log.save([trial])
        self._store_choice(search)

    def _store_choice(self, search: Halving) -> None:
        """Store a search's new choice, after archiving the results of the one that it replaces."""
        name, choice, history = search.plan.name, search.choice, search.history
        if choice is None or choice is (old := self._choices.get(name)):
            return
        undecided = [trial for trial in history.trials if trial.state in ("waiting", "running")]
        for trial in undecided:
            history.set_state(trial, "complete" if trial.full_trainings() else "pruned")
        self.log.save(undecided)
        replaced = old and old.trial is not None and self.log[old.trial]
        if replaced and replaced.settings != self._chosen(name):
            self._seeds_left[name] = deque(range(self.experiment.file.seeds))
            if folder := archive_results(self.run, name, replaced.number):
                self.on_warning(f"{name} has new settings. Its earlier results are in {folder}")
        self._choices[name] = choice
        write_choices(self.run, self._choices)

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
