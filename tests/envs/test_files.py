"""Domains, steps, units and splits of a user's own tracks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import tracks_table

from shiftlab.core.errors import DataError
from shiftlab.envs.sources.files import Files


def saved(table, name="a.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    table.to_csv(name, index=False)
    return name


def scenes_of(table, **settings):
    """All scenes of a table, which is a test domain beside another file."""
    settings = {
        "train": saved(tracks_table(99).assign(f=0.0, time_ms=lambda t: t.frame * 400), "other.csv")
    } | settings
    return Files(test={"t": saved(table)}, **settings).load().splits.test["t"]


def line(frames, **columns):
    return pd.DataFrame(
        {"frame": frames, "agent": 1, "x": np.array(frames) / 10, "y": 0, **columns}
    )


def samples(scenes):
    return set(map(tuple, scenes.positions.reshape(-1, 2).tolist()))


def test_windows_are_those_of_a_plain_search():
    table = tracks_table().sample(frac=0.97, random_state=0)
    seen = {(row.frame, row.agent): [row.x, row.y] for row in table.itertuples()}
    starts = [(f, a) for f, a in seen if all((f + t, a) in seen for t in range(20))]
    expected = sorted([seen[f + t, a] for t in range(20)] for f, a in starts)
    scenes = scenes_of(table)
    assert sorted(scenes.whole().positions.tolist()) == expected
    assert len(scenes) == len({frame for frame, _ in starts})


def test_a_single_file_is_cut_in_time_with_gaps_and_every_window_is_accounted_for():
    dataset = Files(train=saved(line(range(400))), gap=5).load()
    train, validation, test = (part["a"] for part in dataset.parts().values())
    assert (len(test), len(validation)) == (round(0.2 * 381), round(0.15 * (381 - 76 - 24)))
    for early, late in ((train, validation), (validation, test)):
        assert late.positions[..., 0].min() - early.positions[..., 0].max() == pytest.approx(0.6)
    assert dataset.splits.left_out == {"incomplete": 12, "gap": 48}
    assert len(train) + len(validation) + len(test) + 48 == 381
    both = Files(train="a.csv", test={"end": "a.csv"}, gap=5).load()
    assert both.splits.test["end"].digest() == test.digest()


def test_adaptation_never_meets_what_it_is_scored_on():
    one = Files(train=saved(tracks_table())).load()
    two = Files(
        train="a.csv", test=[saved(tracks_table(1), "b.csv"), saved(tracks_table(2), "c.csv")]
    ).load()
    for dataset, name in ((one, "a"), (one, "noise=0"), (two, "c"), (two, "c/speed=2")):
        target = dataset.target(name)
        adaptation, test = (
            dataset.adaptation_scenes(target),
            dataset.test(dataset.unseen(target, target)),
        )
        assert not samples(adaptation) & samples(test)
    assert samples(two.adaptation_scenes(two.target("c"))) < samples(two.splits.test["c"])
    assert str(two.unseen(two.domain("b"), two.target("c"))) == "b"
    with pytest.raises(DataError, match="Say which of b, c is meant, as in b/speed=2"):
        two.domain("speed=2")


def test_scenes_that_are_overlapping_cuts_of_a_recording_do_not_straddle_a_split():
    whole = tracks_table()
    cuts = [
        whole[whole.frame.between(f, f + 19)].assign(scene=f"s{f * 37 % 281}") for f in range(280)
    ]
    dataset = Files(train=saved(pd.concat(cuts))).load()
    train, validation, test = (part["a"] for part in dataset.parts().values())
    assert not (samples(train) | samples(test)) & samples(validation)
    assert not samples(train) & samples(test)
    assert train.sizes.max() == scenes_of(whole).select(np.arange(len(train))).sizes.max()


def test_episodes_are_kept_apart_and_split_whole():
    rows = [line(range(20), scene=n, y=n) for n in range(40)]
    dataset = Files(train=saved(pd.concat(rows)), gap=1).load()
    found = [part["a"].positions[:, 0, 1].tolist() for part in dataset.parts().values()]
    assert found == [list(range(27)), list(range(27, 32)), list(range(32, 40))]


def test_a_test_domain_that_holds_training_tracks_is_refused():
    part = tracks_table().query("frame > 200").assign(agent=lambda t: "new " + t.agent)
    with pytest.raises(DataError, match=r"data.test.b holds tracks that data.train.a has too"):
        Files(train=saved(tracks_table()), test=saved(part, "b.csv")).load()


def test_domains_that_differ_only_in_a_feature_are_cut_alike():
    a, b, c = (saved(tracks_table().assign(f=n), f"{n}.csv") for n in range(3))
    splits = Files(train=[a, b], test=c, features="f").load().splits
    seen = set().union(*map(samples, splits.train.values()))
    checked = set().union(*map(samples, splits.validation.values()))
    assert not seen & checked
    assert not (seen | checked) & samples(splits.test["2"])
    assert (splits.ends, splits.test["2"].features.min()) == (("2",), 2)
    with pytest.raises(DataError, match="has too"):
        Files(train=[a, b], test=c).load()


def test_the_step_is_found_for_each_file():
    table = tracks_table()
    for step in (6, 10):
        spread = scenes_of(table.assign(frame=table.frame * step + 3))
        assert spread.digest() == scenes_of(table).digest()


def test_with_a_step_in_seconds_files_of_any_rate_agree_or_ask_for_it():
    def at(rate):
        time = np.arange(20 * rate) / rate
        return pd.DataFrame({"frame": range(len(time)), "agent": 1, "x": time, "y": 2 * time})

    with pytest.raises(DataError, match=r"a\.csv does not say how many .* Set `rate`"):
        scenes_of(at(10), step=0.4)
    expected = 0.4 * np.arange(20)[:, None] * [1, 2]
    for rate in (10, 30, 12, 2):
        given = scenes_of(at(rate), step=0.4, rate=rate)
        told = scenes_of(at(rate).assign(time_s=lambda t: t.x), step=0.4)
        timed = scenes_of(at(rate).assign(time_s=lambda t: t.x).drop(columns="frame"), step=0.4)
        for scenes in (given, told, timed):
            wait = np.ceil(2.8 * rate - 1e-6) / rate - 2.8  # for a sample to end the past
            np.testing.assert_allclose(
                scenes.positions[0], expected + wait * np.r_[1, 2], atol=1e-3
            )


@pytest.mark.parametrize(("missing", "count"), [(1, 81), (3, 81), (4, (51 - 19) + (48 - 19))])
def test_only_a_gap_of_a_whole_step_cuts_a_track(missing, count):
    frames = [frame for frame in range(400) if not 201 <= frame < 201 + missing]
    assert len(scenes_of(line(frames), step=0.4, rate=10)) == count


def test_uneven_times_are_resampled_to_their_mean_step():
    time = np.arange(100) * 0.04 + np.random.default_rng(0).uniform(-0.004, 0.004, 100)
    scenes = scenes_of(
        pd.DataFrame({"time": time, "agent": 1, "x": time, "y": 0}),
        train=saved(tracks_table(), "b.csv"),
    )
    assert len(scenes) == 81
    np.testing.assert_allclose(np.diff(scenes.positions[..., 0]), 0.04, atol=2e-4)


def test_units_are_converted_named_or_asked_for():
    feet = line(range(30)).rename(columns={"x": "x (ft)"})
    assert scenes_of(feet, unit="Metres").positions[0, 10, 0] == pytest.approx(0.3048)
    assert scenes_of(feet).positions[0, 10, 0] == pytest.approx(0.3048)
    assert (
        Files(train=saved(tracks_table().rename(columns={"x": "x (ft)"}))).load().train["a"].unit
        == "ft"
    )
    pixels = saved(line(range(30)).rename(columns={"x": "x_px"}), "px.csv")
    with pytest.raises(DataError, match="is in px, and the run in m"):
        Files(train="other.csv", test=pixels, unit="m").load()
    scaled = Files(train="other.csv", test={"t": {"path": pixels, "scale": 0.5}}).load()
    assert (scaled.splits.test["t"].positions[0, 10, 0], scaled.collision) == (0.5, 0.2)


def test_features_cover_the_observed_steps_and_may_be_missing_in_the_future():
    table = line(range(22), f=[*range(9), *[None] * 13])
    scenes = scenes_of(table, features=["f"])
    assert scenes.features[..., 0].tolist() == [list(range(8)), list(range(1, 9))]


def test_a_domain_is_a_glob_a_folder_or_a_columns_value():
    tables = {"a": tracks_table(0), "b": tracks_table(1), "c": tracks_table(2)}
    names = [saved(table, f"in [1]/{name}.csv") for name, table in tables.items()]
    saved(pd.concat(table.assign(site=name) for name, table in tables.items()), "all.csv")
    by_file = Files(train=names[:2], test=names[2]).load().digests()
    assert Files(path="all.csv", by="site", train=["a", "b"], test="c").load().digests() == by_file
    joined = [
        Files(train={"t": each}).load().digests() for each in (names, "in [1]/?.csv", "in [1]")
    ]
    assert joined[0] == joined[1] == joined[2]


def test_a_large_domain_is_thinned_evenly_and_says_so(monkeypatch):
    monkeypatch.setattr("shiftlab.envs.sources.files.MAX_POINTS", 20 * 400)
    saved(line(range(1019)))
    splits = Files(train="a.csv").load().splits
    assert set(np.diff(splits.train["a"].start)) == {3}
    assert splits.left_out["thinned"] == 666


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": "none*.csv"}, r"There is no file none\*\.csv"),
        ({"train": "a.csv", "predict": 100}, r"no agent is seen for 8 \+ 100 steps"),
        ({"train": "a.csv", "min_agents": 2}, "no scene with 2 agents"),
        ({"train": "a.csv"}, "too short to be cut in time"),
        ({"train": "a.csv", "features": "speed"}, "no column 'speed'"),
        ({"test": "a.csv"}, "data.train: is missing"),
    ],
)
def test_data_that_cannot_be_used_names_the_cause(settings, message):
    saved(line(range(40)))
    with pytest.raises(DataError, match=message):
        Files(**settings).load()


def test_the_published_samples_give_their_known_counts(real_data):
    import shiftlab

    def counts(name):
        return shiftlab.data(real_data / "formats" / name).iloc[0]

    assert counts("obsmat.txt")[["rows", "agents", "windows"]].tolist() == [8908, 360, 2614]
    assert counts("sind_pedestrians.csv")[["rows", "agents"]].tolist() == [3419, 16]
    assert counts("sdd_quad0_annotations.txt")[["rows", "lost"]].tolist() == [3425, 1665]
    assert counts("trajnet_hidden_future.txt")[["rows", "hidden"]].tolist() == [80, 120]
    assert counts("biwi_hotel.ndjson").rows == 4850 - 229
    assert counts("sportvu_event.json").rows == 150 * 11
