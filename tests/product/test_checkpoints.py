import json
from dataclasses import replace

import pytest
from safetensors.numpy import load
from support import prepared

from shiftlab.config.selection import MEAN
from shiftlab.core.distributed import SINGLE_PROCESS
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.crowds import Crowds
from shiftlab.evaluation.validation import validate
from shiftlab.execution import runner
from shiftlab.execution.checkpoints import Checkpoints
from shiftlab.execution.jobs import Job
from shiftlab.execution.runner import JobRunner
from shiftlab.metrics.scorer import Scorer
from shiftlab.models.batch import Batch
from shiftlab.storage.folder import open_store


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gcrl", "grin", "modular", "social-gan"])
def test_a_job_resumes_from_any_checkpoint_to_the_very_same_model(kind, monkeypatch):
    monkeypatch.setattr(runner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    crowds = Crowds(scenes=15, alpha={}).load()
    job_runner = JobRunner(replace(crowds, test_domains=crowds.test_domains[:1]), 5)
    # An epoch has 4 steps, and a stage 3.
    job = Job(kind, 1, None, kind, {"steps": 30, "hidden": 16, "batch": 16, "lr": 0.1})
    *checks, finished = job_runner.run(job)
    for check in (checks[0], checks[3], checks[-1]):
        *again, end = job_runner.run(replace(job, checkpoint=check.checkpoint))
        assert [(c.share, c.loss, c.score) for c in again] == [
            (c.share, c.loss, c.score) for c in checks
        ]
        assert [bool(c.checkpoint) for c in again] == [c.share > check.share for c in checks]
        assert again[-1].seconds >= check.seconds
        assert end == finished


def test_a_checkpoint_with_a_zeroed_tail_is_not_resumed(crowds, monkeypatch):
    monkeypatch.setattr(runner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    job, notes = Job("erm", 0, None, "erm", {"steps": 10, "hidden": 8}), []
    whole = next(JobRunner(crowds, 5).run(job)).checkpoint
    for content, expected in ((whole, whole), (whole[:-9000] + bytes(9000), b"")):
        Checkpoints(open_store("run"), notes.append).save(job, content)
        assert Checkpoints(open_store("run"), notes.append).latest(job) == expected
    assert len(notes) == 1


def test_a_checkpoint_keeps_the_keys_that_earlier_releases_wrote(crowds, monkeypatch):
    monkeypatch.setattr(runner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    job = Job("social-gan", 0, None, "social-gan", {"steps": 10, "hidden": 8})
    keys = [json.loads(key) for key in load(next(JobRunner(crowds, 5).run(job)).checkpoint)]
    optimizers = {"optimiser", "optimiserdiscriminator"}
    stored = {key[1] for key in keys if key[0] == "loop"}
    assert stored == {"model", "random", "step", "unseen", "domains", *optimizers}
    moments = {tuple(key[2:]) for key in keys if key[:3] == ["loop", "optimiser", 0]}
    assert moments == {(0, "step"), (0, "exp_avg"), (0, "exp_avg_sq")}


def test_a_final_model_goes_on_from_its_trial_without_training_and_is_the_same(crowds, monkeypatch):
    job_runner = JobRunner(replace(crowds, test_domains=crowds.test_domains[:1]), 5)
    final = Job("erm", 1, None, "erm", {"steps": 20, "hidden": 8, "lr": 0.1})
    *_, expected = job_runner.run(final)
    *checks, trial = job_runner.run(replace(final, trial=3))
    monkeypatch.delattr("shiftlab.training.trainer.Trainer.training_step")
    *again, found = job_runner.run(replace(final, checkpoint=trial.checkpoint))
    assert (again, found) == (checks, expected)


def test_a_validations_blocks_are_the_errors_in_tenths_of_its_scenes():
    scenes = walkers([3] * 20, 0)
    model, batch = prepared("constant-velocity", [scenes]), Batch.of([scenes])
    score, blocks = validate([(model, batch)], 1, Scorer(), MEAN, SINGLE_PROCESS)
    errors = (model.sample(batch.past, 1)[0] - batch.future).norm(dim=-1)
    assert score == pytest.approx(errors.mean().item(), rel=1e-5)
    assert blocks == pytest.approx(errors.reshape(10, -1).mean(1).tolist(), rel=1e-4)
