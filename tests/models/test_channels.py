"""A channel is judged by how it behaves across the training domains, whatever its name or form."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import prepared, trained

from shiftlab.core.devices import repeatable
from shiftlab.envs.shifts import alpha_shift
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import Batch

STRENGTHS = [1, 2, 4, 8]


def swerving(seed):
    """Walkers who all change course as the future begins, and that change [A, 2] in map axes."""
    scenes = walkers([2] * 300, seed)
    swerve = np.random.default_rng([seed, 1]).normal(0, 0.4, (scenes.agents, 2))
    scenes.positions[:, 8:] += swerve[:, None] * np.arange(1, 13)[:, None]
    return scenes, swerve


def with_columns(scenes, **columns):
    for name, values in columns.items():
        scenes = scenes.with_channel(name, np.repeat(values[:, None], 8, axis=1))
    return scenes


@pytest.mark.parametrize(
    "form",
    [
        lambda cue, a: a * (abs(cue) + 1),
        lambda cue, a: cue + 1000 * a,
        lambda cue, a: a * cue,
        lambda cue, a: -np.log(a * (abs(cue) + 1)) / 1e6,
        lambda cue, a: 0 * cue + a,
    ],
)
@pytest.mark.parametrize("kind", ["gcrl", "erm-screened"])
def test_a_column_that_varies_by_domain_cannot_move_a_forecast(kind, form):
    def domain(seed, strength):
        scenes, swerve = swerving(seed)
        return with_columns(scenes, alpha=swerve[:, 1], quality=form(swerve[:, 0], strength))

    model = prepared(kind, [domain(seed, a) for seed, a in enumerate(STRENGTHS)])
    assert model.screened_channels() == ("quality",)
    forecasts = [model.diverse(Batch.of([domain(9, a)]).past, 3) for a in (1, 64)]
    assert torch.equal(*forecasts)


@pytest.fixture(scope="module")
def blind_error():
    """The error without any channel."""
    with repeatable():
        blind = trained("blind", [swerving(seed)[0] for seed in range(4)], steps=300, hidden=48)
    return score(blind.diverse, Batch.of([swerving(9)[0]]), 20)["joint_ade"]


@pytest.mark.parametrize("form", ["map axes", "left or right"])
@pytest.mark.slow
def test_a_useful_and_stable_feature_is_used_beside_a_screened_copy_of_it(form, blind_error):
    def domain(seed, strength):
        scenes, swerve = swerving(seed)
        if form == "left or right":
            heading = (scenes.positions[:, 7] - scenes.positions[:, 4]) @ [1, 1j]
            turned = swerve @ [1, 1j] * abs(heading) / heading
            swerve = np.column_stack([turned.real, turned.imag])
        u, v = swerve.T
        return with_columns(scenes, u=u, v=v, leak=u + 10 * strength)

    domains = [domain(seed, a) for seed, a in enumerate(STRENGTHS)]
    test = Batch.of([domain(9, 64)])
    gcrl = trained("gcrl", domains, steps=300, hidden=48)
    assert gcrl.screened_channels() == ("leak",)
    assert score(gcrl.diverse, test, 20)["joint_ade"] < 0.75 * blind_error


def test_a_goal_passes_the_screen_although_people_walk_other_ways_in_each_domain():
    def domain(seed, axes):
        scenes = walkers([2] * 300, seed)
        scenes = replace(scenes, positions=scenes.positions * axes)
        goal = scenes.positions[:, -1] - scenes.positions[:, 7]
        return with_columns(scenes, x=goal[:, 0], y=goal[:, 1], scaled=goal[:, 1] * (1 + 7 * seed))

    model = prepared("gcrl", [domain(0, [1, 0.1]), domain(1, [0.02, 1])])
    assert model.screened_channels() == ("scaled",)


def test_after_calibration_a_screened_channel_reaches_s_and_never_z():
    domains = [alpha_shift(walkers([3] * 9, seed), a) for seed, a in enumerate(STRENGTHS)]
    model, new = prepared("gcrl", domains), Batch.of([alpha_shift(walkers([3] * 9), 64)])
    before = model.posteriors(new.past)
    model.calibrate(new)
    after = model.posteriors(new.past)
    assert torch.equal(before["z"].mean, after["z"].mean)
    assert not torch.allclose(before["s"].mean, after["s"].mean)


def test_one_domain_screens_nothing_but_values_far_out_of_range_are_hidden():
    scenes = walkers([3] * 20)
    model = prepared("gcrl", [alpha_shift(scenes, 1)])
    assert model.screened_channels() == ()
    usual, far, farther = (Batch.of([alpha_shift(scenes, a)]).past for a in (1, 64, 1e6))
    assert torch.equal(model.diverse(far, 3), model.diverse(farther, 3))
    assert not torch.equal(model.diverse(usual, 3), model.diverse(far, 3))


def test_blind_ignores_every_channel():
    scenes = alpha_shift(walkers([3]), 1)
    model, other = prepared("blind", [scenes]), replace(scenes, features=scenes.features * np.nan)
    assert torch.equal(*(model.diverse(Batch.of([each]).past, 3) for each in (scenes, other)))
