from dataclasses import replace
from statistics import fmean

import pandas as pd
import pytest
from support import SMALL, cli

import shiftlab
from shiftlab.analysis.comparisons import oracle_losses
from shiftlab.config.experiment import Experiment
from shiftlab.config.selection import SelectionRule
from shiftlab.core.errors import ShiftlabError
from shiftlab.execution import runner
from shiftlab.execution.jobs import Job
from shiftlab.execution.runner import JobRunner
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import Batch
from shiftlab.storage.tables import rows

TINY = {"steps": 10, "hidden": 8, "channels": "all"}


def validations(dataset, name, trial=0, **job):
    *found, _ = JobRunner(dataset, 5).run(
        Job(name, 0, trial, "erm", TINY, rule=SelectionRule.of(name), **job)
    )
    return found


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        ("mean", ["gcrl"]),
        ("Worst", ["gcrl-worst"]),
        ("oracle", ["gcrl", "gcrl-oracle"]),
        ("[oracle, leave-one-domain-out, mean]", ["gcrl-lodo", "gcrl", "gcrl-oracle"]),
    ],
)
def test_only_the_default_rule_has_the_plain_name(rules, names):
    overrides = ["models={gcrl: {z_dim: 4}}", "baselines=[erm]", f"search.selection={rules}"]
    experiment = Experiment.load("ood", overrides)
    assert list(experiment.models) == [*names, "erm"]
    assert {experiment.models[name].settings.z_dim for name in names} == {4}
    assert Experiment.of(experiment.resolved()).models == experiment.models
    best = Experiment.of(experiment.with_choices({names[-1]: {"s_dim": 7}}), search=False)
    assert [best.models[name].settings.s_dim for name in names] == [16] * (len(names) - 1) + [7]


def test_each_rule_scores_the_scenes_that_it_should(crowds, monkeypatch):
    """A fake metric returns the mean of the α channel, which identifies the domain."""

    def level(batch):
        return batch.past.features.mean().item()

    trained_on = []

    def score(sample, batch, *args, **options):
        trained_on.append(sample.__self__.transform.channels.pooled.centre.item())
        return {"joint_ade": batch.past.features.double().mean((1, 2))}

    monkeypatch.setattr("shiftlab.evaluation.validation.score_by_agent", score)
    seen = [level(Batch.of([scenes])) for scenes in crowds.validation.values()]
    unseen = [level(Batch.of([crowds.test(domain)])) for domain in crowds.test_domains]
    expected = {"erm": fmean(seen), "erm-worst": max(seen), "erm-oracle": fmean(unseen)}
    for name, value in (expected | {"erm-lodo": fmean(seen)}).items():
        assert validations(crowds, name)[-1].score == pytest.approx(value)
    train = list(crowds.train.values())
    others = [level(Batch.of(train[:index] + train[index + 1 :])) for index in range(4)]
    assert trained_on[-4:] == pytest.approx(others, rel=1e-4)


@pytest.mark.parametrize("name", ["erm", "erm-worst", "erm-lodo", "erm-oracle"])
def test_only_the_oracle_sees_a_test_domain(crowds, name):
    market = crowds.splits.test["market"]
    test = {"market": replace(market, positions=10 * market.positions)}
    scaled = replace(crowds, splits=replace(crowds.splits, test=test))
    before, after = ([v.score for v in validations(each, name)] for each in (crowds, scaled))
    assert (before == after) == (name != "erm-oracle")


def test_a_trial_that_leaves_out_domains_resumes_from_its_checkpoint(crowds, monkeypatch):
    monkeypatch.setattr(runner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    full = validations(crowds, "erm-lodo")
    resumed = validations(crowds, "erm-lodo", checkpoint=full[3].checkpoint)
    assert [(c.loss, c.score) for c in resumed] == [(c.loss, c.score) for c in full]


@pytest.mark.slow
def test_one_training_domain_cannot_be_left_out():
    with pytest.raises(ShiftlabError, match=r"grin-lodo: .* two training domains.* only box"):
        shiftlab.sweep("charged", "data.scenes=5", "search.selection=lodo")


def test_the_loss_against_the_oracle_is_paired_by_seed():
    errors = {"gcrl": (0.5, 0.7), "erm": (9, 9), "gcrl-oracle": (0.4, 0.6)}
    results = [
        row
        for model, values in errors.items()
        for seed, value in enumerate(values)
        for domain, share in (("a", 0.5), ("b", 1.5))
        for row in rows({"joint_ade": value * share}, model=model, seed=seed, domain=domain)
    ]
    plans = Experiment.load("ood", ["search.selection=oracle"]).models
    _, loss = oracle_losses(pd.DataFrame(results), plans, Scorer())
    assert loss.startswith("The rule mean (gcrl) loses 0.100")
    assert "(+20.0%)" in loss
    assert not oracle_losses(pd.DataFrame(results).query("model != 'gcrl-oracle'"), plans, Scorer())


@pytest.mark.slow
def test_the_report_labels_the_oracle():
    only = "models={erm: {}}", "baselines=[]", "parallel=1"
    results = shiftlab.train("ood", *SMALL, *only, "search.selection=[worst,oracle]")
    assert set(results.model) == {"erm-worst", "erm-oracle"}
    shown = cli("report")
    assert "erm-oracle was chosen on the test domains" in shown
    assert "The rule worst (erm-worst) loses" in shown
