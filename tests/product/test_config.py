import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import CHECKOUT

from shiftlab import models
from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import shipped_sweeps
from shiftlab.core.errors import ShiftlabError
from shiftlab.models.catalog import MODELS, Entry
from shiftlab.models.settings import Range, Training

HEAD = "data: {source: crowds}\n"


def load(text, *overrides, **options):
    Path("mine.yaml").write_text(text)
    return Experiment.load("mine.yaml", overrides, **options)


@pytest.mark.parametrize("name", shipped_sweeps())
def test_a_shipped_sweep_means_the_same_once_it_is_spelled_out(name):
    experiment = Experiment.load(name)
    assert Experiment.of(experiment.resolved()).resolved() == experiment.resolved()


@pytest.mark.parametrize("name", ["ood", "eth_ucy"])
def test_the_alpha_sweeps_search_the_latents_and_k_of_both_models(name):
    models = Experiment.load(name).models
    assert set(models["gcrl"].space) >= {"z_dim", "s_dim", "k", "components"}
    assert set(models["grin"].space) >= {"za_dim", "zg_dim", "k"}


def test_the_smallest_file_gets_a_name_a_search_and_baselines():
    experiment = load(HEAD + "models:\n  gcrl:\n")
    assert experiment.file.name == "mine"
    trials = {name: model.trials for name, model in experiment.models.items()}
    assert trials == {"gcrl": 27, "erm": 0, "blind": 0, "constant-velocity": 0}


@pytest.mark.parametrize(
    ("override", "trials", "divisors"),
    [
        ("training.steps=2700", 27, (27, 9, 3, 1)),
        ("training.steps=1500", 8, (3, 1)),
        ("training.steps=500", 8, (1,)),
        ("training.epochs=10", 27, (9, 3, 1)),
        ("models.gcrl.steps=[600,9000]", 8, (3, 1)),
        ("search.trials=4", 4, (3, 1)),
        ("search.early_stopping=false", 8, (1,)),
    ],
)
def test_the_default_budget_and_the_lengths_follow_from_the_steps(override, trials, divisors):
    experiment = load(HEAD + "models: {gcrl: {}}", override)
    model = experiment.models["gcrl"]
    assert (model.trials, model.rungs(experiment.file.search).divisors) == (trials, divisors)


def test_a_value_fixes_a_setting_and_a_list_or_range_searches_it():
    entry = "{lr: 1e-3, z_dim: 4, s_dim: [2, 4], beta: {low: 1, high: 2}, trials: 3}"
    model = load(HEAD + f"models: {{gcrl: {entry}}}").models["gcrl"]
    assert (model.settings.lr, model.settings.z_dim, model.trials) == (0.001, 4, 3)
    assert set(model.space) == {"s_dim", "beta", "k", "components", "hidden", "zoom", "jitter"}
    assert model.space["beta"] == Range(low=1, high=2)
    assert isinstance(model.space["beta"].low, float)


def test_train_takes_the_allowed_value_nearest_to_the_default():
    text = HEAD + "models: {gcrl: {s_dim: [2, 4], z_dim: {low: 2, high: 6}, k: [10, 20]}}"
    model = load(text, search=False).models["gcrl"]
    assert (model.settings.s_dim, model.settings.z_dim, model.settings.k) == (2, 6, 20)
    assert (model.trials, model.space) == (0, {})


def test_own_settings_beat_shared_ones_which_beat_a_preset():
    text = HEAD + "models: {gcrl-paper: , erm-long: {steps: 9}}"
    assert load(text).models["gcrl-paper"].settings.total_steps(640) == 3000
    models = load(text, "training.steps=5").models
    assert models["gcrl-paper"].settings.total_steps(640) == 5
    assert load(text, "training.epochs=5").models["erm-long"].settings.total_steps(640) == 9


def test_places_and_sources_are_found_in_any_letter_case():
    source = Experiment.load("ood", ["data.source=ETH-UCY", "data.holdout=Hotel"]).source
    assert (source.source, source.holdout) == ("eth-ucy", "hotel")


