import math
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from support import SMALL, cli, command, contents, prepared

import shiftlab
from shiftlab.adaptation import curves
from shiftlab.adaptation.adapter import STANDARDISE, Adapter, two_folds
from shiftlab.adaptation.curves import source_scenes
from shiftlab.adaptation.processes import map_in_forks
from shiftlab.api import adapt as adapt_module
from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import USER_ERRORS
from shiftlab.envs.shifts import alpha_shift
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.eth_ucy import EthUcy
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.storage.run import Run
from shiftlab.storage.weights import load_model


def changed_parts(before, after):
    names = [name for name in before if not torch.equal(before[name], after[name])]
    return {name.removeprefix("networks.").split(".")[0] for name in names}


def test_adapting_helps_freezes_z_and_leaves_the_source_intact(trained_run):
    for path in trained_run.glob("models/*/seed-1.*"):
        path.unlink()  # one seed takes half as long
    run, models = Run(trained_run), contents(trained_run / "models")
    done = command(
        "--domain", "alpha=64", "--run", trained_run, "--shots", 64, module="shiftlab.adapt"
    )
    assert done.returncode == 0, done.stderr
    assert "leaks the future by design" in done.stdout
    assert contents(trained_run / "models") == models

    table = run.adaptation.read()
    assert list(table) == ["model", "seed", "domain", "method", "shots", "metric", "value"]
    ade = table[table.metric == "joint_ade"].groupby(["model", "method", "shots"]).value.mean()
    assert ade["gcrl", "default", 64] < 0.9 * ade["gcrl", "default", 0]
    assert ade["grin", "default", 64] < 0.9 * ade["grin", "default", 0]
    assert ade["erm", "full", 64] < 0.9 * ade["erm", "full", 0]

    source, adapted = run.model_path("gcrl", 0), run.adapted_path("gcrl", 0, "alpha=64", 64)
    changed = changed_parts(load_file(source), load_file(adapted))
    assert "attached/calibration/shares" in changed
    changed = {name for name in changed if not name.startswith("attached/")}
    assert changed - {"s_encoder", "s_prior", "past_decoder", "future_decoder"} == {"viewer"}
    past = Batch.of([alpha_shift(walkers([3, 2]), 64)]).past
    assert torch.equal(*(load_model(path).posteriors(past)["z"].mean for path in (source, adapted)))

    saved = shiftlab.evaluate(trained_run, domain="alpha=64", model="gcrl", adapted="alpha=64")
    assert saved.value[saved.metric == "joint_ade"].mean() == pytest.approx(
        ade["gcrl", "default", 64]
    )


@pytest.mark.parametrize("kind", ["gcrl", "gcrl-paper"])
@pytest.mark.parametrize(
    ("method", "parts"),
    [
        ("mixture", {"s_prior"}),
        ("weights+s", {"s_prior", "s_encoder", "past_decoder", "future_decoder"}),
        ("all", {"s_prior", "s_encoder", "past_decoder", "future_decoder"}),
    ],
)
def test_each_method_tunes_its_own_parts(kind, method, parts, few_steps):
    source = prepared(kind, [walkers([2, 3])])
    adapted = Adapter(source, 20, "cpu").adapt(walkers([2, 3]), method).model
    assert changed_parts(source.state_dict(), adapted.state_dict()) == parts
    flows = [model.s_prior.flow.state_dict() for model in (source, adapted)]
    assert bool(changed_parts(*flows)) == (method == "all")


@pytest.mark.parametrize(
    ("kind", "frozen"), [("grin", {"dynamics", "plan"}), ("grin-paper", {"decoder"})]
)
def test_grin_keeps_its_mechanism(kind, frozen, few_steps):
    source, scenes = prepared(kind, [walkers([2, 3])], hidden=16), walkers([2, 3])
    default, full = (
        changed_parts(source.state_dict(), model.state_dict())
        for model in map(partial(Adapter(source, 20, "cpu")._tuned, scenes), ["default", "full"])
    )
    assert default
    assert full - default == frozen


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "constant-velocity"])
def test_scratch_does_not_depend_on_the_source(kind, few_steps):
    sources = [
        prepared(kind, [alpha_shift(walkers([2, 3], seed), a) for a in (1, 2)]) for seed in (1, 2)
    ]
    scenes = alpha_shift(walkers([2, 3]), 64)
    one, other = (Adapter(each, 20, "cpu").adapt(scenes, "scratch").model for each in sources)
    assert changed_parts(*(each.state_dict() for each in sources))
    assert not changed_parts(one.state_dict(), other.state_dict())


def test_a_comparison_has_every_method_its_cost_and_a_plot(trained_run, few_steps):
    methods = {"default", "mixture", "weights+s", "all", "full", "scratch"}
    run = Run(trained_run)
    options = "--shots", 8, "--model", "gcrl", "--compare"
    assert "source ADE" in cli("adapt", "--domain", "radius=0.6", "--run", trained_run, *options)
    table = run.adaptation.read()
    assert set(table.domain) == {"alpha=1,radius=0.6"}
    found = table[table.seed == 0].set_index(["method", "shots", "metric"]).value.sort_index()
    assert set(table.method) == methods
    assert set(table.seed) == {0, 1}
    assert ("scratch", 0) not in found.index
    assert found["scratch", 8, "joint_ade@source"] > found["default", 0, "joint_ade@source"]

    model, dataset = load_model(run.model_path("gcrl", 0)), run.experiment.source.load()
    in_training = [score(model.diverse, Batch.of([v]), 20) for v in dataset.validation.values()]
    assert found["all", 0, "joint_ade@source"] == pytest.approx(
        np.mean([each["joint_ade"] for each in in_training])
    )
    assert (trained_run / "pictures/alpha=1,radius=0.6/gcrl-adaptation.png").is_file()


