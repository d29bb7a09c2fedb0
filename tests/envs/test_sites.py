import shutil
from pathlib import Path

import numpy as np
import pooch
import pytest
from pydantic import ValidationError
from test_eth_ucy import constant_velocity

from shiftlab.core.errors import DataError
from shiftlab.envs.sources import data_folder
from shiftlab.envs.sources.data_folder import checksums_of
from shiftlab.envs.sources.site_data import DATASETS
from shiftlab.envs.sources.sites import Sites

SDD, RATIO = "sdd/quad/video0/annotations.txt", "dut/ratios/a_ratio_pixel2meter.txt"
SCALES, CARS = "sdd/estimated_scales.yaml", "dut/trajectories/a_traj_veh.csv"
HERMES, SIND = "hermes/Corridor-1D/a.txt", "sind/Xi'an/a/Ped_smoothed_tracks.csv"


def walks(rate, agents=2, every=1, seconds=20):
    """Yield an agent, a frame and x, y in metres. Each moves at 1 m/s in its own lane."""
    for agent in range(agents):
        first = round(agent * every * rate)
        for frame in range(first, first + round(seconds * rate)):
            yield agent, frame, (frame - first) / rate, float(agent)


def made_up_files():
    def box(agent, frame, x, y):
        lost, label = int(agent == 2), ("Biker", "Pedestrian", "Bus")[agent]
        corners = f"{20 * x - 5} {20 * y - 9} {20 * x + 5} {20 * y + 9}"
        return f'{agent} {corners} {frame} {lost} 0 0 "{label}"'

    scales = ["quad: {video0: {scale: 0.05}}", "gates: {video4: {scale: 0.05}}"]
    yield SCALES, scales
    for name in (SDD, "sdd/gates/video4/annotations.txt"):
        yield name, [box(*row) for row in walks(30, agents=3)]
    for clip, ratio in (("a", 25), ("roundabout_04", 40)):
        yield f"dut/ratios/{clip}_ratio_pixel2meter.txt", [str(ratio)]
        for part, corners, lane in (("ped", "", 0), ("veh", "0," * 8, 10)):
            rows = (
                f"{a},{x * ratio},{(y + lane) * ratio},{corners}{f},{part}"
                for a, f, x, y in walks(23.98)
            )
            yield f"dut/trajectories/{clip}_traj_{part}.csv", ["header", *rows]
    for name in (HERMES, "hermes/Corridor-1D/uo-100-180-180.txt"):
        yield name, [f"{a} {f} {100 * x} {100 * y} 170" for a, f, x, y in walks(16)]
    rows = (f"P{a},{f},0,pedestrian,{x},{y},0,0,0,0" for a, f, x, y in walks(9.99, 30, every=5))
    yield SIND, ["header", *rows]


@pytest.fixture
def data(made_up_recordings, monkeypatch):
    """A SHIFTLAB_DATA folder with small files in each format, which count as the published ones."""
    root, listing = made_up_recordings.parent, Path("checksums.txt").resolve()
    for path in made_up_recordings.iterdir():  # someone who enters after the validation boundary
        rows = np.loadtxt(path)
        np.savetxt(path, np.vstack([rows, rows[-90::3] + np.array([0, 3, 5, 5])]), fmt="%.4f")
    with listing.open("w") as file:
        for name, lines in made_up_files():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("\n".join(lines) + "\n")
            print(f"{pooch.file_hash(root / name)}  {name}", file=file)
    monkeypatch.setattr(data_folder, "CHECKSUMS", listing)
    return root


def held_out(name, **settings):
    return Sites(holdout=name, **settings).load().splits.test[name]


def assert_evenly_spaced(starts, stride):
    """A scene's last observed moment is a real sample, which may fall just before its step."""
    assert np.ptp(starts - stride * np.arange(len(starts))) <= 1


@pytest.mark.parametrize("name", ["sdd", "dut", "hermes", "sind"])
def test_each_format_is_read_in_metres_at_steps_of_400_ms(data, name):
    scenes = held_out(name).whole()
    assert (scenes.step, scenes.unit) == (0.4, "m")
    assert np.allclose(np.diff(scenes.positions, axis=1), [0.4, 0], atol=1e-4)


def test_kinds_are_named_and_lost_rows_are_dropped(data):
    scenes = held_out("sdd")
    lanes = scenes.positions[:, 0, 1].round()
    assert set(zip(scenes.kind, lanes, strict=True)) == {("cyclist", 0), ("pedestrian", 1)}


def test_a_clips_people_and_cars_share_scenes_and_clips_do_not(data):
    scenes = held_out("dut")
    assert set(scenes.recording) == {"a", "roundabout_04"}
    assert set(scenes.sizes) == {4}
    assert ((scenes.kind == "car") == (scenes.positions[:, 0, 1] > 5)).all()
    for clip in set(scenes.recording):
        assert_evenly_spaced(scenes.start[scenes.recording == clip], 1)


def test_every_other_data_set_is_a_training_domain(data):
    dataset = Sites(holdout="dut").load()
    assert list(dataset.train) == list(dataset.validation) == ["eth-ucy", "sdd", "hermes", "sind"]
    assert list(map(str, dataset.test_domains)) == ["dut"]
    assert dataset.splits.summary
    assert dataset.splits.left_out["incomplete"]


def test_only_the_chosen_data_sets_are_needed(data):
    shutil.rmtree(data / "sdd")
    assert list(Sites(datasets=["dut", "sind"], holdout="dut").load().train) == ["sind"]


