from dataclasses import replace

import pytest

from shiftlab.execution import runner as workbench
from shiftlab.execution.checkpoints import Checkpoints
from shiftlab.execution.jobs import Job
from shiftlab.execution.runner import JobRunner
from shiftlab.storage.folder import open_store


@pytest.mark.parametrize("kind", ["gcrl", "grin", "modular", "social-gan"])
def test_a_job_goes_on_from_any_checkpoint_to_the_very_same_model(kind, crowds, monkeypatch):
    monkeypatch.setattr(workbench, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    bench = JobRunner(replace(crowds, test_domains=crowds.test_domains[:1]), 5)
    # An epoch has 4 steps, and a stretch 3.
    job = Job(kind, 1, None, kind, {"steps": 30, "hidden": 16, "batch": 64, "lr": 0.1})
    *checks, finished = bench.work(job)
    for check in (checks[0], checks[3], checks[-1]):
        *again, end = bench.work(replace(job, checkpoint=check.checkpoint))
        assert [(c.share, c.loss, c.score) for c in again] == [
            (c.share, c.loss, c.score) for c in checks
        ]
        assert [bool(c.checkpoint) for c in again] == [c.share > check.share for c in checks]
        assert again[-1].seconds >= check.seconds
        assert end == finished


def test_a_checkpoint_with_a_zeroed_tail_is_not_resumed(crowds, monkeypatch):
    monkeypatch.setattr(workbench, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    job, notes = Job("erm", 0, None, "erm", {"steps": 10, "hidden": 8}), []
    whole = next(JobRunner(crowds, 5).work(job)).checkpoint
    for content, expected in ((whole, whole), (whole[:-9000] + bytes(9000), b"")):
        Checkpoints(open_store("run"), notes.append).keep(job, content)
        assert Checkpoints(open_store("run"), notes.append).latest(job) == expected
    assert len(notes) == 1
