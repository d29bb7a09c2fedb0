"""Tables as people save them, and every format."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftlab.core.errors import DataError
from shiftlab.envs.readers.formats import open_table
from shiftlab.envs.readers.options import ReadOptions
from shiftlab.envs.readers.recording import read_recording

CLEAN = "0\t1.0\t0.5\t-1\n0\t2.0\t3\t4\n10\t1.0\t.75\t-2e0\n"
COMMAS = CLEAN.replace("\t", ",")
HEADED = "frame,agent,x,y\n" + COMMAS
EXPECTED = ([0, 10, 0], [0, 0, 1], [[0.5, -1], [0.75, -2], [3, 4]])


def recording(source, name="t.txt", features=(), **reading):
    if isinstance(source, str):
        Path(name).write_bytes(source.encode())
        source = name
    reading = ReadOptions(**reading)
    table = open_table(source, [str(each) for each in reading.columns.values()])
    return read_recording(table, reading, features)


def read(*arguments, **options):
    tracks = recording(*arguments, **options).tracks
    return tracks.frame.tolist(), tracks.agent.tolist(), tracks.positions.tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        COMMAS,
        CLEAN.replace("\t", "; "),
        CLEAN.replace("\t", "   "),
        CLEAN.replace("\t.", "\t0.").replace("\t", ";").replace(".", ","),
        CLEAN.replace("\t", "\t\t"),
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace("-", "−"),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "\ufeff" + HEADED.replace("\n", "\r"),
        "Hotel, 2009\n\nFrame\tAgent\tX\tY\n" + CLEAN,
        "2009 recording\n" + CLEAN,
        "Tracks of the hotel\n" + CLEAN,
        "Exported,2024,10,3\n" + HEADED,
        "# frame id x y\n" + CLEAN + "# the end\n",
        "frame\t\tagent\t\tx\t\ty\n" + CLEAN,
        "sep=,\nHotel,,,\n,,,\n" + HEADED + ",,,\n  \n",
        "Frame ID , Track ID,X (m),Y (m)\n-,-,m,m\n" + COMMAS,
        HEADED.replace("\n", ",\n"),
        "frame,agent,x,y\n" + COMMAS.replace("\n", ",\n"),
        '"frame","agent","x","y"\n'
        + '"'
        + COMMAS[:-1].replace(",", '", "').replace("\n", '"\n"')
        + '"',
        "y,x,Agent,frame\n-1,0.5,1,0\n4,3,2,0\n-2,.75,1,10\n",
        ',frame_id,note,id,track_id,x,y\n0,0,"a,\nb",7,1,0.5,-1\n1,0,,8,2,3,4\n2,10,,9,1,.75,-2\n',
        "frame\tnote\tagent\tx\ty\n0\t\t1\t0.5\t-1\n0\ta b\t2\t3\t4\n10\t\t1\t.75\t-2\n",
        "agent,frame,x,y\n# from camera 2\n#1,0,0.5,-1\n#1,10,.75,-2\nball,0,3,4\n",
        HEADED + "10,Total,4.25,1\n",
        "".join(reversed(CLEAN.splitlines(keepends=True))),
        CLEAN + "0 1 0.5 -1\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "0 2 3 5\n", "t.txt, line 2 and line 4: agent 2 has two positions in frame 0"),
        (CLEAN + "20 1 3\n", "line 4: expected 4 cells, found 3"),
        ("20 1 3\n" + CLEAN, "line 1: expected 4 cells, found 3"),
        (HEADED + "\n\n20,1,3,5,4,5\n", "line 7: expected 4 cells, found 6"),
        (HEADED + "\n20,1,about 2,3\n", "line 6: x is 'about 2', which is not a number"),
        (HEADED + " \n,,\n,,,\n# a\n20,1,z,3\n", "line 9: x is 'z'"),
        (CLEAN + " \n# a\n20 1 z 3\n", "line 6: x is 'z'"),
        ("frame,agent,x,y\n0,1,about 2,three\n" + COMMAS, "line 2: x is 'about 2'"),
        (HEADED + ",1,3,4\n", "line 5: frame is '', but is needed"),
        (CLEAN + "20 1 1e30 3\n", "line 4: x is '1e30', which is too large"),
        (CLEAN + "20.5 1 2 3\n", "line 4: frame is '20.5', not a whole number"),
        ("frame;id;x;y\n0;1;1,234;5\n1;1;980;5\n", "line 2: .* thousands or decimals"),
        ("frame;id;x;y\n0;1;1,5;5\n1;1;1,234.5;5\n", "line 2: x is '1,5'"),
        ("when,who,east,north\n" + COMMAS, "no column for frame or agent or x or y. It has when"),
        ("frame,agent,x,X,y\n0,1,2,3,4\n", r"columns 3 \('x'\) and 4 \('X'\) could both be x"),
        ("0 0 1 2 3\n0 1 1 2 3\n", "no column for frame .* It has 1, 2, 3, 4, 5"),
        ("frame agent x y\n", "no rows"),
        ("", "no rows"),
        ("0 1 ? ?\n", "no row with a position"),
    ],
)
def test_a_faulty_table_names_the_line_and_the_cause(text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize("marks", [",.", ".,", "\N{NO-BREAK SPACE},"])
def test_thousands_are_read_where_they_leave_no_doubt(marks):
    rows = "0;1;5,400,000.25;0\n1;1;1,234;0\n2;1;-0.5;0\n".translate(str.maketrans(",.", marks))
    assert [x for x, _ in read(rows)[2]] == [5_400_000.25, 1234, -0.5]


def test_other_bytes_than_a_table_are_refused_with_the_cause():
    for name, content, message in [
        ("a.csv", HEADED.encode("utf-16"), "not UTF-8"),
        ("a.csv", b"1" * 200_000, "a line of over"),
        ("a.xlsx", b"PK", "Save it as CSV"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        (
            "a.ndjson",
            b'{"track": {"f": 1, "p": 1, "x": 1, "y": 1}}\n{"tra',
            "line 2: expected a track",
        ),
        ("a.npy", b"", "not an array"),
    ]:
        Path(name).write_bytes(content)
        with pytest.raises(DataError, match=message):
            recording(Path(name))


def test_columns_are_mapped_by_name_or_number():
    columns = {"frame": "When", "agent": "who", "x": "east", "y": "north"}
    assert read("when,who,east,north\n" + COMMAS, columns=columns) == EXPECTED
    by_number = {"frame": 2, "agent": 3, "x": 4, "y": 5}
    assert read("".join(f"9 {row}\n" for row in CLEAN.splitlines()), columns=by_number) == EXPECTED
    with pytest.raises(DataError, match="no column 'eats', which `columns` names for x"):
        read(HEADED, columns={"x": "eats"})


def test_rows_that_are_left_out_are_counted_by_reason():
    found = recording(HEADED + "0,1,0.5,-1\n20,1,,3\n30,1,NaN,n/a\n10,2,?,?\n")
    assert found.left_out == {"repeated": 1, "unplaced": 2, "hidden": 1}
    assert found.hidden.tolist() == [False, True]


@given(st.permutations(range(24)), st.sampled_from(["P{}", "{}.0", "{}", "00{}"]))
def test_row_order_and_the_spelling_of_ids_change_nothing_and_ids_stay(order, spelling):
    ids = [spelling.format(number) for number in (2, 9, 10, 11)]
    rows = [(frame, ids[a], a, frame) for a in range(4) for frame in range(6)]
    found = recording(pd.DataFrame([rows[i] for i in order], columns=["frame", "id", "x", "y"]))
    assert found.agent_names.to_pylist() == ids
    assert found.tracks.positions.tolist() == [[a, f] for a in range(4) for f in range(6)]


def test_ids_that_are_equal_only_as_numbers_stay_apart():
    names = recording("frame,id,x,y\n0,0.1,0,0\n0,0.10,1,1\n0,01,2,2\n0,1,3,3\n").agent_names
    assert names.to_pylist() == ["0.1", "0.10", "01", "1"]


def test_obsmat_has_y_in_its_fifth_column():
    text = "".join(
        f"  {f:e}  {a:e}  {x:e}  {0:e}  {y:e}  9 0 9\n"
        for f, a, x, y in np.loadtxt(CLEAN.splitlines())
    )
    assert read(text) == EXPECTED
    assert recording(text).unit == "m"


def test_stanford_drone_boxes_become_centres_and_lost_rows_go():
    text = "".join(f'3 {f} 10 {f + 4} 20 {f} {int(f == 2)} 0 1 "Biker"\n' for f in range(4))
    found = recording(text)
    assert read(text) == ([0, 1, 3], [0, 0, 0], [[2, 15], [3, 15], [5, 15]])
    assert (found.unit, found.rate, found.left_out) == ("px", 30, {"lost": 1})


def test_parquet_trajnet_dataframes_and_arrays_give_the_same_tracks():
    rows = np.loadtxt(CLEAN.splitlines())
    frame = pd.DataFrame(rows, columns=["frame", "agent", "x", "y"])
    frame.astype({"agent": "category"}).to_parquet("t.parquet")
    lines = [{"scene": {"id": 0, "p": 1, "s": 0, "e": 10, "fps": 2.5}}]
    lines += [{"track": dict(zip("fpxy", row, strict=True))} for row in rows.tolist()]
    ndjson = "\n".join(map(json.dumps, lines))
    for source in (frame, frame.set_index(["frame", "agent"]), rows, Path("t.parquet")):
        assert read(source) == EXPECTED
    assert read(ndjson, "t.ndjson") == EXPECTED
    assert recording(ndjson, "t.ndjson").rate == 25
    array = np.array([[[0.5, -1], [0.75, -2]], [[3, 4], [np.nan, np.nan]]])
    assert read(array)[1:] == read(array[None])[1:] == EXPECTED[1:]


def test_agents_and_frames_in_each_others_place_are_refused():
    rng = np.random.default_rng(0)
    array = rng.normal(0, 5, (6, 1, 2)) + rng.normal(0, 0.2, (6, 30, 2)).cumsum(1)
    assert len(recording(array).scene_of) == 6
    with pytest.raises(DataError, match="agents jump about"):
        recording(array.transpose(1, 0, 2))


def test_features_and_filters():
    text = "frame,id,x,y,Kind,speed\n0,1,0,0,Bike,TRUE\n0,2,1,1,car,2.5\n0,3,1,1,bus,3\n"
    found = recording(text, features=["speed", "kind=bike"], where={"kind": ["BIKE", "car"]})
    assert found.tracks.features.tolist() == [[1, 1], [2.5, 0]]
    assert found.left_out == {"filtered": 1}
    with pytest.raises(
        DataError, match=r"no row whose Kind is tram\. Its values include Bike, car"
    ):
        recording(text, where={"kind": "tram"})


@pytest.mark.parametrize(
    ("name", "written", "rate"),
    [
        ("time", [0.5, 0.75, 1.0], 4),
        ("timestamp_ms", [1000, 1040, 1080], 25),
        ("t", [5, 6, 7], None),
        ("time", [f"2024-05-01T10:00:0{s}.5+02:00" for s in (1, 3, 5)], 0.5),
    ],
)
def test_a_time_column_gives_the_steps_in_a_second(name, written, rate):
    table = pd.DataFrame({name: written, "id": 1, "x": [0, 1, 2], "y": 0})
    for found in (recording(table.to_csv()), recording(table.assign(frame=[0, 3, 6]).to_csv())):
        assert (found.rate and found.rate / found.step) == (rate and pytest.approx(rate))
