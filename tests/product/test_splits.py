"""A sweep over several held-out places."""

import io
import weakref
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console
from support import cli, contents

import shiftlab
from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import DataError, ShiftlabError
from shiftlab.execution.jobs import Finished, Validation
from shiftlab.execution.progress import ProgressLog
from shiftlab.execution.sweep import SweepSchedule
from shiftlab.execution.tasks import Started
from shiftlab.rendering.terminal.live import Dashboard
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits
from shiftlab.storage.tables import rows

TINY = (
    "models={erm: {}}",
    "baselines=[constant-velocity]",
    "training={steps: 10, hidden: 8}",
    "seeds=1",
    "parallel=1",
)
TWO = "eth_ucy_splits", *TINY, "data.holdout=[hotel,zara1]"


def values(table, model="erm", metric="joint_ade"):
    return table[(table.model == model) & (table.metric == metric)].set_index("domain").value


def test_the_shipped_sweep_has_all_five_places():
    places = "eth", "hotel", "univ", "zara1", "zara2"
    for overrides in ([], ["data.holdout=All"]):
        assert Experiment.load("eth_ucy_splits", overrides).source.holdouts() == places


def sweep_of(load, progress=ProgressLog):
    """A sweep of two seeds on each of three splits, for made-up jobs."""
    settings = *TINY, "baselines=[]", "seeds=2", "data.holdout=[eth,hotel,univ]"
    experiment, run = Experiment.load("eth_ucy_splits", settings), Run("run")
    monitor = progress(experiment, run)
    return SweepSchedule(experiment, RunSplits(run, experiment), load, monitor.follow), monitor


def finish(sweep, task):
    results = rows({"ade": 1.0}, model="erm", seed=task.job.seed, domain="alpha=8")
    events = Started("cpu"), Validation(1, 1, 0.5), Finished(b"weights", results)
    assert [sweep.record(task, event) for event in events] == [False, False, True]


def test_a_split_is_open_only_while_it_has_jobs_and_progress_is_the_whole_sweeps(crowds, caplog):
    def load(split):
        loaded[split.file.data["holdout"]] = weakref.ref(dataset := replace(crowds))
        return dataset

    def held():
        in_memory = [place for place, dataset in loaded.items() if dataset()]
        locked = [place for place in loaded if Run(f"run/splits/{place}").store.holder()]
        assert in_memory == locked
        return locked

    loaded, (sweep, _) = {}, sweep_of(load)
    with pytest.raises(KeyboardInterrupt), sweep.started():  # noqa: PT012
        assert sweep.waiting() == {"erm": 6}
        first, second = sweep.next_task(), sweep.next_task()
        assert held() == ["eth"]
        finish(sweep, first)
        third = sweep.next_task()
        assert (str(third), held()) == ("hotel: erm seed 0", ["eth", "hotel"])
        finish(sweep, second)
        sweep.record(fourth := sweep.next_task(), Started("cuda (A, B)"))
        assert (str(fourth), held()) == ("hotel: erm seed 1", ["hotel"])
        finish(sweep, third)
        raise KeyboardInterrupt
    assert not held()
    assert not Run("run").store.holder()
    assert " 50%] hotel: erm seed 0 complete" in caplog.text

    console = Console(file=io.StringIO(), width=80)
    sweep, dashboard = sweep_of(load, lambda *run: Dashboard(console, *run))
    with sweep.started():
        assert sweep.waiting() == {"erm": 3}
        tasks = list(iter(sweep.next_task, None))
        console.print(dashboard.render())
        for task in tasks:
            finish(sweep, task)
    for text in (" 50% ", "Splits: 1 of 3", "Running (3)", "hotel: erm seed 1", "univ: erm seed 0"):
        assert text in console.file.getvalue()
    assert Run("run").results.read().domain.value_counts()["mean/alpha=8"] == 2
    devices = pd.read_csv("run/splits/hotel/devices.csv")[["seed", "length", "device"]]
    assert devices.values.tolist() == [[1, 1, "cuda (A B)"], [0, 1, "cpu"], [1, 1, "cpu"]]