def test_training_and_validation_share_no_track_even_as_context(data):
    dataset = Sites(holdout="eth-ucy").load()
    for name in dataset.train:
        train, validation = (
            set(zip(np.repeat(s.recording, s.sizes), s.positions[:, 7, 1].round(), strict=True))
            for s in (dataset.train[name], dataset.validation[name])
        )
        assert not train & validation


def test_partial_adds_context_and_scores_the_same_agents(data):
    partial, whole = held_out("sind"), held_out("sind", partial=False)
    assert partial.agents > whole.agents
    assert np.array_equal(partial.whole().positions, whole.positions)


def test_stride_and_min_agents(data):
    assert_evenly_spaced(held_out("sind", stride=5).start, 5)
    for least in (1, 2):
        scenes = held_out("sind", datasets=["dut", "sind"], min_agents=least)
        assert scenes.whole().sizes.min() == least


def test_the_held_out_data_set_can_be_shifted_and_adapted_to(data):
    dataset = Sites(holdout="sind").load()
    fast, sparse = (dataset.test(dataset.domain(name)) for name in ("speed=2", "density=0.5"))
    assert np.allclose(np.diff(fast.whole().positions, axis=1), [0.8, 0], atol=1e-4)
    assert sparse.agents < held_out("sind").agents
    early = dataset.adaptation_scenes(dataset.target("sind"))
    assert not dataset.test(dataset.domain("sind-late")).overlaps(early).any()
    assert "Xi'an" not in dataset.adaptation_scenes(dataset.target("speed=0.5")).recording


def test_holdout_is_one_data_set_or_several():
    assert Sites(holdout="all").holdouts() == tuple(DATASETS)
    assert Sites(holdout="all", datasets=["DUT", "sind"]).holdouts() == ("dut", "sind")
    assert Sites(holdout=["dut"]).holdouts() == ()
    with pytest.raises(DataError, match="several splits"):
        Sites(holdout=["dut", "sdd"]).load()


@pytest.mark.parametrize(
    "settings",
    [
        {"holdout": "eth"},
        {"holdout": []},
        {"holdout": "sdd", "datasets": ["dut", "sind"]},
        {"datasets": "dut"},
        {"datasets": ["dut", 3]},
    ],
)
def test_wrong_names_are_refused(settings):
    with pytest.raises(ValidationError, match="should"):
        Sites(**settings)


def test_files_are_read_once_until_they_change(data):
    first = DATASETS["dut"].recordings()
    assert DATASETS["dut"].recordings() is first
    (data / RATIO).write_text("50\n")
    before, after = (each[0].timeline.tracks for each in (first, DATASETS["dut"].recordings()))
    assert np.allclose(before.positions, 2 * after.positions)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, b"") for name in (SDD, SCALES, RATIO, CARS, HERMES, "eth-ucy/biwi_eth.txt")),
        *((name, b"\xff\x00<html>\n\xfe") for name in (SDD, SCALES, RATIO, SIND)),
        *((name, slice(-12)) for name in (SDD, SCALES, CARS, HERMES, SIND)),
        *((RATIO, text) for text in (b"0", b"-3", b"nan", b"inf")),
        (SCALES, b"gates: {video4: {scale: 0}}"),
        (SCALES, b"gates: {video4: {scale: }}"),
        (SDD, b'0 1 1 2 2 0 0 0 0 "Dog"'),
        (SDD, b'0 1 1 2 2 0 1 0 0 "Car"'),
        (HERMES, b"1 1 nan 0 0"),
        (HERMES, b"1 1 0 0 0\n1 1 0 0 0"),
        (SIND, b"header\n"),
    ],
)
def test_a_damaged_file_says_what_to_put_where(data, name, damage):
    path = data / name
    path.write_bytes(path.read_bytes()[damage] if isinstance(damage, slice) else damage)
    with pytest.raises(DataError) as error:
        DATASETS[name.split("/")[0]].recordings()
    problem, remedy = str(error.value).splitlines()
    assert problem.startswith(f"{path} is damaged: ")
    assert remedy.startswith("Put https://raw.githubusercontent.com/")
    assert "'" not in remedy


def test_a_file_that_is_cut_between_rows_is_reported(data, caplog):
    DATASETS["hermes"].recordings()
    assert not caplog.text
    (data / HERMES).write_text("".join((data / HERMES).read_text().splitlines(True)[:-5]))
    DATASETS["hermes"].recordings()
    assert f"{data / HERMES} is not the published file" in caplog.text
    assert "\n" not in caplog.messages[0]


@pytest.mark.parametrize(
    ("name", "windows", "ade", "fde"),
    [
        ("eth-ucy", 34161, 0.482, 1.067),
        ("sdd", 18775, 1.178, 2.444),
        ("dut", 8360, 0.643, 1.338),
        ("hermes", 28935, 0.532, 1.053),
        ("sind", 5366, 0.682, 1.412),
    ],
)
def test_real_counts_and_constant_velocity(real_data, monkeypatch, caplog, name, windows, ade, fde):
    if not all((real_data / d / file).exists() for d in DATASETS for file in checksums_of(d)):
        pytest.skip("SHIFTLAB_DATA lacks a data set")
    monkeypatch.setenv("SHIFTLAB_DATA", str(real_data))
    dataset = Sites(holdout=name).load()
    assert dataset.splits.test[name].scored_agents == windows
    assert constant_velocity(dataset.splits.test[name]) == pytest.approx((ade, fde), abs=1e-3)
    for place, scenes in dataset.train.items():
        assert dataset.validation[place].whole().kinds == scenes.whole().kinds
    assert not caplog.text
