"""GRIN on charged particles, from the sweep file to its tables and pictures."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from support import cli, prepared

import shiftlab
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.metrics.registry import ade
from shiftlab.rendering.figures.model import forecasts_figure, relations_figure

TINY = ("data.scenes=100", "data.observe=10", "data.predict=4", "training.steps=10", "seeds=1")
MODELS = "models={grin: {k: 5}, grin-paper: {hidden: 16}}"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("charged")
    with chdir(folder):
        shown = cli("train", "charged", *TINY, MODELS, "parallel=1")
    return folder / "runs/charged", shown


@pytest.fixture
def run(finished):
    return Path(shutil.copytree(finished[0], "run"))


def values(table):
    return table.set_index(["model", "domain", "metric"]).value.sort_index()


@pytest.mark.slow
def test_each_model_gets_the_metrics_that_it_has(finished):
    table = pd.read_csv(finished[0] / "results.csv")
    having = table.groupby("metric").model.apply(set)
    assert having["mmd2"] == having["joint_ade"] == {"grin", "grin-paper", "constant-velocity"}
    assert having["nll"] == having["nll_sd"] == {"grin", "grin-paper"}
    assert having["sign_accuracy"] == {"grin"}
    assert having["mmd2_p@grin"] == {"grin-paper", "constant-velocity"}
    for text in (
        "best-of-100",
        "MMD²",
        "truth than grin",
        "NLL",
        " signs",
        "Latents of grin",
    ):
        assert text in finished[1]


@pytest.mark.slow
def test_evaluating_again_gives_the_same_rows(run):
    stored = values(pd.read_csv(run / "results.csv"))
    pd.testing.assert_series_equal(values(shiftlab.evaluate(run)), stored)


@pytest.mark.slow
def test_any_two_models_can_be_compared_in_a_new_domain(run):
    pair = ["constant-velocity", "grin-paper"]
    one, other = (shiftlab.evaluate(run, domain="particles=8", model=m) for m in (pair, pair[::-1]))
    worse = values(one)["grin-paper", "particles=8", "mmd2_p@constant-velocity"]
    better = values(other)["constant-velocity", "particles=8", "mmd2_p@grin-paper"]
    assert worse + better == pytest.approx(1)


@pytest.mark.slow
def test_grin_adapts_to_another_force(run):
    table = shiftlab.adapt("strength=3", run, shots=[8], model="grin", method="full")
    errors = table[table.metric == "joint_ade"].set_index("shots").value
    assert errors[8] != errors[0]


@pytest.mark.slow
def test_pictures_are_drawn_for_what_each_model_has(run):
    paths = shiftlab.draw(run, scene=3, model=["grin-paper", "constant-velocity"])
    kinds = ["grin-paper-forecasts", "grin-paper-relations", "grin-paper-latents"]
    assert [path.stem for path in paths] == [
        f"{n}-3" for n in [*kinds, "constant-velocity-forecasts"]
    ]
    assert all(imread(path).std() > 0.05 for path in paths)
    with pytest.raises(ShiftlabError, match="0 to 19"):
        shiftlab.draw(run, scene=20)


def test_a_picture_shows_forecasts_where_the_scene_is():
    scene = walkers([3])
    scene.positions[:] = 5e6 + np.arange(20)[:, None] * [[[1, 2]], [[0, 1]], [[3, 0]]]
    figure = forecasts_figure(prepared("constant-velocity", [scene]), scene, 5, r"$\bad$", ade)
    figure.savefig("any.png")
    drawn = figure.axes[0].collections[0].get_segments()
    assert np.allclose(drawn, scene.positions[:, 7:], atol=1e-3, rtol=0)


@pytest.mark.parametrize("agents", [1, 3, 30])
def test_the_matrix_has_a_cell_for_each_edge(agents):
    scene = walkers([agents])
    figure = relations_figure(prepared("grin", [scene]), scene, "")
    assert figure.axes[1].images[0].get_array().count() == agents * min(agents - 1, 10)
