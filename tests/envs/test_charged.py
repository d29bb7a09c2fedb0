import numpy as np
import pytest
from pydantic import ValidationError
from scipy.integrate import solve_ivp

from shiftlab.core.errors import DataError
from shiftlab.envs.simulators import particles
from shiftlab.envs.sources import simulated
from shiftlab.envs.sources.charged import Charged

SMALL = {"scenes": 20, "observe": 4, "predict": 2}


def integrate(positions, velocities, charges, frames, strength=1.0):
    start = np.array([positions, velocities], dtype=float)[:, None]
    return particles.integrate(start, np.array([charges]), strength, frames)[:, 0]


def test_opposite_charges_keep_a_circular_orbit():
    radius, strength = 1.0, 2.0
    speed = np.sqrt(strength / (4 * radius))  # v² / r = strength / (2r)²
    track, _ = integrate([[1, 0], [-1, 0]], [[0, speed], [0, -speed]], [1, -1], 50, strength)
    angle = speed / radius * 0.2 * np.arange(1, 51)
    assert np.allclose(track[0], np.column_stack([np.cos(angle), np.sin(angle)]), atol=2e-3)


def test_a_neutral_particle_bounces_between_the_walls():
    track, velocities = integrate([[0, 0], [1, 1]], [[3, -1], [0, 0]], [0, 1], 40)
    unfolded = np.outer(0.2 * np.arange(1, 41), [3, -1])
    assert np.allclose(track[0], 5 - np.abs((unfolded + 5) % 20 - 10), atol=1e-5)
    assert np.allclose(np.abs(velocities[0]), [0.6, 0.2])
    assert np.all(track[1] == 1)


def test_five_particles_follow_an_independent_integrator():
    rng = np.random.default_rng(3)
    positions, velocities, q = (
        1.5 * rng.normal(size=(5, 2)),
        rng.normal(0, 0.2, (5, 2)),
        [1, 1, -1, 1, 1],
    )

    def change(_, state):
        x, v = state.reshape(2, 5, 2)
        offsets = x[:, None] - x
        cubes = (np.linalg.norm(offsets, axis=-1) + np.eye(5)) ** 3
        return np.append(v, ((np.outer(q, q) / cubes)[..., None] * offsets).sum(1))

    exact = solve_ivp(change, (0, 0.6), np.append(positions, velocities), rtol=1e-9).y[:10, -1]
    assert np.allclose(integrate(positions, velocities, q, 3)[0, :, -1].ravel(), exact, atol=5e-3)


def test_the_force_is_clipped():
    _, velocities = integrate([[0, 0], [1e-3, 0]], [[0, 0], [0, 0]], [1, 1], 1, strength=1000)
    assert 0 < velocities[1, 0, 0] <= 0.2 * 100 * 0.2


def test_scenes_do_not_depend_on_their_batch_or_on_the_processor():
    scenes = Charged(scenes=70).simulate("train", {})
    assert scenes.digest()[:16] == "8c1a5072977ab581"
    start = np.random.default_rng(0).normal(size=(2, 70, 3, 2))
    together = particles.integrate(start, np.ones((70, 3), int), 1, 9)
    assert np.array_equal(together[:, 66], integrate(start[0, 66], start[1, 66], [1, 1, 1], 9))


def test_parts_and_seeds_share_no_scene():
    starts = []
    for seed in (0, 1):
        dataset = Charged(**SMALL, seed=seed).load()
        parts = [part["box"] for part in dataset.parts().values()]
        parts.append(dataset.adaptation_scenes(dataset.test_domains[0]))
        assert [len(part) for part in parts] == [20, 4, 4, 4]
        starts += [part.positions[:, 0] for part in parts]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 2 * 32 * 5


def test_parameters_make_domains_in_a_sweep_file_and_on_request():
    train, test = ["box", " Strength = 2.0"], ["particles=3", "box"]
    dataset = Charged(**SMALL, train=train, test=test, alpha={"train": [1, 2], "test": 4}).load()
    assert list(dataset.train) == ["box/alpha=1", "alpha=2,strength=2"]
    assert list(map(str, dataset.test_domains)) == ["alpha=4,particles=3", "box/alpha=4"]
    assert all(dataset.domain(str(domain)) == domain for domain in dataset.test_domains)
    scenes = dataset.test(dataset.domain("particles=7,alpha=9,neutral=2"))
    assert (scenes.channels, set(scenes.sizes)) == (("alpha",), {7})
    assert np.all((scenes.charges == 0).reshape(-1, 7).sum(1) == 2)


def test_without_force_constant_velocity_is_exact():
    dataset = Charged(**SMALL).load()
    scenes = dataset.test(dataset.domain("strength=0"))
    assert np.allclose(np.diff(scenes.positions, axis=1), scenes.velocities[:, 1:], atol=1e-6)
    first = scenes.velocities[:, 0].reshape(-1, 5, 2) / scenes.step
    assert np.allclose(np.linalg.norm(first, axis=1), 0.5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("particles=2.5", "whole number"),
        ("strength=-1", "strength must be"),
        ("neutral=6", "neutral must be"),
        ("radius=1", "density, neutral,.* particles, speed, strength"),
        ("hall", "box"),
    ],
)
def test_a_meaningless_domain_is_refused(name, cause):
    with pytest.raises(ValidationError, match=cause):
        Charged(**SMALL, test=name)
    dataset = Charged(**SMALL).load()
    with pytest.raises(DataError, match=cause):
        dataset.test(dataset.domain(name))


def test_too_much_is_refused_before_it_is_simulated():
    with pytest.raises(ValidationError, match="over the limit"):
        Charged(particles=500)
    with pytest.raises(DataError, match="over the limit"):
        Charged().generate("test", {"particles": 100})


def test_the_cache_avoids_the_simulation_and_survives_damage(monkeypatch, tmp_path):
    monkeypatch.setattr(Charged, "min_cached_pair_frames", 0)
    calls, real = [], particles.integrate
    monkeypatch.setattr(particles, "integrate", lambda *args: calls.append(1) or real(*args))

    def digest(**settings):
        return Charged(**SMALL, **settings).simulate("train", {}).digest()

    first = digest()
    assert (digest(), len(calls)) == (first, 1)
    [path] = (tmp_path / "cache").rglob("*.npz")
    content = path.read_bytes()
    for damaged in (content[:500], content[:500] + b"\xff" * 8 + content[508:], b""):
        path.write_bytes(damaged)
        assert digest() == first
    assert len(calls) == 4
    monkeypatch.setattr(simulated, "MAX_CACHE_BYTES", len(content))
    assert digest(seed=1) != first
    assert len(list(path.parent.iterdir())) == 1
