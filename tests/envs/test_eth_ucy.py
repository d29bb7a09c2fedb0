import hashlib

import numpy as np
import pytest
from support import prepared

from shiftlab.core.errors import DataError
from shiftlab.envs.sources.eth_ucy import CHECKSUMS, EthUcy
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import Batch

# Scenes and agents in training, validation and test; constant-velocity ADE and FDE; test agents
# and ADE with lone agents kept.
KNOWN = {
    "eth": ([(2785, 29809), (660, 5349), (70, 181)], (0.9954, 2.2344), (364, 1.0755)),
    "hotel": ([(2594, 29152), (621, 5136), (301, 1053)], (0.3227, 0.6169), (1197, 0.3194)),
    "univ": ([(2076, 9231), (530, 2708), (947, 24334)], (0.5242, 1.1651), (24334, 0.5242)),
    "zara1": ([(2322, 28010), (605, 5118), (602, 2253)], (0.4313, 0.9604), (2356, 0.4272)),
    "zara2": ([(2112, 25507), (501, 4173), (921, 5833)], (0.3257, 0.7285), (5910, 0.3239)),
}


def constant_velocity(scenes):
    scores = score(prepared("constant-velocity", [scenes]).sample, Batch.of([scenes]), 1)
    return scores["ade"], scores["fde"]


@pytest.mark.parametrize("holdout", KNOWN)
def test_splits_have_the_known_counts_and_scores(real_data, monkeypatch, holdout):
    monkeypatch.setenv("SHIFTLAB_DATA", str(real_data))
    counts, errors, with_lone = KNOWN[holdout]
    splits = EthUcy(holdout=holdout).splits()
    parts = [splits.train.values(), splits.validation.values(), splits.test.values()]
    assert [(sum(map(len, part)), sum(s.scored_agents for s in part)) for part in parts] == counts
    assert constant_velocity(splits.test[holdout].whole()) == pytest.approx(errors, abs=5e-5)
    test = EthUcy(holdout=holdout, min_agents=1).splits().test[holdout].whole()
    assert (test.agents, constant_velocity(test)[0]) == pytest.approx(with_lone, abs=1e-4)


def test_the_checksums_are_those_of_the_recordings(real_data):
    for name, checksum in CHECKSUMS.items():
        assert hashlib.sha256((real_data / "eth-ucy" / name).read_bytes()).hexdigest() == checksum


@pytest.mark.parametrize("holdout", KNOWN)
def test_no_moment_is_on_two_sides_of_a_split(made_up_recordings, holdout):
    splits = EthUcy(holdout=holdout).splits()
    places = [place for place in KNOWN if place != holdout]
    assert list(splits.train)[:4] == places
    test, adaptation = splits.test[holdout], splits.generate("adaptation", {})
    assert len(adaptation) == sum(len(splits.validation[place]) for place in places)
    assert not set(adaptation.recording) & set(test.recording)
    for scenes in splits.train.values():
        assert not scenes.overlaps(adaptation).any()
        assert not set(scenes.recording) & set(test.recording)


def test_a_horizon_that_no_track_fills_is_explained(made_up_recordings):
    with pytest.raises(DataError, match=r"train part of hotel has no scene .* 8 \+ 100 steps"):
        EthUcy(predict=100).load()


@pytest.mark.parametrize("holdout", ["eth", "univ"])
@pytest.mark.parametrize("shifts", ["", "/speed=0.5", "/speed=2"])
def test_a_held_out_place_is_adapted_on_early_and_tested_late(made_up_recordings, holdout, shifts):
    for path in made_up_recordings.iterdir():  # x tells the frame
        rows = np.loadtxt(path)
        rows[:, 2] = rows[:, 0] - rows[0, 0]
        np.savetxt(path, rows)
    dataset = EthUcy(holdout=holdout).load()
    target = dataset.target(holdout + shifts)
    adaptation = dataset.adaptation_scenes(target)
    assert set(adaptation.recording) == set(dataset.splits.test[holdout].recording)
    for name in (holdout, "speed=0.5", "speed=2"):
        late = dataset.test(dataset.unseen(dataset.domain(name), target))
        assert adaptation.positions[..., 0].max() < late.positions[..., 0].min()
    assert abs(len(dataset.test(dataset.unseen(target, target))) - len(adaptation)) <= 6


def test_a_recording_is_played_faster_and_thinned_but_never_made_denser(made_up_recordings):
    dataset = EthUcy(min_agents=1).load()
    usual, fast, thin = (dataset.test(dataset.domain(n)) for n in ("eth", "speed=2", "density=0.5"))
    assert fast.positions[:3, :10] == pytest.approx(usual.positions[:3, ::2])
    assert 0 < thin.agents < usual.agents
    with pytest.raises(DataError, match="density must be at most 1"):
        dataset.test(dataset.domain("density=2"))
    with pytest.raises(DataError, match="no test scene has enough agents for long enough"):
        dataset.test(dataset.domain("speed=10"))
    with pytest.raises(DataError, match=r"radius means nothing.* shifts: density, noise, speed$"):
        dataset.domain("radius=0.6")
