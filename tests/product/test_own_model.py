"""A model in a file of the user's."""

import shutil
from pathlib import Path

import pytest
import torch
from support import CHECKOUT, command, tracks_table, trials

import shiftlab
from shiftlab.api.experiment import run_experiment
from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import ShiftlabError
from shiftlab.testing import BrokenContract, check_model

EXAMPLE = (CHECKOUT / "examples" / "my_model.py").read_text()
SWEEP = """
data: {source: crowds, scenes: 20}
models: {"nets/my_model.py:MyModel": {steps: 10}}
baselines: [constant-velocity]
seeds: 1
"""


def project(model=EXAMPLE, **others):
    Path("nets").mkdir(exist_ok=True)
    for name, text in {"my_model": model, **others}.items():
        Path("nets", f"{name}.py").write_text(text)
    Path("mine.yaml").write_text(SWEEP)
    return "mine.yaml"


def test_the_example_keeps_the_contract():
    project()
    assert check_model("nets/my_model.py:MyModel", hidden=16) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "    def loss(",
            "    diverse = lambda *_: torch.ones(3)\n    def loss(",
            r"diverse is \[3\]",
        ),
        (".amin(1))", ".amin(1).mean())", r"per_scene is \[\], and should be \[scenes\]"),
        ("return Loss(", "return (", "loss returned a Tensor, not a Loss"),
        (".clamp(min=1e-9)", "", "stand on one spot"),
        (
            'self.register_buffer("unit", torch.ones(()))',
            "self.unit = torch.ones(())",
            "stored model",
        ),
        (
            "changes).cumsum(2)",
            "changes).cumsum(2) + __import__('random').random()",
            "noise from torch",
        ),
        (
            "moves = past",
            "past.positions.sub_(1)\n        moves = past",
            "sample changes past.positions in place",
        ),
        (
            "errors = (",
            "batch.future.mul_(2)\n        errors = (",
            "loss changes batch.future in place",
        ),
    ],
)
def test_the_contract_names_what_a_model_does_wrong(old, new, message):
    assert old in EXAMPLE
    project(EXAMPLE.replace(old, new))
    with pytest.raises(BrokenContract, match=message):
        check_model("nets/my_model.py:MyModel")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class MyModel(", "class Mine(", "unknown class 'MyModel'.* Valid: Mine"),
        ("def loss(", "def cost(", "MyModel lacks the method loss"),
        ("MyModel(Forecaster)", "MyModel", "must be a subclass of shiftlab.Forecaster"),
        ("import torch\n", "import torch(\n", r"my_model\.py, line 3"),
        ("import torch\n", "import nowhere\n", r"my_model\.py, line 3: ModuleNotFoundError"),
        ("noise: int = 4", "noise: tuple = (4,)", "mymodel.noise: a setting must be a number"),
        ("noise: int = 4", "noise: int", "noise needs a default"),
        ('{"hidden":', '{"hiden":', "Did you mean 'hidden'"),
    ],
)
def test_a_faulty_file_is_named_before_anything_is_trained(old, new, message):
    with pytest.raises(ShiftlabError, match=message):
        shiftlab.train(project(EXAMPLE.replace(old, new)))
    assert not Path("runs").exists()


def test_names_overrides_and_the_default_search():
    file = project(EXAMPLE.replace("searched = ", "# "))
    plan = Experiment.load(
        file, ["models.nets/my_model.py:MyModel.noise=2", "models.mymodel.hidden=8"]
    ).models["mymodel"]
    assert (plan.settings.noise, plan.settings.hidden, list(plan.space)) == (2, 8, ["lr"])
    named = Experiment.load(file, ["models={wide: {model: 'nets/my_model.py:MyModel'}}"])
    assert list(named.models) == ["wide", "constant-velocity"]


@pytest.mark.slow
def test_ray_train_workers_get_the_code_and_its_helpers_without_the_files():
    model = EXAMPLE.replace("nn.SiLU()", "Gate()").replace(
        "import torch\n", "import torch\nfrom layers import Gate\n"
    )
    file = project(model, layers="from torch.nn import SiLU as Gate\n")
    experiment = Experiment.load(file, ["workers=2", "search.trials=2"])
    shutil.rmtree("nets")
    run = run_experiment(experiment, "run").checked()
    assert list(trials().state) == ["complete"] * 2
    assert len(shiftlab.adapt("speed=2", "run", shots=[4], method="full")) > 0
    again = shiftlab.train("run/best.yaml", "workers=1").query("metric == 'joint_ade'")
    assert again.value.tolist() == pytest.approx(
        run.results.read().query("metric == 'joint_ade'").value.tolist(), rel=1e-3
    )


@pytest.mark.slow
def test_a_run_from_elsewhere_runs_no_code_unless_asked(capsys):
    shiftlab.train(project(), out="ours")
    assert isinstance(shiftlab.load("ours").model, torch.nn.Module)
    shutil.copytree("ours", "theirs")
    with pytest.raises(ShiftlabError, match="--trust-code"):
        shiftlab.load("theirs")
    for run in ("ours", "theirs"):
        code = next(Path(run).glob("code/*/my_model.py"))
        code.write_text(f"{EXAMPLE}\nopen('ran', 'w').close()\n")
        for verb in (shiftlab.load, shiftlab.evaluate, shiftlab.draw, shiftlab.identify):
            with pytest.raises(ShiftlabError, match="--trust-code"):
                verb(run)
        with pytest.raises(ShiftlabError, match="--trust-code"):
            shiftlab.adapt("speed=2", run)
    assert "mymodel" in set(shiftlab.report("theirs").model)
    assert len(shiftlab.evaluate("theirs", model="constant-velocity")) > 0
    assert not Path("ran").exists()
    shiftlab.load("theirs", trust_code=True)
    assert Path("ran").exists()


