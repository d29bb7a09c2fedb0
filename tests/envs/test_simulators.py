from importlib import import_module

import numpy as np
import pytest
from numba.extending import is_jitted
from scipy.spatial.distance import pdist
from support import CHECKOUT

from shiftlab.envs.scenes import offsets_of
from shiftlab.envs.simulators.avoidance import choose_velocity, obstacle_edge, walk
from shiftlab.envs.sources.crowds import LAYOUTS, RADIUS, Crowds

AXIS = np.linspace(-1, 1, 501)
GRID = (AXIS[:, None] + 1j * AXIS).ravel()
DISC = GRID[abs(GRID) <= 1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_the_chosen_velocity_is_as_good_as_any_on_a_grid(seed):
    rng = np.random.default_rng(seed)
    normals, bounds = np.exp(2j * np.pi * rng.random(4)), rng.normal(-0.2, 0.5, 4)
    wanted = complex(*rng.normal(0, 0.8, 2))
    chosen = choose_velocity(wanted, 1.0, normals, bounds)

    def violation(velocities):
        return (bounds - (velocities[:, None] * normals.conj()).real).max(1).clip(0)

    assert abs(chosen) <= 1 + 1e-9
    assert violation(np.array([chosen]))[0] <= violation(DISC).min() + 1e-4
    assert abs(chosen - wanted) <= abs(DISC[violation(DISC) == 0] - wanted).min(initial=99) + 1e-9


@pytest.mark.parametrize("seed", range(30))
def test_obstacle_edge_finds_the_nearest_edge_of_the_velocity_obstacle(seed):
    rng = np.random.default_rng(seed)
    offset = rng.uniform(1.1, 3) * np.exp(2j * np.pi * rng.random())
    closing = offset / 2 + complex(*rng.normal(0, 0.5, 2))
    around = closing + 2 * GRID

    def collides(velocity):
        time = ((offset * np.conj(velocity)).real / abs(velocity) ** 2).clip(0, 2)
        return abs(offset - velocity * time) < 1

    normal, depth = obstacle_edge(offset, closing, 1.0, 2.0, 0.1)
    inside = collides(np.complex128(closing))
    assert (depth > 0) == inside
    assert abs(depth) == pytest.approx(
        abs(around - closing)[collides(around) != inside].min(), abs=0.01
    )
    assert collides(np.complex128(closing + (depth - 1e-3) * normal))
    assert not collides(np.complex128(closing + (depth + 1e-3) * normal))


@pytest.mark.slow
@pytest.mark.parametrize("radius", [0.1, 0.5])
def test_two_agents_swap_places_without_touching(radius):
    starts = np.array([-4 + 0.05j, 4])
    goals = np.repeat(-starts[:, None], 40, axis=1)
    path = walk(starts, goals, np.ones((2, 40)), np.array([0, 2]), radius, 2.0, 0.4, 4, 0.0, 0.0)
    assert abs(path[0] - path[1]).min() >= 2 * radius - 1e-6
    assert abs(path[:, 1] - path[:, 0]) == pytest.approx([0.4, 0.4])
    assert path[:, -1] == pytest.approx(-starts, abs=0.01)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_people_keep_apart_and_vary_in_number_speed_and_course(layout):
    scenes = Crowds().simulate(layout, "test", 200)
    groups = np.split(scenes.positions, offsets_of(scenes.sizes)[1:-1])
    closest = np.array([min(pdist(group[:, t]).min() for t in range(20)) for group in groups])
    assert (closest > 0.9 * 2 * RADIUS).mean() > 0.98
    assert set(scenes.sizes) == set(range(2, 9))

    moves = np.diff(scenes.positions @ [1, 1j])
    speeds = abs(moves) / scenes.step
    assert 0.8 < speeds.mean() < 1.4
    assert 0.05 < (speeds.min(1) < 0.15).mean() < 0.5
    assert 0.1 < (abs(np.angle(moves[:, -1] * moves[:, 0].conj())) > 0.5).mean() < 0.7


def test_crowds_repeat_with_their_seed_and_share_no_scene():
    first, again, other = (Crowds(scenes=8, seed=seed).load() for seed in (0, 0, 1))
    assert first.digests() == again.digests()
    assert not set(first.digests().values()) & set(other.digests().values())
    parts = (
        first.train,
        first.validation,
        first.splits.test,
        {"": first.adaptation_scenes(first.test_domains[0])},
    )
    starts = np.concatenate([scenes.positions[:, 0] for part in parts for scenes in part.values()])
    assert len(np.unique(starts, axis=0)) == len(starts)


def test_no_kernel_with_fastmath_has_the_error_model_of_the_walkers():
    """Or numba's shared helpers would make the scenes depend on what was compiled first."""
    models = set()
    for folder, package in (("envs", "envs."), ("models", "models."), ("platform", "")):
        for path in (CHECKOUT / folder).rglob("*.py"):
            if "njit" in path.read_text(encoding="utf-8"):
                name = ".".join(path.relative_to(CHECKOUT / folder).with_suffix("").parts)
                names = vars(import_module(f"shiftlab.{package}{name}")).values()
                options = [each.targetoptions for each in names if is_jitted(each)]
                models |= {each.get("error_model") for each in options if each.get("fastmath")}
    assert models == {"numpy"}
    assert (
        "error_model" not in import_module("shiftlab.envs.simulators.avoidance").walk.targetoptions
    )
