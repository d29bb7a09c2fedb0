"""Adapted models hold a site's tracks, and go on from an earlier adaptation."""

import numpy as np
import pytest
from support import frames_of, site_table

import shiftlab
from shiftlab.evaluation.site import memory_of
from shiftlab.models.gcrl.model import Gcrl

OPTIONS = {"model": "gcrl", "method": "default"}


@pytest.fixture(autouse=True)
def _hardly_any_tuning(monkeypatch):
    monkeypatch.setattr(Gcrl, "tuning_budgets", dict.fromkeys(Gcrl.default_among, (2, 0.01)))


def remembered(run, domain):
    positions, _ = memory_of(shiftlab.load(run, "gcrl", adapted=domain).model).flows()
    return list(map(tuple, positions.round(3)))


def rows_at(table, points):
    points, table = set(points), table.drop_duplicates(["x", "y"])
    return table[[each in points for each in zip(table.x, table.y, strict=True)]]


def test_a_sweep_scores_the_replay_protocol_in_rows_of_its_own(site_run):
    scores = shiftlab.evaluate(site_run).set_index(["model", "metric"]).value
    plain, learned = scores["constant-velocity"], scores["gcrl"]
    assert plain["fde@1:protocol=replay"] == pytest.approx(plain["fde@1"], rel=1e-5)
    assert learned["fde@1:protocol=replay"] < 0.9 * learned["fde@1"]
    assert plain["coverage:protocol=replay"] == pytest.approx(0.9, abs=0.06)
    assert learned["area:protocol=replay"] < plain["area:protocol=replay"]
    noisy = shiftlab.evaluate(site_run, domain="noise=0.1", model="constant-velocity")
    assert not noisy.metric.str.contains("replay").any()


def test_an_adapted_model_holds_the_earlier_half_and_can_go_on(site_run):
    table = site_table(minutes=4, arrivals=40)
    (first := table[table.time_s < 120]).to_csv("gate.csv", index=False)
    curve = shiftlab.adapt(run=site_run, data="gate.csv", shots=[100], **OPTIONS)
    before, after = curve[curve.metric == "fde@1"].value
    assert after < 0.95 * before
    old = remembered(site_run, "gate")
    assert rows_at(first, old).time_s.max() < 70

    # `evaluate`, `predict` and a stream all use those tracks.
    scores = shiftlab.evaluate(site_run, data="gate.csv", adapted="gate").set_index("metric").value
    assert scores["fde@1"] == pytest.approx(after)
    adapted, late = shiftlab.load(site_run, "gcrl", adapted="gate"), first[first.time_s > 110]
    live = adapted.stream(learn=False)
    forecast = [live.update(*frame) for frame in frames_of(late)][-1]
    written = adapted.predict(late, by_agent=True).query("`sample` == 0").groupby("agent").last()
    expected = written.loc[forecast.agents, ["x", "y"]].to_numpy(float)
    assert forecast.paths[0, :, -1] == pytest.approx(expected, abs=0.01)
    assert len(live.memory) == len(old)

    with pytest.raises(shiftlab.ShiftlabError, match="adapted to gate already"):
        shiftlab.adapt(run=site_run, data="gate.csv", adapted="gate", **OPTIONS)
    table.to_csv("gate.csv", index=False)
    shiftlab.adapt(run=site_run, data="gate.csv", adapted="gate", shots=[60], **OPTIONS)
    new = remembered(site_run, "gate")
    assert set(old) < set(new)
    assert len(new) - len(set(new)) <= len(old) - len(set(old)) + 5  # nothing is held twice
    assert 100 < rows_at(table, new).time_s.max() < 135


def test_a_model_is_never_scored_on_the_tracks_of_an_earlier_adaptation(site_run):
    for traffic, name in enumerate(["monday", "tuesday"]):
        site_table(traffic=traffic, minutes=1.5).to_csv(f"{name}.csv", index=False)
    shiftlab.adapt(run=site_run, data="monday.csv", shots=[4], **OPTIONS)
    shiftlab.adapt(run=site_run, data="tuesday.csv", adapted="monday", shots=[4], **OPTIONS)
    scores = shiftlab.evaluate(site_run, data="monday.csv", adapted="tuesday")
    assert np.unique(scores.domain).tolist() == ["monday-late"]
