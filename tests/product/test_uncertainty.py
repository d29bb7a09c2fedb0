"""Mixtures, their regions, and calibration, against closed forms and plain loops."""

import numpy as np
import pytest
from matplotlib.path import Path
from scipy.stats import multivariate_t

from shiftlab.core.errors import DataError, ShiftlabError
from shiftlab.uncertainty.calibration import Calibration, likeliest_widths, mixture_of
from shiftlab.uncertainty.mixture import Mixture
from shiftlab.uncertainty.online import OnlineCalibration
from shiftlab.uncertainty.regions import Regions

STEPS = 12


def random_mixture(agents=6, origin=0.0):
    rng = np.random.default_rng(0)
    paths = origin + rng.normal(size=(20, agents, 2, 2)) * rng.uniform(0.2, 3, (agents, 1, 1))
    probabilities = rng.dirichlet(np.full(20, 0.5), agents).T
    return Mixture(paths, probabilities, rng.uniform(0.1, 0.6, paths.shape))


def signed_area(ring):
    x, y = (ring - ring[0]).T
    return (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def calibrated(scores, kinds=None):
    return Calibration.fit(np.ones(scores.shape[1]), scores, kinds, np.ones(len(scores), bool))


def test_the_density_is_that_of_student_t_kernels_even_in_map_coordinates():
    mixture, points = random_mixture(origin=5e6), 5e6 + np.ones((6, 2, 2))
    kernels = zip(mixture.paths[:, 3, 1], mixture.scales[:, 3, 1], strict=True)
    each = [multivariate_t(at, np.diag(std**2 / 2), df=4).pdf(points[3, 1]) for at, std in kernels]
    expected = np.log(mixture.probabilities[:, 3] @ each)
    assert mixture.log_density(points)[3, 1] == pytest.approx(expected)


def test_a_region_holds_the_points_up_to_its_score_and_is_never_empty():
    mixture = random_mixture(200)
    points = np.random.default_rng(1).normal(size=(200, 2, 2))
    inside = Regions(mixture, np.full((200, 2), 3.0)).contains(points)
    assert 0.2 < inside.mean() < 0.8
    np.testing.assert_array_equal(inside, mixture.score(points) <= 3)
    least = Regions(mixture, np.full((200, 2), -50.0))
    assert np.any([least.contains(path) for path in mixture.paths], 0).all()
    assert not least.contains(points * np.nan).any()
    with pytest.raises(DataError, match=r"shape \(200, 2, 2\).*not \(200, 2\)"):
        least.contains(points[:, 0])


@pytest.mark.parametrize("threshold", [2.0, 5.0, 25.0])
def test_areas_and_polygons_agree_with_the_points_that_a_region_contains(threshold):
    mixture = random_mixture(origin=5e6)
    regions = Regions(mixture, np.full((6, 2), threshold))
    for agent in range(6):
        rings = [ring for part in regions.polygons(agent, 0) for ring in part]
        corners = np.concatenate(rings)
        low, size = corners.min(0) - 0.2, np.ptp(corners, axis=0) + 0.4
        points = low + size * (np.mgrid[:90, :90].reshape(2, -1).T + 0.5) / 90
        copies = mixture.only(np.full(len(points), agent), slice(1))
        inside = Regions(copies, np.full(copies.shape, threshold)).contains(points[:, None])[:, 0]
        drawn = sum(Path(ring).contains_points(points) for ring in rings) % 2
        assert (drawn != inside).sum() < 0.05 * inside.sum()
        assert regions.area[agent, 0] == pytest.approx(inside.mean() * size.prod(), rel=0.08)
        assert sum(map(signed_area, rings)) == pytest.approx(regions.area[agent, 0], rel=0.08)


def test_a_region_can_have_several_parts_and_holes():
    angles = np.linspace(0, 2 * np.pi, 19, endpoint=False)
    paths = np.vstack([3 * np.stack([np.cos(angles), np.sin(angles)], 1), [[40, 0]]])
    mixture = mixture_of(np.array([0.6]), paths[:, None, None])
    regions = Regions(mixture, mixture.score([[[3.6, 0]]]))
    signs = [[np.sign(signed_area(ring)) for ring in part] for part in regions.polygons(0, 0)]
    assert sorted(signs) == [[1], [1, -1]]


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_one_path_gets_the_disc_that_holds_that_share_of_the_errors(coverage):
    future = np.random.default_rng(0).normal(size=(5000, 2, 2)) * [[1], [30]]
    future[::3, 1] = np.nan
    paths, whole = np.zeros((1, 5000, 2, 2)), np.ones(5000, bool)
    widths = likeliest_widths(paths, None, future)
    assert widths == pytest.approx([1.2, 36], rel=0.15)
    calibration = Calibration.fit(widths, mixture_of(widths, paths).score(future), None, whole)
    thresholds = calibration.thresholds(calibration.groups(None, whole[:1]), coverage)
    area = Regions(calibration.mixture(paths[:, :1]), thresholds).area[0]
    radius = np.nanquantile(np.linalg.norm(future, axis=-1), coverage, axis=0)
    assert area == pytest.approx(np.pi * radius**2, rel=0.03)


def test_groups_are_calibrated_apart_and_small_ones_lean_on_the_others():
    kinds = np.repeat(["walker", "car", "horse"], [8000, 8000, 2])
    whole = np.arange(len(kinds)) % 2 == 0
    scores = np.random.default_rng(0).normal(size=len(kinds)) + 3 * (kinds == "car") + ~whole
    calibration = Calibration.fit(np.ones(1), scores[:, None], kinds, whole)
    calibration = Calibration.from_state(calibration.state())
    asked = ["walker", "walker", "car", "horse", "new", ""], np.array([1, 0, 1, 1, 1, 1], bool)
    pooled = np.quantile(scores[whole], 0.9)
    found = calibration.thresholds(calibration.groups(*asked))[:, 0]
    assert found == pytest.approx([1.28, 2.28, 4.28, pooled, pooled, pooled], abs=0.1)
    for wrong in (0, 1.0, 90, np.nan, "0.9", True):
        with pytest.raises(ShiftlabError, match="between 0 and 1"):
            calibration.thresholds(np.zeros(1, int), wrong)


def test_refitting_moves_further_with_more_outcomes():
    scores = np.random.default_rng(0).normal(size=(5000, 1))
    old, medians = calibrated(scores), []
    for count in (0, 30, 5000):
        new = old.refit(scores[:count] + 2, ["car"] * count, np.ones(count, bool))
        medians.append(new.thresholds(new.groups(["car"], np.ones(1, bool)), 0.5).item())
    assert medians == pytest.approx([0, 0.35, 2], abs=0.15)


def play(online, scores, kinds, first=0, used=None):
    """Play scores [N, A, T] through an online calibration, and return the thresholds."""
    used = np.empty_like(scores) if used is None else used.copy()
    for now in range(first, len(scores)):
        groups = online.groups(kinds, np.ones(scores.shape[1], bool))
        if now >= STEPS:
            online.update(groups, scores[now - STEPS], used[now - STEPS])
        used[now] = online.thresholds(groups)
    return used


@pytest.fixture(scope="module")
def start():
    return calibrated(np.random.default_rng(0).gumbel(size=(3000, STEPS)))


@pytest.mark.parametrize("shift", [-6, 0, 15])
def test_online_coverage_holds_for_each_kind_after_a_shift(start, shift):
    kinds = np.array(["walker"] * 8 + ["car"] * 4)
    scores = np.random.default_rng(1).gumbel(size=(600, 12, STEPS)) + shift
    scores[:, kinds == "car"] += 5
    covered = (scores <= play(OnlineCalibration(start), scores, kinds))[..., -1]
    for kind in ("walker", "car"):
        assert 0.87 < covered[:, kinds == kind].mean() < 0.93


def test_regions_shrink_again_soon_after_a_long_run_of_misses(start):
    scores = np.random.default_rng(1).gumbel(size=(1300, 10, STEPS))
    scores[:1000] += 1000
    used = play(OnlineCalibration(start), scores, None)
    assert used[-1] == pytest.approx(-np.log(-np.log(0.9)), abs=1.2)


def test_a_restored_calibration_goes_on_exactly(start):
    rng, kinds = np.random.default_rng(1), np.array(["walker", "car", "car"])
    scores = rng.gumbel(size=(80, 3, STEPS)) + 2
    scores[30:50] = np.nan
    expected = play(OnlineCalibration(start), scores, kinds)

    first, second = OnlineCalibration(start), OnlineCalibration(start)
    play(first, scores[:25], kinds)
    second.restore(first.state())
    np.testing.assert_array_equal(play(second, scores, kinds, 25, expected), expected)
