from pathlib import Path

import numpy as np
import pooch
import pytest
from test_eth_ucy import constant_velocity

from shiftlab.core.errors import DataError
from shiftlab.envs.sources import data_folder
from shiftlab.envs.sources.sdd import Sdd

VIDEOS = {"train/gates_0": 0.05, "train/gates_1": 0.02, "train/nexus_0": 0.04, "test/quad_0": 0.1}
TRACKS = 20


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Videos in which overlapping tracks move 10 pixels a step, each in its own lane."""
    folder, scales = tmp_path / "data" / "sdd-trajnet", ["File\tDataset\tNr\tVersion\tRatio"]
    agent, step = np.indices((TRACKS, 20)).reshape(2, -1)
    for video, scale in VIDEOS.items():
        path = folder / f"{video}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, np.c_[12 * (step + 3 * agent), agent, 10 * step * scale, agent * scale])
        scales += [f"{path.stem}.jpg\tPlace\t0\t{row}" for row in ("B\t1", f"A\t{scale}")]
    (folder / "H_SDD.txt").write_text("\r\n".join(scales))
    files = (path.relative_to(folder.parent) for path in folder.rglob("*.txt"))
    listing = Path("checksums.txt").resolve()
    listing.write_text("".join(f"{pooch.file_hash(folder.parent / f)}  {f}\n" for f in files))
    monkeypatch.setattr(data_folder, "CHECKSUMS", listing)
    monkeypatch.setenv("SHIFTLAB_DATA", str(folder.parent))
    return folder


def counts(domains):
    return {name: scenes.scored_agents for name, scenes in domains.items()}


def test_places_are_domains_and_every_track_is_scored_once(folder):
    dataset = Sdd().load()
    assert counts(dataset.train) == {"gates": 36, "nexus": 18}
    assert counts(dataset.validation) == {"gates": 4, "nexus": 2}
    assert counts(dataset.splits.test) == {"sdd": TRACKS}


def test_positions_are_in_pixels(folder):
    dataset = Sdd().load()
    slow = dataset.adaptation_scenes(dataset.target("speed=0.5"))
    for scenes, move in ((dataset.train["gates"], 10), (dataset.splits.test["sdd"], 10), (slow, 5)):
        assert (scenes.unit, scenes.step) == ("px", 0.4)
        assert np.allclose(np.diff(scenes.positions, axis=1), [move, 0])
    assert dataset.collision is None


def test_training_and_validation_share_no_track_even_as_context(folder):
    dataset = Sdd().load()
    train, validation = dataset.train["nexus"], dataset.validation["nexus"]
    assert train.agents > train.scored_agents
    assert train.positions[..., 1].max() < validation.positions[..., 1].min() - 0.5
    assert Sdd(partial=False).load().train["nexus"].agents == train.scored_agents


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("H_SDD.txt", ""),
        ("H_SDD.txt", "a\tb\tc\td\te\ngates_0.jpg\tGates\t0\tA\t0"),
        ("H_SDD.txt", "a\tb\tc\td\te\tf\ngates_0.jpg\tGates\t0\tA\t60"),
        ("test/quad_0.txt", ""),
        ("test/quad_0.txt", "0 1 2.5 3\n12 1 2."),
    ],
)
def test_a_damaged_file_says_what_to_put_where(folder, name, text):
    (folder / name).write_text(text)
    with pytest.raises(DataError, match=f"{name} is damaged: .*\nPut https://.*/data/sdd/{name} "):
        Sdd().load()


def test_the_real_split_is_the_published_one(real_data, monkeypatch, caplog):
    files = data_folder.checksums_of("sdd-trajnet")
    if not all((real_data / "sdd-trajnet" / file).exists() for file in files):
        pytest.skip("SHIFTLAB_DATA lacks sdd-trajnet")
    monkeypatch.setenv("SHIFTLAB_DATA", str(real_data))
    dataset = Sdd().load()
    assert sum([*counts(dataset.train).values(), *counts(dataset.validation).values()]) == 8494
    assert counts(dataset.splits.test) == {"sdd": 2829}
    assert constant_velocity(dataset.splits.test["sdd"]) == pytest.approx((19.74, 40.05), abs=0.005)
    assert not caplog.text
