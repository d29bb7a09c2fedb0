"""The search's bookkeeping, fed with made-up reports."""

import io
from collections import Counter

import numpy as np
import optuna
import pandas as pd
import pytest
from rich.console import Console
from safetensors.numpy import save

from shiftlab.analysis.results import Results
from shiftlab.analysis.searches import search_findings
from shiftlab.config.experiment import Experiment
from shiftlab.config.rungs import shortened
from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.jobs import Failed, Finished, Validation, WorkerLost
from shiftlab.execution.schedule import Schedule
from shiftlab.rendering.terminal.live import Dashboard
from shiftlab.storage.run import Run
from shiftlab.storage.tables import rows

DIVERGED = Failed("diverged", "the loss is nan")


@pytest.fixture
def open_schedule(crowds):
    def opened(*overrides, out="a run?%"):
        sweep = {"data": {"source": "crowds"}, "models": {"gcrl": {}}, "baselines": []}
        experiment = Experiment.load(sweep, ["search.trials=9", *overrides])
        (run := Run(out)).begin(experiment, crowds)
        return Schedule(experiment, run)

    return opened


def play(schedule, outcome):
    """Run the next job to a failure, to a constant score, or to a function's of the job."""
    job = schedule.next_job()
    results = rows({"joint_ade": 1.0}, model=job.model, seed=job.seed, domain="alpha=1")
    if isinstance(outcome, Failed):
        events = [Validation(0.1, 1.0, 0.01), outcome]
    else:
        score, last = outcome(job) if callable(outcome) else outcome, checkpoint(job.seed)
        events = [
            *(Validation(i / 10, 1 / i, score, i, (score,) * 10) for i in range(1, 11)),
            Finished(b"w", results, checkpoint=last if job.can_become_final else b""),
        ]
    assert any(schedule.record(job, event) for event in events)
    return job


def play_all(schedule, outcome):
    return [play(schedule, outcome) for _ in iter(lambda: bool(schedule.waiting()), False)]


def by_lr(job):
    return 0.4 + abs(job.settings["lr"] / job.divisor ** (1 / 3) - 0.015) * 10


def described(jobs):
    return [(str(job), job.settings) for job in jobs]


def table(schedule):
    return pd.read_csv(schedule.run.path / "trials.csv")


def test_the_winners_trainings_become_the_final_models(open_schedule):
    schedule = open_schedule("search.trials=4", "training.steps=900")
    short = [play(schedule, each) for each in (0.5, DIVERGED, 0.4, Failed("failed", "no", "trace"))]
    assert [job.settings["steps"] for job in short] == [300] * 4
    assert table(schedule).state.tolist() == ["waiting", "diverged", "waiting", "failed"]
    assert table(schedule).score.fillna(-1).tolist() == [0.5, -1, 0.4, -1]
    jobs = play_all(schedule, lambda job: 0.45 if job.trial == 0 else 0.3)
    names = ["trial 0", "trial 2", "trial 0 seed 1", "trial 2 seed 1", "seed 0", "seed 1", "seed 2"]
    assert list(map(str, jobs)) == [f"gcrl {name}" for name in names]
    full = {"steps": 900, "lr": pytest.approx(short[2].settings["lr"] / 3 ** (1 / 3))}
    assert [job.settings for job in jobs[4:]] == [short[2].settings | full] * 3
    assert [job.checkpoint for job in jobs[4:]] == [checkpoint(0), checkpoint(1), b""]
    assert table(schedule).length.fillna(0).tolist() == [1, 0, 1, 0]
    assert not schedule.problems()
    (finding,) = search_findings(Results.of(schedule.run))
    assert finding.startswith("Search of gcrl: Trial 2 beat the defaults by 33.3%.")


def test_a_lead_within_the_noise_leaves_the_defaults(open_schedule):
    schedule = open_schedule("search.trials=2")
    jobs = [play(schedule, each) for each in (0.500, 0.499, 0.503, 0.501, 0.497, 0.498, 0.5)]
    assert (str(jobs[-1]), jobs[-1].settings) == ("gcrl seed 0", jobs[0].settings)
    schedule.export()
    assert Experiment.load(schedule.run.path / "best.yaml").models["gcrl"].settings.lr == 6e-3
    (finding,) = search_findings(Results.of(schedule.run))
    assert "The defaults stay" in finding
    assert "gained 0.1%" in finding
    assert "None of the searched settings matter" in finding


