"""Runs that earlier releases stored. `release-0.5.0` holds two, with made-up tracks."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftlab
from shiftlab.models.catalog import MODELS

HERE = Path(__file__).parent
FORECASTS = pd.read_csv(HERE / "release-0.5.0/forecasts.csv", keep_default_na=False)


@pytest.fixture(autouse=True)
def _in_a_copy(_own_directory_and_seed):
    shutil.copytree(HERE / "release-0.5.0", ".", dirs_exist_ok=True)


def errors(results):
    own = results[results.metric.str.contains("ade|fde")]
    return own.set_index(["model", "seed", "domain", "metric"]).value.to_dict()


def test_every_model_of_0_5_0_forecasts_as_it_did():
    stored = FORECASTS[FORECASTS.run == "all"]
    assert set(stored.model) == {*MODELS, "mymodel"}
    for (model, adapted, independent), rows in stored.groupby(["model", "adapted", "independent"]):
        predictor = shiftlab.load("all", model, adapted=adapted or None, trust_code=True)
        found = predictor.predict("live.csv", 2, independent=independent)
        assert found.agent.tolist() == rows.agent.tolist()
        columns = ["frame", "x", "y"]
        np.testing.assert_allclose(found[columns], rows[columns], atol=1e-4, err_msg=model)


def test_every_model_of_0_5_0_scores_as_it_did():
    stored = errors(shiftlab.report("all", trust_code=True))
    assert errors(shiftlab.evaluate("all", trust_code=True)) == pytest.approx(stored, rel=1e-4)


def test_a_run_of_0_1_0_scores_as_it_did():
    run = shutil.copytree(HERE / "format-1", "old")
    stored = errors(shiftlab.report(run))
    assert errors(shiftlab.evaluate(run)) == pytest.approx(stored, rel=1e-4)
