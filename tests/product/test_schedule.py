"""The search's bookkeeping, fed with made-up reports."""

import io

import optuna
import pandas as pd
import pytest
from rich.console import Console

from shiftlab.config.experiment import Experiment
from shiftlab.dashboard.live import Dashboard
from shiftlab.runs.folder import Run
from shiftlab.runs.tables import rows
from shiftlab.search.schedule import Schedule
from shiftlab.training.jobs import Broken, Check, Finished

DIVERGED = Broken("diverged", "the loss is nan")


@pytest.fixture
def open_schedule(crowds):
    def opened(*overrides):
        experiment = Experiment.load("ood", ["models={gcrl: {}}", "baselines=[]", *overrides])
        run = Run("a run?%")
        run.begin(experiment, crowds)
        return Schedule(experiment, run)

    return opened


def play(schedule, outcome):
    """Run the next job to a constant score, or to a breakdown."""
    job = schedule.next_job()
    results = rows({"joint_ade": 1.0}, model=job.model, seed=job.seed, domain="alpha=1")
    if isinstance(outcome, Broken):
        events = [Check(0.1, 1.0, 0.01), outcome]
    else:
        events = [*(Check(i / 10, 1 / i, outcome) for i in range(1, 11)), Finished(b"w", results)]
    assert any(schedule.record(job, event) for event in events)
    return job


def table(schedule):
    return pd.read_csv(schedule.run.path / "trials.csv")


def test_the_best_complete_trial_is_retrained_over_seeds(open_schedule):
    schedule = open_schedule("search.trials=4", "seeds=2")
    jobs = [play(schedule, each) for each in (DIVERGED, 0.5, 0.4, Broken("failed", "no", "trace"))]
    assert table(schedule).state.tolist() == ["diverged", "complete", "complete", "failed"]
    assert table(schedule).score.fillna(-1).tolist() == [-1, 0.5, 0.4, -1]
    finals = [play(schedule, 0.4), play(schedule, 0.4)]
    assert [(job.seed, job.settings) for job in finals] == [(s, jobs[2].settings) for s in (0, 1)]
    assert schedule.next_job() is None
    assert not schedule.problems()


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


@pytest.mark.parametrize(("stopping", "state"), [("true", "pruned"), ("false", "complete")])
def test_a_trial_that_falls_behind_is_stopped_also_after_a_resume(open_schedule, stopping, state):
    schedule = open_schedule(f"search.early_stopping={stopping}")
    for score in (0.5, 0.4, 0.6):
        play(schedule, score)
    schedule = open_schedule(f"search.early_stopping={stopping}")
    play(schedule, 0.9), play(schedule, 0.3)
    assert table(schedule).state.tolist()[3:] == [state, "complete"]


@pytest.mark.parametrize("stop_after", [0, 3, 6])
def test_a_resumed_search_tries_what_an_unbroken_one_would(open_schedule, stop_after, tmp_path):
    def search(schedule, trials):
        return [play(schedule, 1 / (1 + len(schedule.log.trials))).settings for _ in range(trials)]

    unbroken = search(open_schedule(), 8)
    (tmp_path / "a run?%").rename("other")
    first = open_schedule()
    tried = search(first, stop_after)
    first.record(first.next_job(), Check(0.1, 1, 1))
    resumed = open_schedule()
    tried += [play(resumed, 1 / (1 + n)).settings for n in range(stop_after, 8)]
    assert tried == unbroken
    assert table(resumed).trial.tolist() == list(range(8))
    assert resumed.next_job().trial is None


def test_only_a_missing_or_failed_final_model_is_trained_again(open_schedule):
    schedule = open_schedule("search.trials=0")
    play(schedule, 0.5), play(schedule, DIVERGED), play(schedule, 0.5)
    assert schedule.problems() == ["gcrl seed 1 diverged: the loss is nan"]
    schedule.run.model_path("gcrl", 2).unlink()
    resumed = open_schedule("search.trials=0")
    assert [str(resumed.next_job()) for _ in range(3)] == ["gcrl seed 1", "gcrl seed 2", "None"]


def test_optuna_opens_the_exported_study(open_schedule):
    schedule = open_schedule()
    best = [play(schedule, each) for each in (0.5, DIVERGED, 0.4)][2]
    schedule.export()
    (schedule.run.path / "optuna.db").rename("copy.db")
    study = optuna.load_study(study_name="gcrl", storage="sqlite:///copy.db")
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "FAIL", "COMPLETE"]
    assert study.best_params.items() <= best.settings.items()


def test_a_full_dashboard_fits_80_by_24_and_shows_text_as_it_is(open_schedule):
    schedule = open_schedule("search.trials=40", "name='[red]<b>'", "models.gcrl.lr=[0.1,0.01]")
    console = Console(file=io.StringIO(), width=80, force_interactive=True, markup=False)
    dashboard = Dashboard(console, schedule.experiment, schedule.run)
    dashboard.follow(schedule)
    for number in range(10):
        play(schedule, 1 / (number + 1))
        play(schedule, Broken("failed", "MemoryError: [/]\x1b[2J\n" + "long " * 40))
    for _ in range(8):
        schedule.record(schedule.next_job(), Check(0.1, 2.5, 0.5))
    console.print(dashboard.render())
    screen = console.file.getvalue()
    assert len(screen.splitlines()) <= 23
    for text in ("[red]<b>", "20 of 40", " left", "trial 18 ", "0.1000", "z_dim=", "█▄", "(10)"):
        assert text in screen
    assert r"gcrl trial 19 failed: MemoryError: [/]\x1b[2J\nlong" in screen
