import hashlib
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support import trained

from shiftlab.core.errors import DataError
from shiftlab.envs.sources import orca
from shiftlab.envs.sources.orca import (
    CHECKSUMS,
    HEAD_START,
    Orca,
    read_published,
    simulate_crossing,
)
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import Batch

FILE = "test/orca_circle_crossing_2_ped_5000_scenes_{}_radius_2.0_horizon.npz"
# Of the published test files: mean speed, mean closest distance and constant velocity's ADE.
PUBLISHED = {
    0.1: (0.9985, 0.294, 0.042),
    0.3: (0.9899, 0.625, 0.191),
    0.5: (0.9749, 1.004, 0.354),
    0.8: (0.9382, 1.600, 0.561),
}


def statistics(scenes):
    points = scenes.positions @ [1, 1j]
    moves = np.diff(points)
    straight = points[:, 7:8] + moves[:, 6:7] * np.arange(1, 13)
    closest = abs(points[::2] - points[1::2]).min(1)
    return abs(moves).mean() / scenes.step, closest.mean(), abs(straight - points[:, 8:]).mean()


@pytest.mark.parametrize("radius", PUBLISHED)
def test_generated_scenes_match_the_published_ones(radius):
    speed, *others = statistics(Orca().generate("test", {"radius": radius}))
    assert speed == pytest.approx(PUBLISHED[radius][0], abs=1e-3)
    assert others == pytest.approx(PUBLISHED[radius][1:], rel=0.03)


def test_the_published_files_have_their_checksums_and_statistics(real_data):
    for radius, checksum in CHECKSUMS.items():
        path = real_data / "orca" / FILE.format(radius)
        assert hashlib.sha256(path.read_bytes()).hexdigest() == checksum
        if radius in PUBLISHED:
            found = statistics(read_published(path, 8, 12))
            assert found == pytest.approx(PUBLISHED[radius], abs=5e-4)


@pytest.mark.parametrize("radius", [0.1, 0.3, 0.5, 0.6])
def test_the_simulator_retraces_the_published_tracks_from_their_starts(real_data, radius):
    (path,) = (real_data / "orca" / "val").glob(f"*_{radius}_radius*")
    theirs = read_published(path, 8, 12).positions
    first = (theirs[:, 0] @ [1, 1j]).reshape(-1, 2)
    ours = simulate_crossing(first + HEAD_START * first / abs(first), radius, 1.0, 20)
    assert np.linalg.norm(ours - theirs, axis=-1).mean() < 1e-4


def test_a_model_trained_on_ours_scores_alike_on_theirs(real_data, monkeypatch):
    monkeypatch.setenv("SHIFTLAB_DATA", str(real_data))
    model = trained("blind", [Orca().generate("train", {})], steps=600, jitter=0)
    ours, theirs = (
        score(model.diverse, Batch.of([Orca(published=flag).generate("test", {})]), 20)["joint_ade"]
        for flag in (False, True)
    )
    assert theirs == pytest.approx(ours, rel=0.1)
    assert theirs < PUBLISHED[0.3][2] / 5


@pytest.mark.parametrize("agents", [2, 3, 7, 30])
@pytest.mark.parametrize(("radius", "speed"), [(0.05, 1), (0.65, 1.5), (2, 0.2)])
def test_any_number_of_agents_of_any_radius_keep_apart(agents, radius, speed):
    scenes = Orca(scenes=150).generate("test", {"agents": agents, "radius": radius, "speed": speed})
    assert set(scenes.sizes) == {agents}
    frames = scenes.positions.reshape(-1, agents, 20, 2).transpose(0, 2, 1, 3)
    assert min(pdist(frame).min() for scene in frames for frame in scene) > 2 * radius - 0.01
    speeds = np.linalg.norm(np.diff(scenes.positions, axis=1), axis=-1) / scenes.step
    assert 0.3 * speed < speeds.max() <= speed + 1e-9


def test_no_two_parts_share_a_scene():
    dataset = Orca(scenes=20).load()
    parts = [scenes for part in dataset.parts().values() for scenes in part.values()]
    parts += map(dataset.adaptation_scenes, dataset.test_domains)
    starts = np.concatenate([scenes.positions[:, 0] for scenes in parts])
    assert len(np.unique(starts, axis=0)) == len(starts)


def test_a_shift_alone_is_one_of_the_only_test_domain():
    dataset = Orca(scenes=20, test="radius=0.6").load()
    assert str(dataset.target("noise=0.01")) == "noise=0.01,radius=0.6"
    with pytest.raises(DataError, match=r"Say which of .* as in radius=0.1,noise=0.01"):
        Orca(scenes=20).load().domain("noise=0.01")


@pytest.fixture
def own_file(monkeypatch):
    """The place of the published file for radius 0.6. Nothing can be downloaded."""
    monkeypatch.setenv("SHIFTLAB_DATA", "data")
    monkeypatch.setattr(orca, "BASE_URL", "http://127.0.0.1:9/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    path = Path("data/orca", FILE.format(0.6))
    path.parent.mkdir(parents=True)
    return path


def test_a_published_file_tests_its_own_domain_and_is_never_adapted_on(own_file):
    np.savez(own_file, raw=(raw := np.random.default_rng(0).normal(size=(7, 2, 20, 2))))
    dataset = Orca(scenes=20, test="radius=0.6", published=True, predict=10).load()
    assert np.array_equal(
        dataset.test(dataset.domain("radius=.60")).positions, raw.reshape(14, 20, 2)[:, :18]
    )
    others = ("radius=0.65", "radius=0.6,speed=2")
    assert [len(dataset.test(dataset.domain(name))) for name in others] == [4, 4]
    assert len(dataset.adaptation_scenes(dataset.domain("radius=0.6"))) == 4


def test_a_missing_file_is_never_replaced_by_a_simulation(own_file):
    with pytest.raises(DataError, match=r"(?s)Put test/.*0\.6_radius.*data\.published=false"):
        Orca(scenes=20, test="radius=0.6", published=True).load()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (None, "is no .npz file"),
        ({"other": np.zeros(3)}, "array `raw`"),
        ({"raw": np.array([{}])}, "array `raw` of numbers"),
        ({"raw": np.zeros((3, 20, 2))}, "scene, agent, frame"),
        ({"raw": np.full((3, 2, 20, 2), np.nan)}, "finite"),
        ({"raw": np.zeros((3, 2, 19, 2))}, r"19 frames, fewer than 8 \+ 12"),
    ],
)
def test_a_bad_file_is_explained(own_file, arrays, message):
    np.savez(own_file, **arrays) if arrays else own_file.write_text("<html>")
    with pytest.raises(DataError, match=message):
        read_published(own_file, 8, 12)
