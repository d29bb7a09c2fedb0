"""Times and lengths, however a file states them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cut, recorded, tracks_table

from shiftlab.core.errors import DataError
from shiftlab.envs.sources.files import Files

ROWS = "".join(f"{n} 1 {n} {2 * n}\n" for n in range(20))
COMMAS = ROWS.replace(" ", ",")


@pytest.mark.parametrize(
    ("comment", "step"),
    [
        ("# framerate: 25 fps", 0.04),
        ("#FPS=50", 0.02),
        ("# Frame rate (fps): 12,5", 0.08),
        ("% recorded on 3 May 2020 at 10 Hz", 0.1),
        ("frames per second,30000/1001,,", 0.0333667),
        ("# dt = 200 ms", 0.2),
        ("# 25 fps\n# framerate: 25.00", 0.04),
    ],
)
def test_a_comment_gives_the_rate(comment, step):
    assert cut(f"{comment}\nframe,id,x,y\n{COMMAS}")[0].step == step
    assert cut(f"{comment}\n{ROWS}")[0].step == step


def test_a_frame_rate_counts_frames_and_a_sampling_rate_samples():
    rows = "".join(f"{10 * n} 1 {n} 0\n" for n in range(20))
    assert cut(f"# 25 fps\n{rows}")[0].step == cut(f"# sampled at 2.5 Hz\n{rows}")[0].step == 0.4
    with pytest.raises(DataError, match=r"rates 25 and 30 .* `rate`"):
        cut(f"# filmed at 25 fps, played at 30 fps\n{rows}")


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        ("time (min)", 60),
        ("Time [Hours]", 3600),
        ("t/h", 3600),
        ("time_minutes", 60),
        ("minutes", 60),
        ("timeMs", 1e-3),
        ("time in milliseconds", 1e-3),
        ("timestamp (µs)", 1e-6),
    ],
)
def test_a_header_gives_the_unit_of_time(name, seconds):
    table = recorded(np.arange(30) * 0.4 / seconds).rename(columns={"time_s": name})
    scenes, _ = cut(table)
    assert (scenes.step, len(scenes)) == (0.4, 11)


@pytest.mark.parametrize(
    "pattern",
    [
        "%d/%m/%Y %H:%M",
        "%d.%m.%y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%Y/%m/%d %H:%M",
        "%d %b %Y %H:%M",
        "%b %d, %Y %H:%M:%S",
        "%d-%m-%Y %H:%M:%S,%f",
        "%Y-%m-%d %H:%M:%S UTC",
    ],
)
def test_dates_are_read_in_any_order_that_leaves_no_doubt(pattern):
    dates = pd.date_range("2020-01-31 23:50", periods=24, freq="min")
    scenes, _ = cut(recorded(dates.strftime(pattern)).rename(columns={"time_s": "timestamp"}))
    assert (scenes.step, len(scenes)) == (60, 5)


def test_a_date_that_may_have_either_order_asks_for_it():
    dates = pd.date_range("2020-02-01 23:50", periods=24, freq="min").strftime("%d/%m/%Y %H:%M")
    with pytest.raises(DataError, match=r"line 2: .* `dayfirst`"):
        cut(recorded(dates))
    assert len(cut(recorded(dates), dayfirst=True)[0]) == 5


def test_a_spreadsheets_day_numbers_are_not_seconds():
    def timed(times, **settings):
        scenes, _ = cut(recorded(times).rename(columns={"time_s": "time"}), **settings)
        return scenes.step, len(scenes)

    for seconds in (0.04, 1, 60):
        assert timed(43850.5 + np.arange(24) * seconds / 86400) == (seconds, 5)
    assert timed((43850.5 + np.arange(24) / 1440).round(5)) == (60, 5)
    assert timed(43850.5 + np.arange(24) * 0.04) == (0.04, 5)
    with pytest.raises(DataError, match=r"seconds, or days .* `rate`"):
        timed(43850.5 + np.arange(24) / 24)


@pytest.mark.parametrize(
    ("head", "metres"),
    [
        ("frame,id,x/cm,y/cm", (0.01, 0.01)),
        ("frame,id,X (Millimeters),Y (Millimeters)", (1e-3, 1e-3)),
        ("frame,id,x [ft.],y [ft.]", (0.3048, 0.3048)),
        ("frame,id,pos_x_um,pos_y_µm", (1e-6, 1e-6)),
        ("frame,id,x in inches,y in inches", (0.0254, 0.0254)),
        ("frame,id,X (Mm),Y (MM)", (1e-3, 1e-3)),
        ("frame,id,xKm,yKm", (1e3, 1e3)),
        ("frame,id,xcm,ycm", (0.01, 0.01)),
        ("frame,id,x (nautical miles),y (NM)", (1852, 1852)),
        ("frame,id,x (cm),y (m)", (0.01, 1)),
        ('frame,id,x,y\n"","","yd","ft"', (0.9144, 0.3048)),
        ("frame,id,x,y\n[-],[-],[cm],[cm]", (0.01, 0.01)),
        ("frame,id,x (cms),y (0.1 mm)", (0.01, 1e-4)),
        ("frame,id,x,y\nFrame,Track,X,Y\n,,(micron),(micron)", (1e-6, 1e-6)),
        ("# units: mm\nframe,id,x,y", (1e-3, 1e-3)),
        ("# X,Y: the agents' coordinates (in centimetres)\nframe,id,x,y", (0.01, 0.01)),
        ("# recorded in Yard 2\nframe,id,x (east),y (north)", (1, 1)),
    ],
)
def test_a_stated_unit_is_honoured(head, metres):
    scenes, _ = cut(f"{head}\n{COMMAS}", unit="m")
    assert scenes.positions[0, 1] == pytest.approx(np.multiply(metres, [1, 2]))


def test_a_body_part_is_no_unit():
    text = f"frame,id,x_foot,y_foot\n{COMMAS}"
    assert cut(text, columns={"x": "x_foot", "y": "y_foot"})[0].unit == "m"


def geographic(names):
    """East and north at 60° N, where a degree has 55,800 m and 111,412 m."""
    ahead = np.arange(20) * 50
    east = pd.DataFrame({"id": 1, "x": 10.3 + ahead / 55_800, "y": 60.0})
    north = pd.DataFrame({"id": 2, "x": 10.3, "y": 60 + ahead / 111_412})
    table = pd.concat([east, north]).assign(time_s=lambda t: 5 * t.index)
    return table.rename(columns=dict(zip("xy", names, strict=True)))


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (("longitude", "latitude"), {}),
        (("Lng", "Lat"), {}),
        (("x (°)", "y (°)"), {}),
        ("xy", {"unit": "degrees"}),
    ],
)
def test_latitude_and_longitude_are_projected(names, settings):
    scenes, _ = cut(geographic(names), **settings)
    assert scenes.unit == "m"
    np.testing.assert_allclose(np.linalg.norm(np.diff(scenes.positions, axis=1), axis=-1), 50, 1e-4)


def test_what_looks_like_degrees_is_asked_about():
    with pytest.raises(DataError, match=r"degrees .* unit=deg"):
        cut(geographic("xy"))
    assert len(cut(geographic("xy"), unit="m")[0]) == 1
    with pytest.raises(DataError, match="x must be the longitude"):
        cut(geographic(("lon", "lat")), columns={"x": "lat", "y": "lon"})


@pytest.mark.parametrize("factor", [30, 1000, 1 / 30, 1e-3])
def test_a_file_of_another_magnitude_is_refused_until_something_says_why(factor):
    tracks_table().to_csv("a.csv")
    tracks_table(1).eval(f"x = x * {factor}\ny = y * {factor}").to_csv("b.csv")
    with pytest.raises(DataError, match=r"b\.csv: .* times .* `unit`, `scale` or `rate`"):
        Files(train="a.csv", test="b.csv").load()
    for said in ({"unit": "m"}, {"scale": 1 / factor}):
        assert (
            len(Files(train="a.csv", test={"b": {"path": "b.csv", **said}}).load().test_domains)
            == 1
        )


@pytest.mark.parametrize(("spread", "agents"), [(5, 6), (0.1, 6), (5, 1)])
@pytest.mark.parametrize("jitter", [0, 0.002])
def test_people_who_stand_still_are_no_error(spread, agents, jitter):
    rng = np.random.default_rng(0)
    tracks = 20 + rng.normal(0, spread, (agents, 1, 2)) + rng.normal(0, jitter, (agents, 40, 2))
    np.save("b.npy", tracks)
    tracks_table().to_csv("a.csv")
    read = {"b": {"path": "b.npy", "columns": {"agent": "agent"}}}
    assert len(Files(train="a.csv", test=read).load().splits.test["b"]) == 21


def test_times_beside_frames_give_the_rate_though_some_are_missing():
    table = recorded(0.04 * np.arange(20)).assign(frame=lambda t: t.index % 20)
    assert cut(table.assign(time_s=table.time_s.where(table.frame > 0)))[0].step == 0.04
    with pytest.raises(DataError, match="line 2: time_s is 'soon'"):
        cut(table.assign(time_s=["soon", *table.time_s[1:]]))


def test_one_file_of_another_magnitude_in_a_folder_is_named():
    Path("site").mkdir()
    tracks_table().to_csv("site/a.csv")
    tracks_table(1, 200).eval("x = 100 * x\ny = 100 * y").to_csv("site/b.csv")
    with pytest.raises(DataError, match=r"b\.csv: its moves and distances"):
        Files(train="site").load()
