"""The kinds of agents, from users' files to scenes."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import cli, cut, tracks_table

import shiftlab
from shiftlab.core.errors import DataError
from shiftlab.envs.readers.formats import open_table
from shiftlab.envs.readers.histories import histories_of
from shiftlab.envs.readers.joining import joined
from shiftlab.envs.readers.options import ReadOptions
from shiftlab.envs.readers.recording import read_recording
from shiftlab.envs.sources.files import Files
from shiftlab.models.forecaster import Shape
from shiftlab.storage.reader import RunReader

MIXED = ["car", "pedestrian", "car", "tram"]


def table(agents=4, frames=20, **labels):
    """Agent n walks along y = n. A label is given once, for each agent or for each row."""
    frame, agent = np.indices((frames, agents)).reshape(2, -1)
    rows = pd.DataFrame({"frame": frame, "id": agent, "x": 1 + frame / 2, "y": agent})
    return rows.assign(**{k: np.resize(np.array(v, object), len(rows)) for k, v in labels.items()})


def recording(source, features=(), **reading):
    options = ReadOptions(**reading)
    return read_recording(open_table(source, options.names()), options, features)


def kinds(source, **reading):
    found = recording(source, **reading).kinds
    return None if found is None else found.tolist()


def saved(rows, name="t.csv"):
    if name.endswith(".ndjson"):
        tracks = rows.rename(columns={"frame": "f", "id": "p"}).to_dict("records")
        Path(name).write_text("\n".join(json.dumps({"track": each}) for each in tracks))
    elif name.endswith(".parquet"):
        rows.to_parquet(name)
    else:
        rows.to_csv(name, index=False)
    return name


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.ndjson"])
@pytest.mark.parametrize("column", ["kind", "Class", "agent_type", "Object Category", "label_id"])
def test_a_usual_column_is_read_in_every_format(name, column):
    assert kinds(saved(table(**{column: MIXED}), name)) == MIXED


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.ndjson"])
def test_another_column_is_read_only_if_it_is_named(name):
    saved(table(team=[1, 2.0, 1, 2]), name)
    assert kinds(name) is None
    assert kinds(name, columns={"kind": "team"}) == ["1", "2", "1", "2"]


def test_names_are_cleaned_and_missing_ones_unknown():
    rows = table(8, kind=[" Biker ", "VEH", "1.0", "1", None, "n/a", "-1", "Golf Cart"])
    expected = ["cyclist", "car", "1", "1", "", "", "", "golf cart"]
    assert kinds(rows) == kinds(saved(rows)) == kinds(rows.astype({"kind": "category"})) == expected


def test_an_agent_keeps_its_first_known_label_in_any_order_of_rows():
    rows = table(kind="bus")
    rows.loc[rows.frame == 0, "kind"] = ["car", None, "ped", "bus"]
    rows.loc[rows.frame == 1, "kind"] = "bike"
    assert kinds(rows[::-1]) == kinds(rows[:8]) == ["car", "cyclist", "pedestrian", "bus"]


@pytest.mark.parametrize(
    ("agents", "labels", "reason"),
    [
        (4, ["Ann", "Bob", "Cy", "Di"], "another value for most agents"),
        (20, [f"n{n % 15}" for n in range(20)], "another value for most agents"),
        (4, ["start"] * 4 + ["update"] * 76, "changes along most tracks"),
        (4, range(80), "changes along most tracks"),
        (150, range(3000), "over 100 different values"),
        (4, ["car", "x" * 5000], "over 60 characters"),
        (4, None, "is empty"),
    ],
)
def test_a_column_of_something_else_is_passed_over_aloud(agents, labels, reason):
    rows = table(agents, label=labels)
    assert kinds(rows) is None
    assert reason in " ".join(cli("data", saved(rows)).split())
    assert kinds(rows.assign(category="bus")) == ["bus"] * agents


def test_a_named_column_is_trusted_up_to_a_limit():
    assert kinds(table(3, label=["A", "B", "C"]), columns={"kind": "label"}) == ["a", "b", "c"]
    with pytest.raises(DataError, match="the column label has over 100 different values"):
        kinds(table(101, label=range(101)), columns={"kind": "label"})


def test_the_order_of_several_columns():
    labels = {"class_id": "a", "type": "b", "class": "c", "class_name": "d", "agent_type": "e"}
    while labels:
        assert kinds(table(1, **labels)) == [labels.popitem()[1]]


def test_renames_come_before_the_usual_spellings():
    rows = table(6, kind=["Bike", "bicycle", "person", "VAN", "2", "other"])
    renames = {"BIKE": "Moped", "pedestrian": "walker", "van": "car", 2.0: "bus", "other": None}
    assert kinds(rows, kinds=renames) == ["moped", "cyclist", "walker", "car", "bus", ""]


def test_one_kind_for_a_file_without_a_column():
    assert kinds(table(), kind="Ped") == ["pedestrian"] * 4
    assert kinds(table(kind=MIXED), kind="bus") == MIXED


@pytest.mark.parametrize("columns", [{}, {"kind": "label"}, {"agent": ["label", "id"]}])
def test_the_column_also_serves_the_key_a_filter_and_a_feature(columns):
    rows = table(3, label=["ped", "veh", "bus"]).assign(id=7)
    found = recording(rows, ["label=veh"], columns=columns, where={"label": {"not": "bus"}})
    assert found.agent_names.to_pylist() == ["ped/7", "veh/7"]
    assert found.kinds.tolist() == ["pedestrian", "car"]
    assert found.tracks.features[:, 0].tolist() == [0] * 20 + [1] * 20


def test_reading_no_kinds_still_tells_equal_ids_apart():
    found = recording(table(2, label=["ped", "veh"]).assign(id=7), columns={"kind": None})
    assert (found.kinds, found.agent_names.to_pylist()) == (None, ["ped/7", "veh/7"])


def test_a_wide_table_has_a_column_for_each_agent():
    rows = pd.DataFrame({"frame": range(5)})
    for agent in "ABC":
        rows[f"{agent}_x"], rows[f"{agent}_y"] = rows.frame + ord(agent), 1.0
    assert kinds(saved(rows.assign(A_type="Veh", C_type="ped"))) == ["car", "", "pedestrian"]


@pytest.mark.parametrize("later", [0, 100])
def test_joined_files_of_one_kind_each_may_share_ids(later):
    cars = table(1, label="veh").assign(y=9, frame=np.arange(20) + later)
    parts = [recording(saved(table(2, label="ped"), "a.csv")), recording(saved(cars, "b.csv"))]
    whole = joined(parts)
    assert whole.agent_names.to_pylist() == ["a/0", "a/1", "b/0"]
    assert whole.kinds.tolist() == ["pedestrian", "pedestrian", "car"]


def test_files_that_are_joined_in_time_rename_once():
    rows, swap = table(2, label=["car", "bike"]), {"car": "bike", "bike": "car"}
    late = rows[20:].assign(label="bus")
    parts = [recording(own, kinds=swap) for own in (late, rows[:20], rows.iloc[-2:, :4])]
    assert joined(parts).kinds.tolist() == ["bike", "car"]


def test_each_agent_of_a_scene_or_a_history_has_its_own_kind():
    rows = table(kind=MIXED).query("id != 1 or frame > 4")
    rows = pd.concat([rows.assign(scene=2), rows.assign(scene=1, id=9 - rows.id, x=-rows.x)])
    scenes, _ = cut(rows, partial=True)
    assert scenes.kind.tolist() == MIXED[::-1] + MIXED
    assert scenes.positions[:, 7, 1].tolist() == [3, 2, 1, 0, 0, 1, 2, 3]
    found = recording(rows)
    histories = histories_of(found, found.timeline(None), 8, 12, partial=True)
    assert histories.kind.tolist() == MIXED[::-1] + MIXED


def test_kinds_follow_their_agents_through_files_and_splits():
    for seed, label in enumerate([{}, {"label": "van"}, {"type": "ped"}]):
        rows = tracks_table(seed, 200)
        saved(rows.assign(y=rows.y + 1000 * seed, **label), f"{seed}.csv")
    splits = Files(train={"all": "*.csv"}, kinds={"van": "car"}).splits()
    for scenes in (splits.train["all"], splits.validation["all"], splits.test["all"]):
        file = (scenes.positions[:, 7, 1] / 1000).round().astype(int)
        assert scenes.kind.tolist() == np.array(["", "car", "pedestrian"])[file].tolist()


def test_a_domain_has_a_limit_on_kinds_too():
    for part in range(2):
        rows = table(60, kind=range(60 * part, 60 * part + 60))
        saved(rows.assign(x=rows.x * (part + 1)), f"{part}.csv")
    with pytest.raises(DataError, match="over 100 kinds"):
        Files(train={"all": "*.csv"}, columns={"kind": "kind"}).splits()


def read_by_run(rows, read=None, trained=(), **data):
    run = SimpleNamespace(experiment=SimpleNamespace(source=Files(**data)))
    found = RunReader(run, {}, Shape(8, 12, (), 1, kinds=trained)).read(rows, read)[0].kinds
    return None if found is None else found.tolist()


def test_a_new_file_inherits_the_renames_on_which_the_run_agrees():
    train = {"a": {"kinds": {"van": "car", 1: "bus"}}, "b": {"kinds": {1: "cart"}}}
    rows, data = table(3, kind=["van", "1", "lorry"]), {"train": train, "kinds": {"lorry": "truck"}}
    assert read_by_run(rows, **data) == ["car", "1", "truck"]
    assert read_by_run(rows, {"kinds": {"VAN": "bus"}}, **data) == ["bus", "1", "truck"]


def test_a_new_file_is_read_without_kinds_only_if_the_whole_run_was():
    rows, none = table(kind=MIXED), {"columns": {"kind": None}}
    assert read_by_run(rows, train="a.csv", **none) is None
    assert read_by_run(rows, train={"a": none}) == MIXED


def test_a_new_file_may_have_one_agent_of_each_kind_of_training():
    names = ["drone", "forklift", "robot"]
    assert read_by_run(table(3, type=names), trained=tuple(names)) == names


def test_data_counts_kinds_and_context():
    name = saved(table(kind=["veh", "ped", "car", ""]).query("id != 1 or frame > 4"))
    counts = shiftlab.data(name).iloc[0]
    assert counts[["windows", "context", "kind=car", "kind=unknown"]].tolist() == [3, 1, 2, 1]
    assert shiftlab.data(name, "partial=false").context[0] == 0
    assert "car: 2, walker: 1, unknown: 1" in cli("data", name, "kinds.ped=walker")


def test_data_counts_no_context_that_lacks_a_feature_now():
    rows = table(frames=80, load=1.0).query("id != 1 or frame > 20")
    rows.loc[(rows.id == 1) & (rows.frame % 4 > 1), "load"] = None
    name = saved(rows)
    counts = shiftlab.data(name, "features=load", "rate=4", "step=0.5").iloc[0]
    files = Files(train=name, features="load", rate=4, step=0.5)
    read = files.recordings({("train", "t"): files.train["t"]})
    scenes = next(files.windows_by_domain(read))[1].scenes(files.features)
    assert counts.context == scenes.agents - scenes.scored_agents > 0


def test_a_dry_run_counts_the_scored_agents_apart_from_the_context():
    saved(tracks_table(), "a.csv")
    saved(table(kind=MIXED).query("id != 1 or frame > 4"), "b.csv")
    Path("s.yaml").write_text("data: {source: files, train: a.csv, test: b.csv}\nmodels: [erm]")
    shown = cli("sweep", "s.yaml", "--dry-run")
    assert "test b: 1 scenes, 3 agents (car: 2, tram: 1), and 1 more as context" in shown


def test_published_files(real_data):
    drone = real_data / "formats/sdd_quad0_annotations.txt"
    rows = pd.read_csv(drone, sep=" ", header=None)
    labels = rows[rows[6] == 0].groupby(0)[9].first()
    assert kinds(drone) == labels.str.lower().replace("biker", "cyclist").tolist()
    assert set(kinds(real_data / "formats/sind_pedestrians.csv")) == {"pedestrian"}
