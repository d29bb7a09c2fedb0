import math

import numpy as np
import pytest
from scipy import stats

from shiftlab.core.errors import DataError
from shiftlab.envs.domain import Domain
from shiftlab.envs.shifts import alpha_shift, cue_shift
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.charged import Charged
from shiftlab.envs.sources.crowds import Crowds
from shiftlab.envs.sources.orca import Orca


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


@pytest.mark.parametrize("link", [-0.9, 0, 0.65, 1])
def test_the_cue_is_standard_normal_whatever_its_link_to_the_turn(link):
    scenes = walkers([2] * 2000)
    cue, points = cue_shift(scenes, link).features[..., 0], scenes.positions @ [1, 1j]
    assert (cue == cue[:, :1]).all()
    assert stats.kstest(cue[:, 0], "norm").pvalue > 0.01
    course = points[:, 7] - points[:, 6]
    left = ((points[:, -1] - points[:, 7]) * abs(course) / course).imag
    score = stats.norm.ppf(stats.rankdata(left) / (len(left) + 1))
    assert np.corrcoef(cue[:, 0], score)[0, 1] == pytest.approx(link, abs=0.04)


def test_noise_reaches_what_is_observed_and_no_channel(crowds):
    clean, noisy, again = (crowds.test(crowds.domain(f"noise={n}")) for n in (0, 0.1, 0.1))
    assert (noisy.positions - clean.positions)[:, :8].std() == pytest.approx(0.1, rel=0.1)
    assert np.array_equal(noisy.positions[:, 8:], clean.positions[:, 8:])
    assert np.array_equal(noisy.features, clean.features)
    assert noisy.digest() == again.digest()
    assert clean.digest() == crowds.test(crowds.test_domains[0]).digest()


def mean_step(scenes):
    return np.linalg.norm(np.diff(scenes.positions[:, :3], axis=1), axis=-1).mean()


@pytest.mark.parametrize(
    "source",
    [
        Crowds(scenes=400, alpha={}),
        Orca(scenes=100, test="radius=0.3", alpha={}),
        Charged(scenes=100, strength=0, observe=4, predict=2, alpha={}),
    ],
    ids=lambda source: source.source,
)
def test_shifts_compose_on_every_simulator(source):
    dataset = source.load()
    domain = dataset.domain("Speed=1.5, noise=0.001, alpha=16, density=2")
    assert str(domain) == "alpha=16,density=2,noise=0.001,speed=1.5"
    usual, shifted = dataset.test(dataset.domain("density=2")), dataset.test(domain)
    assert shifted.sizes.mean() == 2 * dataset.test(dataset.test_domains[0]).sizes.mean()
    assert mean_step(shifted) / mean_step(usual) == pytest.approx(1.5, rel=0.07)
    assert shifted.features.min() == pytest.approx(16, rel=0.05)
    assert len(dataset.adaptation_scenes(domain)) == len(shifted)


def test_people_with_a_larger_radius_keep_further_apart():
    dataset = Crowds(scenes=200, max_agents=2).load()
    for radius in (0.25, 0.6):
        points = dataset.test(dataset.domain(f"radius={radius}")).positions @ [1, 1j]
        assert abs(points[::2] - points[1::2]).min() == pytest.approx(2 * radius, rel=0.05)


def test_a_crowd_too_dense_to_simulate_is_refused():
    with pytest.raises(DataError, match="At this density"):
        Crowds().generate("test", {"density": 100})


def test_two_channels_are_tested_in_every_combination():
    dataset = Crowds(scenes=4, alpha={"test": [1, 2]}, cue={"test": -1}).load()
    assert list(map(str, dataset.test_domains)) == ["alpha=1,cue=-1", "alpha=2,cue=-1"]
    assert next(iter(dataset.train)) == "corridor/alpha=1,cue=0.95"
    assert str(dataset.domain("Market")) == "alpha=1,cue=-1"
