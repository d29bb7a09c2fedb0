import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import DataError
from shiftlab.envs.readers.plays import read_plays
from shiftlab.envs.sources.nba import Nba
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.windows import WindowSpec

GAMES = [f"002150000{n}" for n in range(7)]
SHORT = {"observe": 6, "predict": 4}


def court(game, seconds):
    """Positions [times, 11, 2] on straight lines, which any resampling must keep. The ball is 0."""
    start, velocity = np.random.default_rng(int(game)).uniform(0, 8, (2, 11, 2))
    return start + velocity * np.asarray(seconds)[:, None, None]


def table(game, frames=range(0, 324, 12)):
    rows = []
    for frame, positions in zip(frames, court(game, np.array(frames) / 100), strict=True):
        for agent, (x, y) in enumerate(positions):
            rows.append(f"{frame} {agent or -1} {x:.6f} {y:.6f} {'PLAYER' if agent else 'BALL'}")
    return rows


def log(game, events=(range(0, 2000, 40), range(1200, 3140, 40))):
    def moment(ms):
        seen = [[7, agent or -1, *xy, 0] for agent, xy in enumerate(court(game, [ms / 1e3])[0])]
        return [1, 1451695284002 + ms, 700, 24, None, seen]

    return {"gameid": game, "events": [{"moments": list(map(moment, times))} for times in events]}


def write(form):
    folder = Path(form)
    folder.mkdir()
    for game in GAMES:
        if form == "json":
            (folder / f"{game[-1]}.json").write_text(json.dumps(log(game)))
        elif form in ("npy", "flat"):
            play = court(game, 0.16 * np.arange(20))[None]
            np.save(folder / f"{game}.npy", play if form == "npy" else play.reshape(1, 20, 22))
        elif form == "spreadsheet":
            rows = [row.replace(" ", ";").replace(".", ",").lower() for row in table(game)[::-1]]
            text = "\r\n".join(["A play", "Frame;Agent;X;Y;Kind", "", *rows])
            (folder / f"A_B_{game}_1.CSV").write_text(text, encoding="utf-8-sig")
        else:
            (folder / f"A_B_{game}_1.txt").write_text("\n".join(table(game)))
    if form == "tar":
        return shutil.make_archive("plays", "xztar", folder)
    return str(folder)


@pytest.mark.parametrize("form", ["txt", "spreadsheet", "tar", "npy", "flat", "json"])
def test_every_form_gives_the_same_scenes_split_by_game(form):
    splits = Nba(path=write(form), **SHORT).splits()
    parts = [part["court"] for part in (splits.train, splits.validation, splits.test)]
    assert [len(part) for part in parts] == [5 * 6, 3, 3]
    assert sorted(game for part in parts for game in set(part.recording)) == GAMES
    for part in parts:
        assert (part.unit, part.step, part.channels, part.anchored) == ("ft", 0.16, ("ball",), True)
        assert np.array_equal(part.features[:, 0, 0], np.tile(np.arange(11) == 0, len(part)))
        windows = zip(
            part.recording, part.start, part.positions.reshape(-1, 11, 10, 2), strict=True
        )
        for game, start, positions in windows:
            now = 0.16 * (start + 5)
            if form in ("txt", "spreadsheet", "tar"):  # the past ends at the next sample
                now = 0.12 * np.ceil(now / 0.12 - 1e-9)
            expected = court(game, now + 0.16 * np.arange(-5, 5)).transpose(1, 0, 2)
            assert np.allclose(positions, expected, atol=1e-4)


def test_no_window_spans_two_plays_or_a_gap():
    folder = Path(write("txt"))
    for game in GAMES:
        frames = [frame for frame in range(0, 324, 12) if frame not in (156, 168)]
        (folder / f"A_B_{game}_2.txt").write_text("\n".join(table(game, frames)))
    splits = Nba(path=str(folder), stride=1, **SHORT).splits()
    scenes = splits.train["court"]
    assert len(scenes) == 5 * 11
    assert np.abs(np.diff(scenes.positions, 2, axis=1)).max() < 1e-4
    assert splits.left_out["incomplete"] > 0


def test_another_frame_numbering_needs_its_rate(monkeypatch):
    folder = Path(write("txt"))
    usual = Nba(path=str(folder), **SHORT).load().digests()
    for path in folder.iterdir():
        rows = (row.split(" ", 1) for row in path.read_text().split("\n"))
        path.write_text("\n".join(f"{int(frame) // 4} {rest}" for frame, rest in rows))
    assert Nba(path=str(folder), rate=25, **SHORT).load().digests() == usual
    for settings, cause in [({}, "Set data.rate"), ({"rate": 0.1}, "too far to interpolate")]:
        with pytest.raises(DataError, match=cause):
            Nba(path=str(folder), **settings, **SHORT).splits()
    monkeypatch.setattr("shiftlab.envs.sources.nba.MAX_POINTS", 1000)
    with pytest.raises(DataError, match=r"Raise data\.stride"):
        Nba(path=str(folder), rate=25, **SHORT).splits()