@pytest.mark.parametrize("name", ["alpha=64", "eth/alpha=64", "speed=2"])
def test_the_cost_is_never_measured_on_scenes_that_were_adapted_on(made_up_recordings, name):
    dataset = EthUcy(alpha={}).load()
    spare = dataset.adaptation_scenes(dataset.target(name))
    points = set((spare.positions.round(4) @ [1, 1j]).ravel())
    for scenes in source_scenes(dataset, spare).values():
        assert not points & set((scenes.positions.round(4) @ [1, 1j]).ravel())


def test_the_source_is_kept_when_adapting_does_not_help(trained_run):
    run = Run(trained_run)
    dataset, source = run.experiment.source.load(), load_model(run.model_path("gcrl", 0))
    scenes = dataset.adaptation_scenes(dataset.domain("alpha=64"))
    useless = replace(scenes, features=np.random.default_rng(0).permutation(scenes.features))
    adapter = Adapter(source, 20, "cpu")
    kept, *changes = adapter.adapt(useless, "default")
    assert not any(changes)
    assert kept.networks is source.networks
    assert adapter.adapt(scenes.select(np.arange(1)), "default") == (source, False, False)
    assert any(adapter.adapt(scenes, "default")[1:])


@pytest.mark.parametrize(
    ("screens", "errors", "expected"),
    [
        (True, {None: 1, STANDARDISE: 0.6, "default": 0.597}, STANDARDISE),
        (True, {None: 1, STANDARDISE: 0.6, "default": 0.55, "all": 0.5}, "all"),
        (True, {None: 1, STANDARDISE: 1, "default": 1, "all": 0.5}, "all"),
        (True, {None: 1, STANDARDISE: 1.2, "default": 1.1, "all": math.inf}, None),
        (False, {None: 1, "default": 0.999, "all": 0.5}, "all"),
    ],
)
def test_longer_tunings_are_skipped_only_if_standardising_is_enough(screens, errors, expected):
    source = prepared("gcrl", [alpha_shift(walkers([2, 3]), 1)], hidden=8)
    source.networks.transform.channels.shifting.fill_(screens)
    assert Adapter(source, 20, "cpu")._choose(lambda m, brief=False: errors[m]) == expected


def test_cores_and_stored_scores_change_no_result(trained_run, few_steps, monkeypatch):
    found = []
    for cores in (2, 1):
        monkeypatch.setattr(adapt_module, "cores", lambda cores=cores: cores)
        table = shiftlab.adapt("alpha=64", trained_run, model="erm", shots=[4], method="default")
        found.append((table, contents(trained_run / "adapted")))
        monkeypatch.setattr(curves, "_sweep_scores", lambda *_: {})
    pd.testing.assert_frame_equal(found[0][0], found[1][0])
    assert found[0][1] == found[1][1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_fork_that_fails_or_dies_ends_the_work_with_its_cause():
    def fail(item):
        raise shiftlab.DataError(f"no {item}")

    assert os.getpid() not in set(map_in_forks(lambda _: os.getpid(), range(4), 2))
    with pytest.raises(shiftlab.DataError, match="no 0"):
        list(map_in_forks(fail, range(4), 2))
    with pytest.raises(shiftlab.ShiftlabError, match="worker process died"):
        list(map_in_forks(os._exit, range(4), 2))


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 90)), min_size=1, unique=True))
def test_held_out_scenes_share_no_frame_with_those_tuned_on(places):
    recording, start = map(np.array, zip(*places, strict=True))
    scenes = replace(walkers([1] * len(places)), recording=recording, start=start)
    for tune_on, held_out in two_folds(scenes):
        for name, first in zip(tune_on.recording, tune_on.start, strict=True):
            assert (abs(held_out.start[held_out.recording == name] - first) >= 20).all()


@pytest.mark.slow
def test_without_a_run_the_default_is_trained_first(few_steps, monkeypatch, caplog):
    small = Experiment.load(
        "ood", [*SMALL, "data.max_agents=3", "seeds=1", "parallel=1"]
    ).resolved()
    Path("small.yaml").write_text(yaml.safe_dump(small))
    monkeypatch.setattr(adapt_module, "shipped_sweeps", lambda: {"ood": Path("small.yaml")})
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0}, raising=False)
    for first_time in (True, False):
        table = shiftlab.adapt("alpha=64")
        assert ("There is no run here yet" in caplog.text) == first_time
        caplog.clear()
    assert set(table.shots) == {0, 10}  # all that there are


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": [1000]}, "has only 75 scenes"),
        ({"shots": [-1]}, "negative"),
        ({"model": "gcr"}, "Did you mean 'gcrl'"),
        ({"model": "constant-velocity"}, "no weights to adapt"),
        ({"method": "ful"}, "Did you mean 'full'"),
        ({"method": "full", "compare": True}, "not both"),
    ],
)
def test_a_bad_request_changes_nothing(trained_run, options, message):
    before = contents(trained_run)
    with pytest.raises(USER_ERRORS, match=message):
        shiftlab.adapt("alpha=64", trained_run, **options)
    assert contents(trained_run) == before
