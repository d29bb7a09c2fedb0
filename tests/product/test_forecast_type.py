"""A model may return a `Forecast` in place of a tensor."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from support import tracks_table

import shiftlab
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation import sampling
from shiftlab.testing import BrokenContract, check_model

CODE = """
import torch
from shiftlab import Forecast, Forecaster

class Plain(Forecaster):
    def sample(self, past, k):
        noise = past.agent_noise(k, self.shape.predict, 2).transpose(0, 1)
        return past.positions[:, -1:] + noise.cumsum(2)

class Typed(Plain):
    def sample(self, past, k):
        paths = super().sample(past, k)
        return Forecast(paths, torch.full(paths.shape[:2], 1 / k), torch.ones_like(paths))

class Transposed(Plain):
    def sample(self, past, k):
        paths = super().sample(past, k)
        return Forecast(paths, torch.ones(paths.shape[:2]).T)
"""


@pytest.fixture(autouse=True)
def _code():
    Path("m.py").write_text(CODE)


@pytest.mark.slow
def test_a_forecast_is_scored_drawn_and_predicted_as_its_tensor_is():
    check_model("m.py:Typed")
    data = {"source": "files", "train": tracks_table(0), "test": tracks_table(1)}
    sweep = {"data": data, "models": ["m.py:Plain", "m.py:Typed"], "baselines": [], "seeds": 1}
    scores = shiftlab.train(sweep).pivot(index="metric", columns="model", values="value").dropna()
    of_paths = scores[~scores.index.str.match("coverage|area|end_nll")]
    assert of_paths.plain.tolist() == of_paths.typed.tolist()
    assert scores.plain.end_nll != scores.typed.end_nll
    live = tracks_table(2).query("frame < 200")
    plain, typed = (shiftlab.load(model=name).predict(live) for name in ("plain", "typed"))
    pd.testing.assert_frame_equal(plain, typed)
    assert shiftlab.draw(model="typed")[0].is_file()


def test_probabilities_of_the_wrong_shape_are_named():
    with pytest.raises(BrokenContract, match=r"probabilities is \[30, 1\], and should be \[k, age"):
        check_model("m.py:Transposed")


def test_every_field_survives_forecasting_in_slices(monkeypatch):
    def sample(past, k):
        paths = past.positions.expand(k, -1, -1, -1)
        return shiftlab.Forecast(paths, paths[..., 0, 0], 2 * paths)

    monkeypatch.setattr(sampling, "SLICE_POINTS", 100)
    batch = shiftlab.Batch.of([walkers([3, 1, 4, 2])])
    found, whole = sampling.forecast(sample, batch, 2), sample(batch.past, 2)
    torch.testing.assert_close(vars(found), vars(whole))
