"""MMD² and the three-sample test, on distributions whose answers are known."""

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm

from shiftlab.metrics import mmd
from shiftlab.metrics.mmd import ConditionalMmd
from shiftlab.metrics.significance import relative_mmd_p_value


def test_it_matches_the_direct_formula(monkeypatch):
    monkeypatch.setattr(mmd, "ROWS_PER_CHUNK", 7)
    past, truth, drawn = 50 + torch.randn(41, 6), torch.randn(41, 4), 2 * torch.randn(21, 4)

    def kernel(a, b):
        factors = [
            (1 + cdist(x, y) ** 2 / (2 * np.median(pdist(every)) ** 2)) ** -0.5
            for x, y, every in zip(a, b, (past, truth), strict=True)
        ]
        return factors[0] * factors[1]

    x, y = (past[:20], truth[:20]), (past[20:], drawn)
    within = [kernel(a, a)[~np.eye(len(a[0]), dtype=bool)].mean() for a in (x, y)]
    expected = sum(within) - 2 * kernel(x, y).mean()
    assert ConditionalMmd(past, truth)(drawn).squared == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 1])
def test_shifted_gaussians_have_the_integrals_value(shift):
    """The difference of two draws is N(shift, 2), and σ is the median of |N(0, 2)|."""
    sigma = norm.ppf(0.75) * 2**0.5

    def mean_kernel(mean):
        return quad(
            lambda d: norm.pdf(d, mean, 2**0.5) * (1 + d * d / 2 / sigma**2) ** -0.5, -20, 20
        )[0]

    expected = mean_kernel(0) * 2 * (mean_kernel(0) - mean_kernel(shift))
    found = ConditionalMmd(torch.randn(6000, 1), torch.randn(6000, 1))(shift + torch.randn(3000, 1))
    error = np.linalg.norm(found.influence)
    assert abs(found.squared - expected) < 3 * error < (0.25 * expected or 2e-3)


def test_it_sees_a_wrong_link_between_past_and_future():
    past = torch.randn(2000, 1)
    measure = ConditionalMmd(past, past + 0.1 * torch.randn_like(past))
    assert measure(-past[1000:]).squared > 20 * abs(measure(past[1000:]).squared)


def rejection_rate(bias, reference_bias, repeats=1):
    """How often p < 0.05, for models with these biases. `repeats` mimics overlapping windows."""

    def noise(count):
        return torch.randn(count // repeats, 2).repeat_interleave(repeats, 0)

    values = []
    for _ in range(400):
        past = noise(400)
        measure = ConditionalMmd(past, past + noise(400))
        a, b = (measure(past[200:] + torch.randn(200, 2) + b) for b in (bias, reference_bias))
        values.append(relative_mmd_p_value(a.squared - b.squared, a.influence, b.influence))
    return np.mean(np.array(values) < 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 4])
def test_equally_wrong_models_are_rejected_one_time_in_twenty(repeats):
    assert 0.02 <= rejection_rate(0.7, -0.7, repeats) <= 0.08


@pytest.mark.slow
def test_two_correct_models_are_rejected_no_more_often():
    assert rejection_rate(0, 0) <= 0.05


@pytest.mark.slow
def test_a_worse_model_is_rejected_and_a_better_one_is_not():
    assert rejection_rate(1, 0) > 0.9
    assert rejection_rate(0, 1) == 0


def test_a_model_is_no_further_than_itself():
    past = torch.zeros(8, 2)
    found = ConditionalMmd(past, past)(past[4:])
    assert (found.squared, relative_mmd_p_value(0, found.influence, found.influence)) == (0, 1)