def test_an_override_changes_one_side_of_an_alias():
    models = load(HEAD + "models: {erm: &a {k: 3}, blind: *a}", "models.erm.k=4").models
    assert (models["erm"].settings.k, models["blind"].settings.k) == (4, 3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "seed: unknown key 'seed'. Did you mean 'seeds'?"),
        ("search.trails=1", "search.trails: unknown key 'trails'. Did you mean 'trials'?"),
        ("data.alpha.tset=1", "data.alpha.tset: unknown key 'tset'. Did you mean 'test'?"),
        ("data.source=ETH_UCY", "data.source: unknown source 'eth_ucy'. Did you mean 'eth-ucy'?"),
        ("data.scenes=1e9", "data: scenes × max_agents × (observe + predict) is over 50,000,000"),
        ("data.holdout=moon", "data.holdout: should be 'corridor', "),
        ("data.alpha.test=[.nan]", "data.alpha.test.0: should be a finite number"),
        ("models.gcrl.zdim=4", "models.gcrl.zdim: unknown key 'zdim'. Did you mean 'z_dim'?"),
        ("models.gcrl.zdim=[4]", "models.gcrl.zdim: unknown key 'zdim'"),
        ("models.gcrl.zdim=[]", "models.gcrl.zdim: "),
        ("models.gcrl.lr=-1", "models.gcrl.lr: should be greater than 0 (got -1)"),
        ("models.gcrl.k=[5,0]", "models.gcrl.k: should be greater than or equal to 1 (got 0)"),
        ("models.gcrl.k=[]", "models.gcrl.k: the list of choices is empty"),
        ("models.gcrl.k={low: 5, high: 2}", "models.gcrl.k: low must be less than high"),
        ("models.gcrl.k={low: 1.5, high: 4}", "models.gcrl.k: should be a valid integer"),
        ("models.gcrl.beta={low: 0, high: 1, log: true}", "a log range must start above zero"),
        ("models.gcrl.preset=[paper]", "models.gcrl.preset: cannot be searched"),
        ("models.grcl={}", "models: unknown model 'grcl'. Did you mean 'gcrl'?"),
        ("models={gcrl-/../x: {}}", "may only have"),
        ("models.gcrl=3", "models.gcrl: should hold keys with values"),
        ("models.blind.channels=all", "models.blind.channels: blind always has channels: none"),
        ("training.step=3", "training.step: unknown key 'step'. Did you mean 'steps'?"),
        ("training.steps=0", "training.steps: should be greater"),
        ("baselines=[nope]", "baselines: unknown model 'nope'"),
        ("seeds=0", "seeds: should be greater than or equal to 1"),
        ("seeds.x=1", "seeds is a single value"),
        ("seeds", "is not an override"),
        ("seeds=[", "The override of seeds"),
    ],
)
def test_a_bad_setting_names_its_key_and_cause(override, message):
    with pytest.raises(ShiftlabError) as error:
        Experiment.load("ood", [override])
    assert message in str(error.value)


def doubling(form):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{i + 1}: &a{i + 1} {form.replace('?', f'*a{i}')}\n" for i in range(60)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\nseeds: 2", "mine.yaml, line 2: the key 'seeds' is given twice"),
        ("a:\n\tb: 1", "mine.yaml, line 2"),
        ("", "must hold keys with values"),
        (HEAD, "models: is missing"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("a: " + "[" * 5000, "nested over 20 levels"),
        ("#" * 200_000, "too large"),
        (doubling("[?, ?]") + HEAD + "models: {erm: {k: *a60}}", "unknown key 'a0'"),
        (doubling("{<<: [?, ?]}"), "unknown key 'a0'"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(ShiftlabError, match=message):
        load(text)


def test_a_file_is_checked_before_anything_heavy_is_imported():
    arguments = ["-X", "importtime", "-m", "shiftlab", "sweep", "ood", "models.gcrl.k=0"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1
    assert "Error: models.gcrl.k: should be greater" in done.stderr
    assert "pydantic" in imported
    assert not imported & {"torch", "ray", "optuna", "pandas", "numba", "scipy"}


def test_a_built_in_model_takes_one_file_and_one_line(monkeypatch, tmp_path):
    shutil.copy(CHECKOUT / "examples/my_model.py", tmp_path / "novel.py")
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    monkeypatch.setitem(MODELS, "novel", Entry("novel:MyModel"))
    plan = Experiment.load("eth_ucy", ["models={novel: {noise: 3}}"]).models["novel"]
    assert (plan.settings.noise, set(plan.space)) == (3, {"hidden", "lr"})


@pytest.mark.parametrize(
    ("body", "message"),
    [({"steps": 5}, "steps needs a type"), ({"__annotations__": {"space": int}}, "named space")],
)
def test_a_setting_that_would_be_ignored_or_hide_a_method_is_refused(body, message):
    with pytest.raises(TypeError, match=message):
        type("Mine", (Training,), body)


def test_a_shipped_sweep_takes_only_an_untrained_model():
    experiment = Experiment.load("eth_ucy", ["models={constant-velocity: {}}", "baselines=[]"])
    assert list(experiment.models) == ["constant-velocity"]
