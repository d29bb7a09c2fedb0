"""Channels that are distributed alike in every domain, and differ in what they say."""

import numpy as np
import pytest
import torch
from support import prepared, trained

from shiftlab.envs.shifts import cue_shift
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.envs.sources.crowds import Crowds
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import Batch


def domain(seed, link, size=0.4, wobble=0.0):
    """Walkers who swerve by `size` times a standard normal intent, with a channel for each form."""
    scenes, rng = walkers([2] * 1000, seed), np.random.default_rng([seed, 1])
    intent, noise, other = rng.normal(size=(3, scenes.agents))
    swerve = size * intent + wobble * other
    scenes.positions[:, 8:, 0] += swerve[:, None] * np.arange(1, 13)
    kept = rng.random(scenes.agents) < (1 + link) / 2
    forms = {
        "mixed": link * intent + np.sqrt(1 - link**2) * noise,
        "flipped": ((intent > 0) == kept) * 1000.0,
        "shuffled": np.where(rng.random(len(kept)) < abs(link), abs(intent), abs(noise)),
        "intent": intent,
        "measured": swerve + 0.3 * noise,
        "noise": noise * (-1) ** np.arange(len(noise)),
        "constant": 0 * noise,
    }
    for name, values in forms.items():
        scenes = scenes.with_channel(name, np.repeat(values[:, None], 8, axis=1))
    return scenes


@pytest.mark.parametrize("seed", [0, 10])
@pytest.mark.parametrize("links", [(0.95, 0.85, 0.75, 0.65), (0.9, 0.6), (0.8, -0.8, 0.2)])
def test_a_channel_whose_link_differs_is_screened_in_any_form(seed, links):
    model = prepared("gcrl", [domain(seed + n, link) for n, link in enumerate(links)])
    assert model.screened_channels() == ("mixed", "flipped", "shuffled")


@pytest.mark.parametrize("seed", [0, 10])
@pytest.mark.parametrize("link", [0.9, 0.5])
def test_one_link_in_every_domain_is_trusted(seed, link):
    assert not prepared("gcrl", [domain(seed + n, link) for n in range(4)]).screened_channels()


def test_a_cause_is_trusted_where_chance_plays_a_larger_part():
    domains = [domain(n, 0.9, wobble=wobble) for n, wobble in enumerate([0, 0.3, 0.6])]
    assert "intent" not in prepared("gcrl", domains).screened_channels()


def test_a_measurement_is_trusted_where_there_is_more_to_measure():
    domains = [domain(n, 0.9, size=size) for n, size in enumerate([0.2, 0.4, 0.6])]
    assert "measured" not in prepared("gcrl", domains).screened_channels()


@pytest.mark.slow
def test_the_reversed_cue_breaks_erm_and_cannot_move_gcrl():
    dataset = Crowds(scenes=300, cue={}).load()
    domains, scenes = list(dataset.train.values()), dataset.splits.test["market"]
    usual, reversed_ = (Batch.of([cue_shift(scenes, link)]) for link in (0.9, -0.9))
    erm, gcrl = trained("erm", domains, steps=450, hidden=32), prepared("gcrl", domains)
    errors = [score(erm.diverse, batch, 20)["joint_ade"] for batch in (usual, reversed_)]
    assert errors[1] > 1.2 * errors[0]
    assert torch.equal(gcrl.diverse(usual.past, 3), gcrl.diverse(reversed_.past, 3))