def test_changed_code_is_another_run():
    shiftlab.train(project())
    shiftlab.train(project())
    shiftlab.train(project(EXAMPLE.replace("SiLU", "ReLU")))
    assert sorted(path.name for path in Path("runs").glob("m*")) == ["mine", "mine-2"]


UNTRAINED = """
import os
import sys

import shiftlab


class MyModel(shiftlab.Forecaster):
    def sample(self, past, k):
        exec(os.environ.get("FAULT", ""))
        x, last = past.positions, past.positions[:, -1:].clone()
        x -= last
        past.sizes[:] = 1
        return last.expand(k, -1, self.shape.predict, -1)
"""
OWN_FIRST = "models=['nets/my_model.py:MyModel']"


def test_a_model_without_a_loss_that_changes_its_input_harms_no_other():
    def errors(results):
        return results.query(
            "model == 'constant-velocity' and metric == 'joint_ade'"
        ).value.tolist()

    file = project(UNTRAINED)
    alone = errors(shiftlab.train(file, "models=[constant-velocity]", out="alone"))
    assert errors(shiftlab.train(file, OWN_FIRST, "parallel=1", out="both")) == alone
    assert errors(shiftlab.evaluate("both")) == alone
    project(UNTRAINED.replace("x -= last", "pass").replace("past.sizes[:] = 1", "pass"))
    assert check_model("nets/my_model.py:MyModel") is None


def test_weights_without_a_loss_are_not_scored_untrained():
    model = UNTRAINED + (
        "    def __init__(self, *given):\n        super().__init__(*given)\n"
        "        self.net = __import__('torch').nn.Linear(1, 1)\n"
    )
    with pytest.raises(ShiftlabError, match="has weights, but lacks the method loss"):
        shiftlab.train(project(model), OWN_FIRST)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("sys.exit(0)", r"the model called sys.exit\(0\)"), ("1 / 0", "ZeroDivisionError")],
)
def test_a_model_that_fails_is_named_with_its_line_in_every_command(fault, cause, monkeypatch):
    model = EXAMPLE.replace(
        "        moves = past", "        exec(os.environ['FAULT'])\n        moves = past"
    )
    file = project(model.replace("import torch\n", "import os, sys, torch\n"))
    tracks_table().to_csv("live.csv")
    monkeypatch.setenv("FAULT", "")
    shiftlab.train(file, "baselines=[]")
    monkeypatch.setenv("FAULT", fault)
    for call in (
        shiftlab.evaluate,
        shiftlab.draw,
        shiftlab.report,
        lambda: shiftlab.adapt("speed=2", shots=[4]),
        lambda: shiftlab.load().predict("live.csv"),
        lambda: shiftlab.train(file, out="again"),
    ):
        with pytest.raises(ShiftlabError, match=rf"my_model\.py, line 31: {cause}"):
            call()
    done = command("predict", "live.csv", "--out", "out.csv", "--run", "runs/mine")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize("options", ["frozen=True", "frozen=True, kw_only=True"])
def test_settings_may_be_decorated_as_the_frozen_dataclass_that_they_are(options):
    model = EXAMPLE.replace("    class Settings", f"    @dataclass({options})\n    class Settings")
    file = project(
        model.replace("import torch\n", "import torch\nfrom dataclasses import dataclass\n")
    )
    shiftlab.train(file, "models.mymodel.hidden=8")
    settings = shiftlab.load().model.settings
    assert (settings.hidden, settings.noise, settings.steps) == (8, 4, 10)
    for each in (settings, shiftlab.Training()):
        with pytest.raises(AttributeError):
            each.steps = 1


def test_a_model_that_is_not_trained_has_its_settings_searched(monkeypatch):
    monkeypatch.setattr("shiftlab.execution.executors.find_spec", lambda _: None)  # no Ray
    Path("damped.py").write_text(
        "import torch, shiftlab\n"
        "class Damped(shiftlab.Forecaster):\n"
        "    class Settings(shiftlab.Settings):\n"
        "        speed: float = 0.0\n"
        "        searched = {'speed': [0.0, 1.0, 3.0]}\n"
        "    def sample(self, past, k):\n"
        "        steps = torch.arange(1, self.shape.predict + 1)[:, None] * self.settings.speed\n"
        "        last = past.positions[:, -1:]\n"
        "        return (last + (last - past.positions[:, -2:-1]) * steps).expand(k, -1, -1, -1)\n"
    )
    sweep = {"data": {"source": "crowds", "scenes": 100}, "models": ["damped.py:Damped"]}
    results = shiftlab.sweep(sweep, "baselines=[constant-velocity]", "seeds=1")
    errors = results[results.metric == "joint_ade"].set_index("model").value
    assert errors["damped"] == pytest.approx(errors["constant-velocity"], rel=1e-4)
