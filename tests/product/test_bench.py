import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli

import shiftlab
from shiftlab.benchmark import measure, sources
from shiftlab.envs.sources.files import Files
from shiftlab.models.layers.recurrent import run_lstm

BARE = """
import importlib.metadata as metadata, re, sys

def needed(name):
    plain = [r for r in metadata.requires(name) or () if ";" not in r]
    others = (needed(re.match(r"[\\w.-]+", r)[0]) for r in plain)
    return {name.lower().replace("_", "-")}.union(*others)

kept = set().union(*map(needed, "torch numpy numba pandas rich typer pyyaml safetensors".split()))
for module, owners in metadata.packages_distributions().items():
    if not {*kept, "shiftlab"} & {owner.lower().replace("_", "-") for owner in owners}:
        sys.modules[module] = None
from shiftlab.cli.main import main
import shiftlab.benchmark.run as command
def without_pydantic(*arguments, run=command.run_benchmark):  # which only newer typers bring
    sys.modules["pydantic"] = None
    return run(*arguments)
command.run_benchmark = without_pydantic
from shiftlab.benchmark import measure
measure.MIN_SECONDS, command.AGENTS = 0, 4
main("bench")
"""


@pytest.mark.slow
def test_the_models_are_timed_with_eight_packages_and_the_rest_is_named_as_skipped():
    models = [f"--model={name}" for name in ("erm", "gcrl-paper", "grin", "social-gan", "dnri")]
    parts = ["simulate", "read", "train", "sample", "metrics", "adapt", "trials"]
    options = "--agents=2", "--predict=2", "--json", "--out=saved.json"
    command = [sys.executable, "-c", BARE, *parts, *models, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found == json.loads(Path("saved.json").read_text())
    assert found["skipped"] == dict.fromkeys(["simulate", "read", "trials"], "needs pydantic")
    trained = [row for row in found["results"] if row["part"] == "train"]
    assert [row["size"] for row in trained] == [2, 20] * 5
    assert all(row["matmul_share"] > 0 for row in trained)
    assert {row["part"] for row in found["results"]} == {"train", "sample", "metrics", "adapt"}


@pytest.mark.slow
def test_the_table_has_a_line_for_each_simulator_and_leaves_no_file(monkeypatch):
    monkeypatch.setattr(measure, "MIN_SECONDS", 0)
    lines = cli("bench", "Simulate").splitlines()
    assert [line.split()[1] for line in lines[2:]] == ["crowds", "orca", "charged"]
    assert max(map(len, lines)) <= 80
    assert not os.listdir()


@pytest.mark.parametrize("name", sources.FORMATS)
def test_every_reader_is_timed_on_the_same_tracks(name):
    def first_track(file, write):
        write(sources._table(2000), Path(file))
        scenes = next(iter(Files(train=file).load().train.values()))
        return scenes.agents, scenes.positions[0]

    (agents, track), expected = (first_track(*sources.FORMATS[each]) for each in (name, "CSV"))
    assert agents == expected[0]
    assert np.allclose(track, expected[1], atol=1e-4)


@pytest.mark.slow
def test_operations_are_counted_inside_the_fused_kernels():
    lstm, inputs = torch.nn.LSTM(3, 8), torch.randn(5, 100, 3)
    assert measure.flops_of(lambda: run_lstm(lstm, inputs)) == 2 * 5 * 100 * (3 + 8) * 32


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
def test_peak_memory_is_that_of_the_work_alone():
    np.ones(40_000_000).sum()
    assert measure.timed(lambda: np.ones(10_000_000).sum()).peak_bytes == pytest.approx(
        8e7, rel=0.1
    )


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["trian"], {}, "Did you mean 'train'"),
        ([], {"model": "gcr"}, "Did you mean 'gcrl'"),
        ([], {"agents": 0}, "--agents must be from 1"),
        ([], {"agents": 1000, "predict": 1000}, "over the limit"),
        ([], {"out": "."}, "is not a file"),
    ],
)
def test_bad_options_are_refused(arguments, options, message):
    with pytest.raises(shiftlab.ShiftlabError, match=message):
        shiftlab.bench(*arguments, **options)
