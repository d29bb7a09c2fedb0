from pathlib import Path

import pytest

from shiftlab.envs.errors import DataError
from shiftlab.envs.table import read_tracks

CLEAN = "0\t1.0\t0.5\t-1\n0\t2.0\t3\t4\n10\t1.0\t.75\t-2e0\n"


def read(text):
    Path("t.txt").write_bytes(text.encode())
    tracks = read_tracks(Path("t.txt"))
    return tracks.frame.tolist(), tracks.agent.tolist(), tracks.positions.tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", "; "),
        CLEAN.replace("\t", "   "),
        CLEAN.replace("\t.", "\t0.").replace("\t", ";").replace(".", ","),
        CLEAN.replace("\t", "\t\t"),
        CLEAN.replace("\n", "\t\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Hotel, 2009\n\nFrame\tAgent\tX\tY\n" + CLEAN,
        "2009 recording\n" + CLEAN,
        "y,x,Agent,frame\n-1,0.5,1,0\n4,3,2,0\n-2,.75,1,10\n",
        "frame,z,agent,x,y\n0,9,1,0.5,-1\n0,9,2,3,4\n10,9,1,.75,-2\n",
        "".join(reversed(CLEAN.splitlines(keepends=True))),
        CLEAN + "0 1 0.5 -1\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read(text) == ([0, 10, 0], [0, 0, 1], [[0.5, -1], [0.75, -2], [3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "0 2 3 5\n", "t.txt, lines 2 and 4: agent 2 has two positions in frame 0"),
        (CLEAN + "20 1 3\n", "line 4: expected four numbers"),
        ("20 1 3\n" + CLEAN, "line 1: expected four numbers"),
        ("20 1 ? ?\n" + CLEAN, "line 1: expected four numbers"),
        ("20 n/a 3 4\n" + CLEAN, "line 1: expected four numbers"),
        (CLEAN + "20,1,,3,4\n", "line 4: expected four numbers"),
        (CLEAN + "20 1 nan 3\n", "line 4: a value is not a finite number"),
        (CLEAN + "20.5 1 2 3\n", "line 4: the frame is not a whole number"),
        ("frame,agent,x,y\n0,1,about 2,3\n" + CLEAN, "line 2: expected four numbers"),
        ("frame;agent;note;x;y;z\n0;1;;3;4;5\n", "line 2: expected four numbers"),
        ("frame agent x y\n", "no rows"),
    ],
)
def test_a_faulty_table_names_the_line_and_the_cause(text, message):
    with pytest.raises(DataError, match=message):
        read(text)