def test_a_moment_counts_once_in_all_logs_of_a_game():
    Path("a.json").write_text(json.dumps(log(GAMES[0])))
    Path("b.json").write_text(json.dumps(log(GAMES[0], [range(3000, 4000, 40)])))
    assert sum(len(play.tracks.frame) for play in read_plays(Path())) == 11 * 100


def test_arrays_that_are_named_after_parts_keep_them():
    for count, name in enumerate(["Test", "val", "train"], start=1):
        np.save(name, np.stack([court(10 * count + n, np.arange(10)) for n in range(count)]))
    splits = Nba(path=".", **SHORT).splits()
    assert [len(p["court"]) for p in (splits.train, splits.validation, splits.test)] == [3, 2, 1]
    np.save("Test", np.load("train.npy")[:1])
    with pytest.raises(DataError, match="plays that the others have too"):
        Nba(path=".", **SHORT).splits()
    Path("train.npy").rename("train_big.npy")
    with pytest.raises(DataError, match="named after a part"):
        Nba(path=".", **SHORT).splits()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", json.dumps(log(GAMES[0], [[], []])), "has no tracked moments"),
        ("a.json", '{"events": 3}', "not a SportVU log"),
        ("a.json", "[" * 100_000, "not a SportVU log"),
        ("play.txt", "0 -1 1 1 BALL", "ten-digit id"),
        (f"{GAMES[0]}.txt", "0 -1 1 1 BALL\n0 -1 2 2 BALL", "line 1 and line 2"),
        (f"{GAMES[0]}.txt", "0 -1 1 1 BALL\n0 2 2 2", "line 2: expected 5 cells"),
        ("a.npy", np.zeros((4, 50, 11, 3)), "has the shape"),
        ("a.npy", np.array([{}]), "not an array of numbers"),
        ("a.npy", np.zeros((4, 50, 11, 2)), "takes three games"),
        ("a.zip", "text", "neither a whole tar archive"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "array",
)
def test_bad_files_name_their_cause(name, content, cause):
    Path(name).write_text(content) if isinstance(content, str) else np.save(name, content)
    with pytest.raises(DataError, match=cause):
        Nba(path=name).splits()


def test_an_archive_that_is_cut_short_is_refused_and_none_is_unpacked():
    archive = Path(write("tar"))
    with tarfile.open("odd.tar", "w") as odd:
        odd.add(f"tar/A_B_{GAMES[0]}_1.txt", f"../{GAMES[0]}.txt")
    assert [play.game for play in read_plays(Path("odd.tar"))] == GAMES[:1]
    assert not Path(f"../{GAMES[0]}.txt").exists()
    archive.write_bytes(archive.read_bytes()[:-2000])
    with pytest.raises(DataError, match="neither a whole tar archive"):
        Nba(path=str(archive)).splits()


def test_missing_plays_say_what_to_put_where(monkeypatch, tmp_path):
    monkeypatch.setenv("SHIFTLAB_DATA", str(tmp_path))
    with pytest.raises(DataError, match=f"score.tar.xz made of it, in {tmp_path}/nba"):
        Nba().splits()


def test_a_path_is_relative_to_its_sweep_file_or_to_the_command(tmp_path):
    Path("inner").mkdir()
    Path("inner/a.yaml").write_text("data: {source: nba, path: plays}\nmodels: [grin]")
    assert Experiment.load("inner/a.yaml").source.path == str(tmp_path / "inner/plays")
    assert Experiment.load("inner/a.yaml", ["data.path=b"]).source.path == str(tmp_path / "b")


def test_constant_velocity_on_the_real_plays_is_as_measured_elsewhere(real_data):
    if not (archive := real_data / "nba/score.tar.xz").exists():
        pytest.skip("SHIFTLAB_DATA has no NBA plays")
    with tarfile.open(archive) as packed:
        tested = {Path(name).stem for name in packed.getnames() if "/test/" in name}
    plays = [play.tracks for play in read_plays(archive)]
    assert len(plays) == 3723
    spec = WindowSpec(40, 10, 11, 1000)  # the first window of each, which ends its past on a sample
    cuts = (spec.windows(Timeline.of(each, 16)) for each in plays if each.name in tested)
    x = np.concatenate([each.scenes().positions for each in cuts])
    straight = x[:, 39:40] + np.arange(1, 11)[:, None] * (x[:, 39:40] - x[:, 38:39])
    errors = np.linalg.norm(straight - x[:, 40:], axis=-1)
    assert (len(x) / 11, round(errors.mean(), 2), round(errors[:, -1].mean(), 2)) == (
        597,
        3.1,
        6.66,
    )


def test_games_are_played_faster_and_have_no_density():
    dataset = Nba(path=write("npy"), **SHORT).load()
    usual, fast = (dataset.test(dataset.domain(name)) for name in ("court", "speed=1.5"))
    assert np.diff(fast.positions[:11], axis=1) == pytest.approx(
        1.5 * np.diff(usual.positions[:11], axis=1), abs=1e-4
    )
    assert fast.step == usual.step
    assert (
        dataset.adaptation_scenes(dataset.domain("court")).digest()
        == dataset.validation["court"].digest()
    )
    with pytest.raises(DataError, match=r"Valid shifts: noise, speed$"):
        dataset.domain("density=2")
