import math

import numpy as np
import pytest
from support import walkers

from shiftlab.envs.crowds import Crowds
from shiftlab.envs.domain import Domain
from shiftlab.envs.errors import DataError
from shiftlab.envs.shifts import alpha_shift


@pytest.mark.parametrize(("observe", "predict"), [(8, 12), (10, 3), (2, 1)])
@pytest.mark.parametrize("alpha", [0, 0.5, 64])
def test_the_alpha_channel_follows_its_formula(observe, predict, alpha):
    scenes = walkers([2, 1], observe=observe, predict=predict)
    shifted, lag = alpha_shift(scenes, alpha), min(observe, predict)
    for track, channel in zip(scenes.positions, shifted.features[..., 0], strict=True):
        v = [(0, 0)] + [track[t] - track[t - 1] for t in range(1, len(track))]
        assert channel == pytest.approx(
            [alpha * (math.dist(v[t + lag], v[t]) + 1) for t in range(observe)]
        )
    assert np.array_equal(shifted.positions, scenes.positions)


@pytest.mark.parametrize("text", ["alpha=64", "ALPHA = 6.4e1", "α=64.0", "market/alpha=64"])
def test_spellings_of_a_domain_have_one_name(crowds, text):
    assert str(crowds.domain(text)) == "alpha=64"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("beta=1", "Valid shifts: alpha"),
        ("alpha=nan", "must be a number"),
        ("alpha=1e300", "must be a number"),
        ("alpha=", "must be a number"),
        ("alpha=1,alpha=2", "twice"),
        ("campus/alpha=1", "The test scenes are market"),
        ("", "a valid name is alpha=1"),
        ("cue=0", "trained with data.cue.* Valid shifts: alpha, density, noise, radius, speed"),
        ("noise=-1", "from 0 to"),
        ("speed=0", "from 0.1 to 10"),
    ],
)
def test_a_bad_domain_is_explained(crowds, text, message):
    with pytest.raises(DataError, match=message):
        crowds.domain(text)


def test_training_domains_take_their_alphas_in_order(crowds):
    names = ["corridor/alpha=1", "crossing/alpha=2", "plaza/alpha=4", "station/alpha=8"]
    assert list(crowds.train) == list(crowds.validation) == names
    assert [round(scenes.features.min()) for scenes in crowds.train.values()] == [1, 2, 4, 8]


def test_without_a_shift_a_domain_is_a_place():
    dataset = Crowds(scenes=4).load()
    assert dataset.test_domains == (Domain("market"),)
    with pytest.raises(DataError, match="feature channel"):
        dataset.domain("alpha=2")
