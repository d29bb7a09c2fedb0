"""Domains that look the same to a model are scored once."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import prepared

from shiftlab.envs.sources.crowds import Crowds
from shiftlab.evaluation.calibrating import calibrate
from shiftlab.evaluation.evaluator import Evaluator, evaluate_all
from shiftlab.evaluation.probes import probe
from shiftlab.models.baselines.constant_velocity import ConstantVelocity
from shiftlab.models.batch import Batch
from shiftlab.testing import BrokenContract, check_model

DOMAINS = "alpha=1", "alpha=64", "alpha=64,noise=0.1"
READER = """
from shiftlab.models.baselines.constant_velocity import ConstantVelocity

class Reader(ConstantVelocity):
    def sample(self, past, k):
        return super().sample(past, k) + past.features.sum((1, 2)).nan_to_num()[:, None, None]
"""


@pytest.mark.parametrize(
    ("kind", "adapted", "passes"),
    [
        ("gcrl", False, 2),
        ("gcrl", True, 3),
        ("grin", False, 2),
        ("blind", False, 2),
        ("erm", False, 3),
        ("reader.py:Reader", False, 3),
    ],
)
def test_the_results_are_those_of_scoring_every_domain(kind, adapted, passes, monkeypatch):
    Path("reader.py").write_text(READER)
    dataset = Crowds(scenes=12, max_agents=4, alpha={}).load()
    model = prepared(kind, list(dataset.train.values()))
    validation = Batch.of(dataset.validation_samples())
    if adapted:
        model.calibrate(Batch.of([dataset.test(dataset.domain("alpha=64"))]))
    evaluators = [Evaluator(dataset, dataset.domain(d), 3, torch.device("cpu")) for d in DOMAINS]

    def everything():
        calibrate(model, validation, 3)
        shares = {name: each["shares"].tolist() for name, each in model.attachments.items()}
        return shares, probe(model, validation, 3), evaluate_all(evaluators, {("m", 0): model})

    evaluate, calls = Evaluator.evaluate, []
    monkeypatch.setattr(Evaluator, "evaluate", lambda *a: calls.append(a) or evaluate(*a))
    found = everything()
    assert len(calls) == passes
    monkeypatch.setattr(type(model), "ignored_channels", lambda _: ())
    assert found == everything()
    assert len(calls) == passes + 3


def test_a_channel_that_is_read_keeps_domains_apart_beside_an_ignored_one(monkeypatch):
    dataset = Crowds(scenes=12, max_agents=4, alpha={}, cue={}).load()
    model = prepared("constant-velocity", list(dataset.train.values()))
    monkeypatch.setattr(ConstantVelocity, "ignored_channels", lambda _: ("alpha",))

    def key(name, data=dataset):
        return Evaluator(data, data.domain(name), 3, torch.device("cpu")).as_seen_by(model)

    assert key("alpha=1,cue=0") == key("alpha=2,cue=0") != key("alpha=2,cue=0.5")
    assert key("alpha=1,cue=0") != key("alpha=1,cue=0", replace(dataset, collision=1))


def test_the_contract_finds_a_channel_that_is_not_ignored():
    claim = "\n    def ignored_channels(self):\n        return self.shape.channels\n"
    Path("reader.py").write_text(READER + claim)
    with pytest.raises(BrokenContract, match="sample reads alpha"):
        check_model("reader.py:Reader")