def test_a_search_without_a_complete_trial_is_a_failure(open_schedule):
    schedule = open_schedule("search.trials=2")
    play(schedule, DIVERGED), play(schedule, DIVERGED)
    assert schedule.next_job() is None
    assert schedule.problems() == [
        "Every trial of gcrl diverged or failed. The last one: the loss is nan"
    ]


def test_retraining_waits_for_the_last_trial_while_baselines_fill_in(open_schedule):
    schedule = open_schedule("search.trials=2", "seeds=1", "baselines=[erm]")
    play(schedule, 0.5)
    assert [str(schedule.next_job()) for _ in range(3)] == ["gcrl trial 1", "erm seed 0", "None"]
    assert table(schedule).state.tolist() == ["complete", "running"]


@pytest.mark.parametrize(("stopping", "complete"), [("true", 2), ("false", 9)])
def test_trials_that_are_not_promoted_end_as_pruned(open_schedule, stopping, complete):
    play_all(schedule := open_schedule(f"search.early_stopping={stopping}"), by_lr)
    assert Counter(table(schedule).state) == Counter(complete=complete, pruned=9 - complete)


def test_a_search_that_is_interrupted_in_every_job_equals_an_uninterrupted_one(open_schedule):
    whole, jobs = open_schedule("search.trials=12", out="whole"), []
    uninterrupted = play_all(whole, by_lr)
    for _ in uninterrupted:
        killed = open_schedule("search.trials=12")
        killed.record(killed.next_job(), Validation(0.1, 1, 1))
        jobs.append(play(resumed := open_schedule("search.trials=12"), by_lr))
    assert described(jobs) == described(uninterrupted)
    assert table(resumed).equals(table(whole))
    assert not open_schedule("search.trials=12").waiting()


def test_a_search_starts_from_the_best_settings_of_an_earlier_run(open_schedule):
    best = play_all(open_schedule(out="earlier"), by_lr)[-1].settings
    schedule = open_schedule("search.start_from=earlier", "models.gcrl.hidden=[8,16]")
    _, second = play(schedule, 0.5), play(schedule, 0.5)
    assert second.settings == shortened(best | {"hidden": 8}, 3)
    with pytest.raises(ShiftlabError, match=r"search\.start_from: .*nowhere is not a run folder"):
        open_schedule("search.start_from=nowhere", out="third")
    with pytest.raises(ShiftlabError, match="earlier has no trials of grin"):
        open_schedule("search.start_from=earlier", "models={grin: {}}", out="fourth")


def test_only_a_missing_or_failed_final_model_is_trained_again(open_schedule):
    schedule = open_schedule("search.trials=0")
    play(schedule, 0.5), play(schedule, DIVERGED), play(schedule, 0.5)
    assert schedule.problems() == ["gcrl seed 1 diverged: the loss is nan"]
    schedule.run.model_path("gcrl", 2).unlink()
    resumed = open_schedule("search.trials=0")
    assert [str(resumed.next_job()) for _ in range(3)] == ["gcrl seed 1", "gcrl seed 2", "None"]


@pytest.mark.slow
def test_optuna_opens_the_exported_study(open_schedule):
    schedule = open_schedule("search.early_stopping=false")
    best = [play(schedule, each) for each in (0.5, DIVERGED, 0.4)][2]
    schedule.export()
    (schedule.run.path / "optuna.db").rename("copy.db")
    study = optuna.load_study(study_name="gcrl", storage="sqlite:///copy.db")
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "FAIL", "COMPLETE"]
    assert study.best_params.items() <= best.settings.items()


def test_a_full_dashboard_fits_80_by_24_and_shows_text_as_it_is(open_schedule):
    schedule = open_schedule("search.trials=40", "name='[red]<b>'", "training.steps=900")
    console = Console(file=io.StringIO(), width=80, force_interactive=True, markup=False)
    dashboard = Dashboard(console, schedule.experiment, schedule.run)
    dashboard.follow(schedule)
    for number in range(10):
        play(schedule, 1 / (number + 1))
        play(schedule, Failed("failed", "MemoryError: [/]\x1b[2J\n" + "long " * 40))
    for _ in range(8):
        schedule.record(schedule.next_job(), Validation(0.1, 2.5, 0.5))
    console.print(dashboard.render())
    screen = console.file.getvalue()
    assert len(screen.splitlines()) <= 23
    for text in ("[red]<b>", "20 of 40", " left", "trial 18 ", "0.1000", "z_dim=", "█▄", "(10)"):
        assert text in screen
    assert r"gcrl trial 19 failed: MemoryError: [/]\x1b[2J\nlong" in screen


