"""What trackers write: boxes, placeholders, keys, wide tables and several files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cut

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.options import DomainFiles
from shiftlab.envs.sources.files import Files

FRAME, AGENT = np.indices((20, 3)).reshape(2, -1)
CLEAN = pd.DataFrame(
    {"frame": FRAME, "id": AGENT + 1, "x": 50 + 10 * AGENT + FRAME / 2, "y": 30.0 + AGENT}
)
BOXES = CLEAN.assign(w=4 + FRAME, h=6, x=CLEAN.x - 2 - FRAME / 2, y=CLEAN.y - 3)
EXPECTED = CLEAN.sort_values(["id", "frame"])[["x", "y"]].to_numpy().reshape(3, 20, 2)


def assert_clean(source, left_out=None, **settings):
    scenes, counts = cut(source, **settings)
    assert scenes.sizes.tolist() == [3]
    np.testing.assert_allclose(scenes.positions, EXPECTED)
    assert counts == {"incomplete": 36, **(left_out or {})}


@pytest.mark.parametrize("end", ["0.9,-1,-1,-1", "1,1,0.5", "0.8,2,-1,-1", "1,4.5,5.5,0"])
def test_motchallenge_without_a_header(end):
    text = BOXES.to_csv(index=False, header=False).replace("\n", f",{end}\n")
    assert_clean(text)
    assert cut(text)[0].unit == "px"


@pytest.mark.parametrize(
    "names",
    [
        "bb_left bb_top bb_width bb_height",
        "left top width height",
        "bbox_left bbox_top bbox_w bbox_h",
        "xmin ymin w h",
    ],
)
def test_a_corner_by_its_name_gives_the_centre(names):
    table = BOXES.set_axis(["frame", "id", *names.split()], axis=1)
    assert_clean(table)
    assert_clean(table.assign(x=-1, y=-1, z=-1))


@pytest.mark.parametrize(
    "names", ["x1 y1 x2 y2", "x_min y_min x_max y_max", "left top right bottom"]
)
def test_edges_give_the_centre(names):
    edges = BOXES.assign(w=BOXES.x + BOXES.w, h=BOXES.y + BOXES.h)
    assert_clean(edges.set_axis(["frame_number", "tracker_id", *names.split()], axis=1))


def test_x_and_y_are_a_corner_on_request():
    assert_clean(BOXES, box="corner")
    assert_clean(BOXES.rename(columns={"w": "a", "h": "b"}), columns={"width": "a", "height": "b"})
    assert_clean(CLEAN.assign(width=3, height=2))
    with pytest.raises(DataError, match="no column for the width"):
        cut(CLEAN, box="corner")


@pytest.mark.parametrize("name", [-1, "-1.0", "", "NaN", "NA", "None"])
@pytest.mark.parametrize("per_frame", [1, 2])
def test_rows_without_an_id_are_counted(name, per_frame):
    x, y = np.random.default_rng(0).uniform(0, 80, (2, 20 * per_frame))
    strays = pd.DataFrame({"frame": np.arange(20).repeat(per_frame), "id": name, "x": x, "y": y})
    assert_clean(pd.concat([strays, CLEAN]), {"untracked": 20 * per_frame})


def test_a_ball_may_have_the_id_minus_one():
    table = CLEAN.replace({"id": {1: -1}})
    assert_clean(table)
    assert (
        cut(table, untracked=-1)[1]["untracked"] == cut(CLEAN, untracked=[2])[1]["untracked"] == 20
    )
    with pytest.raises(DataError, match="detections and no tracks"):
        cut(CLEAN.assign(id=-1))


@pytest.mark.parametrize(
    ("value", "reason"),
    [(0, "placeholder"), (-1, "placeholder"), (-9999, "placeholder"), (np.inf, "unplaced")],
)
@pytest.mark.parametrize("frames", [[7], [7, 8, 9], [0], [18, 19]])
def test_a_lost_position_is_a_gap(value, reason, frames):
    table = CLEAN.copy()
    table.loc[(table.id == 3) & table.frame.isin(frames), ["x", "y"]] = value
    scenes, left_out = cut(table)
    assert (scenes.positions.tolist(), left_out[reason]) == (EXPECTED[:2].tolist(), len(frames))


def test_a_file_of_nothing_but_placeholders_is_refused():
    with pytest.raises(DataError, match="the placeholder -1 for every position"):
        cut(CLEAN.assign(x=-1, y=-1))


def test_agents_may_cross_the_origin_start_there_or_stand_there():
    for x in (FRAME - 7, FRAME, 0 * FRAME):
        table = CLEAN.assign(x=np.where(AGENT, CLEAN.x, x), y=CLEAN.y * (AGENT > 0))
        assert cut(table)[0].sizes.tolist() == [3]


def test_a_scene_may_be_a_game_and_a_play():
    plays = [CLEAN.assign(gameId=g, playId=p, id=CLEAN.id + 9 * g) for g in (1, 2) for p in (7, 8)]
    table = pd.concat(plays).rename(columns={"id": "nflId"})
    assert cut(table)[0].sizes.tolist() == [3] * 4
    table = table.rename(columns={"gameId": "a", "playId": "b"})
    assert cut(table, columns={"scene": ["a", "b"]})[0].sizes.tolist() == [3] * 4


def test_an_agent_may_be_a_class_and_an_id():
    table = CLEAN.assign(label=np.array(["car", "car", "ped"])[AGENT], id=AGENT % 2)
    assert_clean(table)
    with pytest.raises(DataError, match=r"two positions .*columns.agent=\[class,id\]"):
        cut(table.rename(columns={"label": "what"}))
    assert_clean(table.rename(columns={"label": "what"}), columns={"agent": ["what", "id"]})
    assert_clean(CLEAN.assign(label=np.where(FRAME % 2, "car", "van")))  # it only flickers


@pytest.mark.parametrize("form", ["by agent", "no ids", "by class", "in time", "other units"])
def test_files_are_joined_into_one_recording(form):
    one_each = [CLEAN[CLEAN.id == n] for n in (1, 2, 3)]
    parts = {
        "by agent": one_each,
        "no ids": [each.drop(columns="id") for each in one_each],
        "by class": [CLEAN[CLEAN.id < 3], one_each[2].assign(id=1).rename(columns={"x": "x_c"})],
        "in time": [CLEAN[CLEAN.frame < 9], CLEAN[CLEAN.frame >= 9]],
        "other units": [
            CLEAN[CLEAN.id < 3].set_axis(["time_s", "id", "x_m", "y_m"], axis=1),
            (one_each[2] * [1000, 1, 100, 100]).set_axis(["time_ms", "id", "x_cm", "y_cm"], axis=1),
        ],
    }[form]
    Path("site").mkdir()
    for number, part in enumerate(parts):
        part.to_csv(f"site/{number}.csv", index=False)
    assert_clean(Path("site"), join=True)


@pytest.mark.parametrize(
    "head",
    [
        "frame,P1_x,P1_y,P2_x,P2_y,P3_x,P3_y",
        "Frame,x1,y1,x2,y2,x3,y3",
        "frame,a.X (m),a.Y (m),b.X (m),b.Y (m),c.X (m),c.Y (m)",
        ",Home,,Home,,Away,\n,1,,2,,3,\nFrame,A,,B,,C,",
        ",A,,B,,C,\nframe,x,y,x,y,x,y",
    ],
)
@pytest.mark.parametrize("separator", ",;\t")
def test_a_pair_of_columns_for_each_agent(head, separator):
    rows = pd.DataFrame(EXPECTED.transpose(1, 0, 2).reshape(20, 6)).to_csv(header=False)
    assert_clean(f"{head}\n{rows}".replace(",", separator))


def test_pairs_of_columns_have_one_unit():
    rows = pd.DataFrame(EXPECTED.transpose(1, 0, 2).reshape(20, 6)).to_csv(header=False)
    mixed = f"frame,A_x (m),A_y (m),B_x (cm),B_y (cm),C_x (m),C_y (m)\n{rows}"
    with pytest.raises(DataError, match="some agents in m and others in cm"):
        cut(mixed)
    (own,) = Files().recordings({("train", "t"): DomainFiles(path="t.csv", unit="m")})["train", "t"]
    np.testing.assert_allclose(own.tracks.positions, EXPECTED.reshape(-1, 2))
    assert cut(mixed.replace("(m)", "(centimetres)"))[0].unit == "cm"
    assert_clean(f"frame,x_foot,y_foot,x_hand,y_hand,x_head,y_head\n{rows}")


@pytest.mark.parametrize(("day", "dayfirst"), [("%d/%m/%Y", True), ("%m/%d/%Y", False)])
def test_dates_beside_frames_need_their_order_only_across_midnight(day, dayfirst):
    def dated(start):
        times = pd.date_range(start, periods=20, freq="2s").strftime(f"{day} %H:%M:%S")
        return CLEAN.assign(time=times[FRAME])

    assert cut(dated("2024-03-01 10:00:00"))[0].step == pytest.approx(2)
    late = dated("2024-03-01 23:59:50")
    assert cut(late, dayfirst=dayfirst)[0].step == pytest.approx(2)
    with pytest.raises(DataError, match="`dayfirst`"):
        cut(late)


def test_where_can_exclude():
    table = pd.concat([CLEAN.assign(kind="walker"), CLEAN.assign(kind="Car", id=CLEAN.id + 5)])
    assert_clean(table, {"filtered": 60}, where={"kind": {"not": ["car", "bus"]}})