def test_the_splits_before_one_with_bad_data_are_finished(crowds):
    def load(split):
        if split.file.data["holdout"] == "hotel":
            raise DataError("hotel is unreadable")
        return crowds

    sweep, _ = sweep_of(load)
    with pytest.raises(DataError, match="hotel is unreadable"), sweep.started():  # noqa: PT012
        for task in list(iter(sweep.next_task, None)):
            finish(sweep, task)
    assert Run("run/splits/eth").trained() == {"erm": [0, 1]}
    assert [path.name for path in Path("run/splits").iterdir()] == ["eth"]


@pytest.mark.slow
def test_each_split_scores_as_on_its_own_and_the_mean_is_over_splits(made_up_recordings):
    shown, results = cli("train", *TWO, "--out", "run"), Run("run").results.read()
    assert "Joint best-of-20" in shown
    assert "Marginal best-of-20" in shown
    assert not results.duplicated(["model", "seed", "domain", "metric"]).any()
    alone = shiftlab.train("eth_ucy_splits", *TINY, "data.holdout=zara1")
    for metric in ("joint_ade", "fde"):
        found = values(results, metric=metric)
        assert found["zara1/alpha=64"] == values(alone, metric=metric)["alpha=64"]
        both = found["hotel/alpha=64"] + found["zara1/alpha=64"]
        assert found["mean/alpha=64"] == pytest.approx(both / 2)

    before = contents(Path("run"))
    pd.testing.assert_frame_equal(shiftlab.train(*TWO, out="run"), results)
    pd.testing.assert_frame_equal(shiftlab.report("run", out="page"), results)
    assert contents(Path("run")) == before
    with pytest.raises(ShiftlabError, match=r"other settings \(data.holdout\)"):
        shiftlab.train("eth_ucy_splits", *TINY, out="run")
    assert set(shiftlab.train(*TWO, "seeds=2", out="run").seed) == {0, 1}


@pytest.mark.slow
def test_the_commands_find_the_split_that_a_domain_names(made_up_recordings):
    shiftlab.train(*TWO, out="made")
    run = Path("made").rename("moved")
    new = shiftlab.evaluate(run, domain=["alpha=3", "Hotel/alpha=5"])
    assert set(new.domain) == {"hotel/alpha=3", "zara1/alpha=3", "hotel/alpha=5"}
    stored = set(Run(run).results.read().domain)
    assert ("mean/alpha=3" in stored, "mean/alpha=5" in stored) == (True, False)
    with pytest.raises(ShiftlabError, match="unknown split 'eth'"):
        shiftlab.evaluate(run, domain="eth/alpha=3")

    curves = shiftlab.adapt("hotel/alpha=64", run, shots=[8], method="default")
    assert set(curves.domain) == set(Run(run).adaptation.read().domain) == {"hotel/alpha=64"}
    again = shiftlab.evaluate(run, domain="alpha=64", adapted="hotel/alpha=64")
    assert values(again, "erm@hotel/alpha=64@8").to_dict() == pytest.approx(
        {"hotel-late/alpha=64": values(curves[curves.shots == 8])["hotel/alpha=64"]}
    )
    (picture,) = shiftlab.draw(run, domain="zara1", model="erm")
    assert picture.is_relative_to(run.absolute() / "splits" / "zara1")


@pytest.mark.slow
def test_every_command_shows_the_deciding_metric_for_each_split(made_up_recordings):
    def row(shown, label):
        return next(line for line in shown.splitlines() if line.startswith(label))

    settings = *TWO, "models={gcrl: {}}", "search.metric=fde@1", "data.alpha.test=64"
    shown = cli("train", *settings, "--out", "run")
    error = values(Run("run").results.read(), "gcrl", "fde@1")["hotel/alpha=64"]
    for text in (shown, cli("evaluate"), cli("report")):
        assert "FDE of a single forecast in m" in text
        assert f"{error:.3f}" in row(text, "hotel/alpha=64")
        assert row(text, "zara1/alpha=64")
    shown = cli("adapt", "--domain", "alpha=64", "--shots", 2, "--method", "mixture")
    assert shown.count("FDE of a single forecast in m") == 2
    assert " single FDE" not in shown
    shown = cli("identify")
    assert "hotel gcrl z" in shown
    assert "zara1 gcrl s" in shown
    assert len(cli("draw", "--model", "gcrl").splitlines()) == 4
    with pytest.raises(ShiftlabError, match="Give one split"):
        shiftlab.load()
