"""Runs under s3://, on a loopback server."""

import signal
from pathlib import Path

import pandas as pd
import pytest
from support import SMALL, cli, contents, wait_for

import shiftlab
from shiftlab.core.errors import ShiftlabError
from shiftlab.storage import lease
from shiftlab.storage.run import Run

pytestmark = pytest.mark.slow

URI = "s3://lab/a run/α=1"
QUICK = (*SMALL, "models={erm: {}}", "baselines=[]", "seeds=1")


def keys(bucket):
    return {each.key.removeprefix("a run/α=1/") for each in bucket.objects.all()}


def test_each_split_of_a_sweep_lies_below_its_prefix(bucket, made_up_recordings, move):
    tiny = "models={erm: {}}", "baselines=[]", "training={steps: 10, hidden: 8}", "seeds=1"
    results = shiftlab.train("eth_ucy_splits", *tiny, "data.holdout=[eth,hotel]", out=URI)
    assert {"results.csv", "splits/hotel/results.csv"} <= keys(bucket)
    move("laptop")
    pd.testing.assert_frame_equal(shiftlab.report(URI), results)
    assert "mean/alpha=64" in set(results.domain)


@pytest.mark.usefixtures("without_ray", "few_steps")
def test_a_killed_sweep_is_reported_elsewhere_resumes_and_opens_anywhere(bucket, start, move):
    arguments = "sweep", "ood", *SMALL, "models={gcrl: {}}", "baselines=[]", "--out", URI
    arguments += "training.steps=60", "search.trials=4", "seeds=1"
    move("head")
    process = start(*arguments)
    wait_for(lambda: "trials/0002.json" in keys(bucket))
    process.send_signal(signal.SIGSTOP)
    move("laptop")
    assert cli("report", "--run", URI).startswith(f"{URI}: in progress, by process")
    with pytest.raises(ShiftlabError, match="Another command is working on s3://lab/"):
        cli(*arguments)
    process.kill()
    process.wait()
    move("head")
    assert 0 < cli(*arguments).count("gcrl trial") < 4
    assert not any(key.startswith((".", "checkpoints")) for key in keys(bucket))

    move("laptop")
    stored = shiftlab.report()
    assert len(pd.read_csv(Run(URI).path / "trials.csv")) == 4
    assert sorted(shiftlab.evaluate(URI).value) == sorted(stored.value)
    shiftlab.adapt("alpha=64", URI, shots=[4])
    assert all(path.is_file() for path in shiftlab.draw(URI))
    copy = {str(path) for path in contents(Run(URI).path) if not str(path).startswith(".")}
    assert copy == keys(bucket) > {"adaptation.csv", "optuna.db"}


def test_a_lease_expires_and_its_old_holder_writes_no_more(bucket, move, monkeypatch):
    shiftlab.train("ood", *QUICK, out=URI)
    stale = Run(URI)
    with stale.store.locked():
        move("other")
        with pytest.raises(ShiftlabError, match="Another command is working"):
            shiftlab.evaluate(URI)
        monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
        monkeypatch.setattr(lease.Lease, "_renew_periodically", lambda self, over: None)
        shiftlab.evaluate(URI, domain="alpha=3")
        with pytest.raises(ShiftlabError, match="has taken over"):
            stale.results.update([])
    assert "alpha=3" in set(Run(URI).results.read().domain)


def test_the_copy_follows_the_bucket_and_no_key_leads_out_of_it(bucket, tmp_path):
    shiftlab.train("ood", *QUICK, out=URI)
    bucket.Object("a run/α=1/models/erm/seed-0.safetensors").delete()
    for name in ("../../../../escaped", f"{tmp_path}/escaped", ".copy"):
        bucket.put_object(Key=f"a run/α=1/{name}", Body=b"foreign")
    assert Run(URI).trained() == {}
    assert b"foreign" not in contents(tmp_path).values()


def test_other_objects_and_a_missing_bucket_are_named(bucket, tmp_path):
    bucket.put_object(Key="data/deep/tracks.csv", Body=b"mine")
    with pytest.raises(ShiftlabError, match="s3://lab/data is not an empty folder"):
        shiftlab.train("ood", *QUICK, out="s3://lab/data/")
    assert b"mine" not in contents(Path()).values()
    with pytest.raises(ShiftlabError, match=r"s3://none/run: .*bucket does not exist"):
        shiftlab.train("ood", *QUICK, out="s3://none/run")
    assert keys(bucket) == {"data/deep/tracks.csv"}
