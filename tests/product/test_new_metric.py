"""A metric is one definition, and `search.metric` makes it decide."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from support import cli, trials

import shiftlab
from shiftlab.config.experiment import Experiment
from shiftlab.core.devices import repeatable
from shiftlab.core.errors import ShiftlabError
from shiftlab.execution.jobs import Job
from shiftlab.execution.runner import JobRunner
from shiftlab.metrics.registry import METRICS, metric
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import Batch
from shiftlab.storage.run import Run
from shiftlab.storage.weights import load_model

SWEEP = {
    "name": "new",
    "data": {"source": "crowds", "scenes": 12},
    "models": {"erm": {"steps": 10, "hidden": 8, "lr": [1e-6, 3e-2]}},
    "baselines": ["constant-velocity"],
    "search": {"trials": 4, "early_stopping": False},
    "seeds": 1,
}


@pytest.fixture
def registered(monkeypatch):
    """A metric that is best where ADE is worst. Jobs stay in this process, which has it."""
    monkeypatch.setattr("shiftlab.execution.executors.find_spec", lambda name: None)

    @metric("closeness", is_length=False)
    def closeness(outcome):
        return 1 / (1 + outcome.distances.mean(-1).amin(0))

    yield closeness
    del METRICS["closeness"]


@pytest.mark.slow
def test_a_new_metric_is_in_every_table_and_selects_trials(registered):
    usual = shiftlab.sweep(SWEEP, "search.metric=ade", out="usual")
    assert {"closeness", "closeness@iid", "closeness@1"} <= set(usual.metric)
    cli("report", "--run", "usual")
    assert "### Closeness\n" in Path("usual/report/tables.md").read_text(encoding="utf-8")
    assert "closeness" in set(pd.read_csv("usual/report/tables.csv").metric)

    shiftlab.sweep(SWEEP, "search.metric=Closeness", out="new")
    assert set(trials("new").lr) == {1e-6, 3e-2}
    chosen = [yaml.safe_load(Path(run, "best.yaml").read_text()) for run in ("usual", "new")]
    assert [each["models"]["erm"]["lr"] for each in chosen] == [3e-2, 1e-6]
    shown = cli("report", "--run", "new")
    assert "Closeness, one seed" in shown
    assert "Use constant-velocity." in shown
    assert "source closeness" in cli("adapt", "--run", "new", "--domain", "noise=0", "--shots", 2)


@pytest.mark.parametrize("name", ["fde@1", "joint_ade@iid"])
def test_a_training_keeps_the_weights_that_are_best_by_the_metric(crowds, name):
    job = Job("erm", 0, None, "erm", {"steps": 10, "hidden": 8}, scorer=Scorer.parse(name))
    *checks, finished = JobRunner(crowds, 1).run(job)
    Path("model").write_bytes(finished.weights)
    model, errors = load_model(Path("model")), []
    for scenes in crowds.validation.values():
        batch = Batch.of([scenes])
        with repeatable(), torch.no_grad():
            paths = (model.sample if "iid" in name else model.diverse)(batch.past, 1)[0]
        gaps = (paths - batch.future).norm(dim=-1)
        errors.append((gaps if "ade" in name else gaps[:, -1]).mean().item())
    assert min(check.score for check in checks) == pytest.approx(np.mean(errors), rel=1e-5)


def test_the_metric_is_part_of_a_runs_settings_also_without_a_search():
    only = {**SWEEP, "models": ["constant-velocity"]}
    shiftlab.train(only, "search.metric=fde@1", out="run")
    assert str(Run("run").experiment.scorer) == "fde@1"
    with pytest.raises(ShiftlabError, match=r"other settings \(search"):
        shiftlab.train(only, out="run")
    assert "metric" not in json.dumps(Experiment.load(SWEEP).resolved())


def test_an_unknown_metric_is_refused_with_the_nearest():
    with pytest.raises(ShiftlabError, match=r"search.metric: unknown metric .* mean 'joint_fde'"):
        Experiment.load(SWEEP, ["search.metric=joint-fde"])
