"""Copies of tracks are known by their content."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import tracks_table

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.options import DomainFiles
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.overlap import TrackSummary

COPIES = {
    "excerpt": lambda t: t.query("100 <= frame < 199"),
    "later frames": lambda t: t.assign(frame=t.frame + 1),
    "other ids and order": lambda t: t.assign(agent="Q" + t.agent).sample(frac=1, random_state=0),
    "rounded": lambda t: t.round(2),
    "centimetres": lambda t: t.assign(x=100 * t.x, y=100 * t.y).rename(columns={"x": "x/cm"}),
    "among new tracks": lambda t: pd.concat(
        [t.assign(scene=0), tracks_table(1, 4000).assign(scene=1)]
    ),
}


def load(train, test=None, **settings):
    for name, table in (("a", train), ("b", test)):
        if table is not None:
            table.to_csv(f"{name}.csv", index=False)
    return Files(train="a.csv", test=None if test is None else "b.csv", **settings).load()


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_of_training_tracks_is_no_test(copy):
    with pytest.raises(DataError, match=r"data\.test\.b holds tracks that data\.train\.a has too"):
        load(tracks_table(), COPIES[copy](tracks_table()))


def test_a_copy_at_another_rate_is_found():
    fast = tracks_table().assign(time_s=lambda t: t.frame / 5).drop(columns="frame")
    with pytest.raises(DataError, match="has too"):
        load(fast, fast[(fast.time_s * 5).round() % 2 == 1], step=0.4, observe=4, predict=4)


def test_a_sample_of_large_tracks_still_finds_an_excerpt(monkeypatch):
    monkeypatch.setattr("shiftlab.envs.tracks.overlap.MAX_HASHES", 2000)
    large = tracks_table(frames=4000)
    assert len(load(large).splits.summary.fingerprint.hashes) < 2000
    with pytest.raises(DataError, match="has too"):
        load(large, COPIES["excerpt"](large))


def lanes(seed):
    """Cars at one speed in three lanes, which differ only in where they start."""
    rng, (agent, step) = np.random.default_rng(seed), np.indices((200, 30)).reshape(2, -1)
    x, y = rng.uniform(0, 5, 200)[agent] + step, rng.integers(3, size=200)[agent]
    return pd.DataFrame({"frame": step + 3 * agent, "agent": agent, "x": x, "y": y})


def test_alike_traffic_and_people_who_stand_are_no_copies():
    assert len(load(lanes(0), lanes(1)).splits.test["b"]) > 0
    parked = pd.DataFrame({"frame": range(400), "agent": "car", "x": 3.0, "y": 4.0})
    both = (pd.concat([tracks_table(seed), parked]) for seed in (0, 1))
    assert len(load(*both).splits.test["b"]) > 0


@pytest.mark.parametrize("copy", ["excerpt", "later frames", "other ids and order"])
def test_a_copy_in_the_same_folder_changes_nothing(copy):
    Path("site").mkdir()
    tracks_table().to_csv("site/plaza.csv")
    alone = Files(train="site").load()
    (table := COPIES[copy](tracks_table())).to_csv("site/plaza (1).csv")
    both = Files(train="site").load()
    assert both.splits.left_out["copied"] == len(table)
    for part, domains in both.parts().items():
        expected = alone.parts()[part]["site"].positions
        assert sorted(domains["site"].positions.tolist()) == sorted(expected.tolist())


def test_a_file_that_repeats_itself_never_tests_on_what_it_trained_on():
    table = tracks_table()
    with pytest.raises(DataError, match="repeats itself"):
        load(pd.concat([table.assign(scene=0), table.assign(scene=1)]))
    again = table.query("frame < 100").assign(scene=1)
    dataset = load(pd.concat([table.assign(scene=0), again]))
    assert dataset.splits.left_out["recurring"] > 0
    trained, tested = (
        set(map(bytes, part["a"].positions)) for part in (dataset.train, dataset.splits.test)
    )
    assert tested
    assert not trained & tested


def test_many_domains_are_each_compared_with_the_others():
    tables = [tracks_table(seed, 160).assign(site=seed) for seed in range(40)]
    pd.concat([*tables, tables[17].assign(site=40)]).to_csv("all.csv")
    assert len(Files(path="all.csv", by="site", train=list(range(40))).load().train) == 40
    with pytest.raises(DataError, match=r"train\.40 holds tracks that data\.train\.17 has"):
        Files(path="all.csv", by="site", train=list(range(41))).load()


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("eth-ucy/*.txt", {}),
        ("hermes/*/*.txt", {"columns": {"agent": 1, "frame": 2, "x": 3, "y": 4}, "rate": 16}),
        ("dut/trajectories/*_ped.csv", {"rate": 23.98, "step": 0.4}),
        ("sdd/**/annotations.txt", {}),
    ],
)
def test_real_recordings_of_one_site_are_told_apart(real_data, pattern, settings):
    files, timelines = Files(**settings), []
    for path in sorted(real_data.glob(pattern)):
        read = files.recordings({("train", ""): DomainFiles(path=str(path))})
        timelines.append(files.units_for(read).timeline(read["train", ""][0]))
    if not timelines:
        pytest.skip("SHIFTLAB_DATA lacks these recordings")
    known = [TrackSummary.of([each]).fingerprint for each in timelines]
    assert all(own.found_in([each]) for own, each in zip(known, timelines, strict=True))
    pairs = combinations(range(len(known)), 2)
    assert [(a, b) for a, b in pairs if known[a].found_in([timelines[b]])] == []


def test_the_later_half_of_a_place_has_nothing_of_its_earlier_half():
    table = tracks_table(1)
    parts = [table, tracks_table(2, 200), table.query("frame < 150")]
    dataset = load(tracks_table(), pd.concat(t.assign(scene=n) for n, t in enumerate(parts)))
    target = dataset.target("b")
    early, late = dataset.adaptation_scenes(target), dataset.test(dataset.unseen(target, target))
    assert not set(map(bytes, early.positions)) & set(map(bytes, late.positions))