def checkpoint(number):
    return save({"weights": np.full(100, number)})


def test_a_lost_job_resumes_from_its_checkpoint_until_it_makes_no_progress(open_schedule):
    schedule = open_schedule("search.early_stopping=false")
    job = schedule.next_job()
    for number in range(1, 5):
        schedule.record(job, Validation(0.1, 1, 1, checkpoint=checkpoint(number)))
        assert schedule.record(job, WorkerLost("gone"))
        again = schedule.next_job()
        assert (again, again.settings, again.checkpoint) == (job, job.settings, checkpoint(number))
    schedule.record(job, WorkerLost("gone"))
    schedule.record(schedule.next_job(), WorkerLost("gone for good"))
    assert [(t.state, t.cause) for t in schedule.log.trials] == [("failed", "gone for good")]
    assert not (schedule.run.path / "checkpoints").exists()
    assert schedule.next_job().trial == 1


@pytest.mark.parametrize("kept", [0, 5, 60, -1, None])
def test_a_checkpoint_survives_the_driver_and_a_truncated_one_is_reported(open_schedule, kept):
    schedule = open_schedule()
    play(schedule, 0.5)
    schedule.record(schedule.next_job(), Validation(0.1, 1, 1, checkpoint=checkpoint(1)))
    (path,) = (schedule.run.path / "checkpoints").iterdir()
    path.write_bytes(path.read_bytes()[:kept])
    resumed, notes = open_schedule(), []
    resumed.on_warning = notes.append
    job = resumed.next_job()
    assert (job.trial, job.checkpoint) == (1, checkpoint(1) if kept is None else b"")
    assert ["is cut short or damaged" in note for note in notes] == [True] * (kept is not None)
    assert table(resumed).state.tolist() == ["waiting", "running"]


def test_a_raised_budget_repeats_no_training_and_keeps_an_unbeaten_model(open_schedule):
    first = play_all(open_schedule(), by_lr)
    raised = open_schedule("search.trials=20")
    more = play_all(raised, 0.9)
    assert table(raised).trial.tolist() == list(range(20))
    assert not set(first) & set(more)
    assert all(job.trial is not None for job in more)
    assert Run(raised.run.path).experiment.models["gcrl"].trials == 20


def test_a_budget_in_time_is_spent_once_and_may_rise(open_schedule):
    def opened(minutes):
        return open_schedule("search.trials=99", f"search.minutes={minutes}")

    play_all(first := opened(8), by_lr)
    assert not opened(8).waiting()
    with pytest.raises(ShiftlabError, match=r"other settings \(search\.minutes\)"):
        opened(7)
    tried = len(table(first))
    play_all(longer := opened(10), by_lr)
    assert 1 < tried < len(table(longer)) < 99


def test_a_new_best_trial_is_retrained_and_the_old_results_are_archived(open_schedule):
    more = "seeds=2", "baselines=[erm]"
    first = open_schedule("search.trials=1", *more)
    play_all(first, 0.5)
    run = first.run
    run.store.write(run.adapted_path("gcrl", 0, "alpha=9", 4), b"adapted")
    run.results.update(rows({"ade": 1.0}, model="gcrl@alpha=9@4", seed=0, domain="alpha=9"))
    raised = open_schedule("search.trials=2", *more)
    better, _, _ = (play(raised, each) for each in (0.4, 0.5, 0.4))
    assert set(run.results.read().model) == {"erm"}
    assert not (run.path / "adapted").exists()
    archive = run.path / "superseded/gcrl-trial-0"
    assert len(pd.read_csv(archive / "results.csv")) == 3
    assert len(list(archive.rglob("*.safetensors"))) == 3
    for schedule in (raised, open_schedule("search.trials=2", *more)):
        finals = [schedule.next_job(), schedule.next_job()]
        assert [(job.seed, job.settings) for job in finals] == [
            (n, better.settings) for n in (0, 1)
        ]
