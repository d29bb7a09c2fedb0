"""Data that the tests build for themselves, and a small finished run."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from support import SMALL

import shiftlab
from shiftlab.envs.crowds import Crowds
from shiftlab.envs.eth_ucy import RECORDINGS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_directory_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def crowds():
    return Crowds(scenes=60, alpha={}).load()


@pytest.fixture(scope="session")
def real_data():
    checkout = Path(__file__).parents[1]
    folder = checkout / os.environ.get("SHIFTLAB_DATA", "")
    if not (folder / "eth-ucy").is_dir():
        pytest.skip("SHIFTLAB_DATA does not point at the ETH-UCY recordings")
    return folder


@pytest.fixture
def made_up_recordings(tmp_path, monkeypatch):
    """A SHIFTLAB_DATA folder in which three people walk across each validation boundary."""
    folder = tmp_path / "data" / "eth-ucy"
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for recording in RECORDINGS:
        frames = recording.validation_from + 10 * np.arange(-40, 70)
        tracks = rng.normal(0.3, 0.1, (3, len(frames), 2)).cumsum(1)
        rows = [[f, a, *tracks[a, t]] for t, f in enumerate(frames) for a in range(3)]
        np.savetxt(folder / recording.file, rows, fmt="%.4f", delimiter="\t")
    monkeypatch.setenv("SHIFTLAB_DATA", str(folder.parent))
    return folder


@pytest.fixture(scope="session")
def _trained_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("trained"))
        shiftlab.train("ood", *SMALL, "training.steps=400", "data.scenes=300", "parallel=1")
        return Path("runs/ood").absolute()


@pytest.fixture
def trained_run(_trained_run, tmp_path):
    """A finished run of two seeds, in another folder than the one it was made in."""
    return Path(shutil.copytree(_trained_run, tmp_path / "moved run"))
