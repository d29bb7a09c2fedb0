"""The search's bookkeeping, fed with made-up reports."""

import io

import numpy as np
import optuna
import pandas as pd
import pytest
from rich.console import Console
from safetensors.numpy import save

from shiftlab.config.experiment import Experiment
from shiftlab.execution.jobs import Failed, Finished, Validation, WorkerLost
from shiftlab.execution.schedule import Schedule
from shiftlab.rendering.terminal.live import Dashboard
from shiftlab.storage.run import Run
from shiftlab.storage.tables import rows

DIVERGED = Failed("diverged", "the loss is nan")


@pytest.fixture
def open_schedule(crowds):
    def opened(*overrides):
        experiment = Experiment.load("ood", ["models={gcrl: {}}", "baselines=[]", *overrides])
        run = Run("a run?%")
        run.begin(experiment, crowds)
        return Schedule(experiment, run)

    return opened


def play(schedule, outcome):
    """Run the next job to a constant score, or to a failure."""
    job = schedule.next_job()
    results = rows({"joint_ade": 1.0}, model=job.model, seed=job.seed, domain="alpha=1")
    if isinstance(outcome, Failed):
        events = [Validation(0.1, 1.0, 0.01), outcome]
    else:
        events = [
            *(Validation(i / 10, 1 / i, outcome) for i in range(1, 11)),
            Finished(b"w", results),
        ]
    assert any(schedule.record(job, event) for event in events)
    return job


def table(schedule):
    return pd.read_csv(schedule.run.path / "trials.csv")


def test_the_best_complete_trial_is_retrained_over_seeds(open_schedule):
    schedule = open_schedule("search.trials=4", "seeds=2")
    jobs = [play(schedule, each) for each in (DIVERGED, 0.5, 0.4, Failed("failed", "no", "trace"))]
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
def test_a_trial_worse_than_the_median_is_pruned_also_after_a_resume(
    open_schedule, stopping, state
):
    schedule = open_schedule(f"search.early_stopping={stopping}")
    for score in (0.5, 0.4, 0.6):
        play(schedule, score)
    schedule = open_schedule(f"search.early_stopping={stopping}")
    play(schedule, 0.9), play(schedule, 0.3)
    assert table(schedule).state.tolist()[3:] == [state, "complete"]


@pytest.mark.parametrize("stop_after", [0, 3, 6])
def test_a_resumed_search_equals_an_uninterrupted_one(open_schedule, stop_after, tmp_path):
    def search(schedule, trials):
        return [play(schedule, 1 / (1 + len(schedule.log.trials))).settings for _ in range(trials)]

    uninterrupted = search(open_schedule(), 8)
    (tmp_path / "a run?%").rename("other")
    first = open_schedule()
    tried = search(first, stop_after)
    first.record(first.next_job(), Validation(0.1, 1, 1))
    resumed = open_schedule()
    tried += [play(resumed, 1 / (1 + n)).settings for n in range(stop_after, 8)]
    assert tried == uninterrupted
    assert table(resumed).trial.tolist() == list(range(8))
    assert resumed.next_job().trial is None


def test_only_a_missing_or_failed_final_model_is_trained_again(open_schedule):
    schedule = open_schedule("search.trials=0")
    play(schedule, 0.5), play(schedule, DIVERGED), play(schedule, 0.5)
    assert schedule.problems() == ["gcrl seed 1 diverged: the loss is nan"]
    schedule.run.model_path("gcrl", 2).unlink()
    resumed = open_schedule("search.trials=0")
    assert [str(resumed.next_job()) for _ in range(3)] == ["gcrl seed 1", "gcrl seed 2", "None"]


@pytest.mark.slow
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
    schedule = open_schedule()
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
    assert table(resumed).state.tolist() == ["complete", "running"]


def test_a_raised_budget_resumes_as_if_it_had_been_set_from_the_start(open_schedule, tmp_path):
    def search(schedule, scores):
        return [play(schedule, score).settings for score in scores]

    scores = [0.5, 0.4, 0.6, 0.3, 0.35, 0.45, 0.7, 0.8]
    uninterrupted = search(open_schedule(), scores)
    (tmp_path / "a run?%").rename("other")
    first = open_schedule("search.trials=6", "seeds=1")
    tried = search(first, scores[:6])
    play(first, 0.3)
    raised = open_schedule("search.trials=8", "seeds=1")
    assert tried + search(raised, scores[6:]) == uninterrupted
    assert raised.next_job() is None, "the best trial is unchanged, so its model is kept"
    assert Run(raised.run.path).experiment.models["gcrl"].trials == 8


def test_a_new_best_trial_is_retrained_and_the_old_results_are_archived(open_schedule):
    more = "seeds=2", "baselines=[erm]"
    first = open_schedule("search.trials=1", *more)
    for _ in range(5):
        play(first, 0.5)
    run = first.run
    run.store.write(run.adapted_path("gcrl", 0, "alpha=9", 4), b"adapted")
    run.results.update(rows({"ade": 1.0}, model="gcrl@alpha=9@4", seed=0, domain="alpha=9"))
    raised = open_schedule("search.trials=2", *more)
    better = play(raised, 0.4)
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


@pytest.mark.slow
def test_a_long_search_keeps_its_study_small_and_still_converges(open_schedule, monkeypatch):
    monkeypatch.setattr("shiftlab.execution.study.KEEP_LATEST", 20)
    fixed = "z_dim: 8, s_dim: 8, k: 5, components: 2"
    schedule = open_schedule(
        f"models.gcrl={{lr: {{low: 0.1, high: 1}}, {fixed}}}",
        "search.trials=120",
        "search.early_stopping=false",
    )
    slow = schedule.next_job()  # stays open through every rebuild
    for _ in range(119):
        job = schedule.next_job()
        schedule.record(job, Validation(1, 1, abs(job.settings["lr"] - 0.7)))
        schedule.record(job, Finished())
        assert len(schedule._studies["gcrl"]._study.trials) <= 25 + 2 * 20 + 2
    schedule.record(slow, DIVERGED)
    assert table(schedule).trial.tolist() == list(range(120))
    assert table(schedule).score[-30:].median() < 0.1  # chance gives 0.225
