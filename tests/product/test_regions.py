"""Calibrated regions in a run: their metrics, the verdict, and what `predict` writes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.path import Path as Outline
from pyproj import Geod
from support import cli, contents, prepared, tracks_table

import shiftlab
from shiftlab.analysis.results import Results
from shiftlab.analysis.verdict import verdict_on
from shiftlab.core.errors import ShiftlabError
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.calibrating import calibrate, calibration_of, recalibrated
from shiftlab.evaluation.regions import region_means, score_regions
from shiftlab.forecasting import predictor
from shiftlab.models.batch import Batch
from shiftlab.storage.run import Run
from shiftlab.storage.weights import dump_model, load_model

CV = "constant-velocity"
LIVE = pd.DataFrame({"frame": range(8), "agent": "=a", "x": 0.4 * np.arange(8), "y": 1.0})


def final_errors(scenes):
    scenes = scenes.whole()
    before, last, end = scenes.positions[:, [6, 7, -1]].transpose(1, 0, 2)
    return np.linalg.norm(last + 12 * (last - before) - end, axis=1)


def outlines(collection):
    return [np.array(each["geometry"]["coordinates"][0][0]) for each in collection["features"]]


def values(collection, name):
    return [each["properties"][name] for each in collection["features"]]


def test_constant_velocity_gets_the_disc_that_held_nine_in_ten_on_validation(own_run):
    dataset, table = Run(own_run).load_data(), pd.read_csv(own_run / "results.csv")
    scores = table[table.model == CV].set_index("metric").value
    radius = np.sqrt(scores.area / np.pi)
    assert radius == pytest.approx(
        np.quantile(final_errors(*dataset.validation.values()), 0.9), 0.1
    )
    tested = final_errors(dataset.splits.test["campus"])
    assert scores.coverage == pytest.approx(np.mean(tested <= radius), abs=0.002)

    found = shiftlab.load(own_run, CV).regions(LIVE)
    assert values(found, "frame") == list(range(8, 20))
    assert values(found, "area")[-1] == pytest.approx(scores.area, rel=0.02)
    distances = np.linalg.norm(outlines(found)[-1] - [0.4 * 19, 1], axis=1)
    assert distances == pytest.approx(radius, rel=0.02)


def test_kinds_are_calibrated_apart_and_a_new_site_moves_the_calibration():
    def site(seed, noise):
        scenes = walkers([4] * 600, seed)
        scenes = replace(scenes, kind=np.tile(["car", "walker"], 1200))
        spread = noise * np.tile([10, 1], 1200)[:, None, None]
        scenes.positions[:, 8:] += spread * np.random.default_rng(seed).normal(size=(2400, 12, 2))
        return scenes

    def scores(scenes):
        return score_regions(model, scenes, Batch.of([scenes]), 1, 0)

    model = prepared(CV, [site(0, 3)])
    calibrate(model, Batch.of([site(0, 3)]), 1)
    same = scores(site(1, 3))
    assert [same[f"coverage:kind={k}"] for k in ("car", "walker")] == pytest.approx([0.9] * 2, 0.04)
    assert same["area:kind=car"] > 20 * same["area:kind=walker"]
    assert scores(site(1, 9))["coverage"] < 0.5
    model = recalibrated(model, model, Batch.of([site(2, 9)]), 1)
    assert scores(site(1, 9))["coverage"] == pytest.approx(0.9, abs=0.03)


def test_the_standard_error_of_coverage_allows_for_windows_that_miss_together():
    scenes, rng = replace(walkers([1] * 2000), start=np.arange(2000)), np.random.default_rng(0)
    draws = (np.repeat(rng.random(100) < 0.9, 20).astype(float) for _ in range(100))
    found = pd.DataFrame(region_means({"coverage": each}, scenes) for each in draws)
    assert found.coverage_se.mean() == pytest.approx(np.sqrt(0.9 * 0.1 / 100), rel=0.1)


def test_new_tracks_get_a_calibration_without_the_channel_from_the_future(trained_run):
    model = shiftlab.load(trained_run, "erm")
    seen, hidden = (calibration_of(model.model, marginalised=each) for each in (False, True))
    np.testing.assert_array_equal(model.calibration.shares, hidden.shares)
    group = np.zeros(1, int)
    assert hidden.thresholds(group)[0, -1] != seen.thresholds(group)[0, -1]


def test_an_older_model_is_calibrated_while_the_runs_data_is_there(own_run, caplog):
    expected, path = shiftlab.load(own_run, CV).regions(LIVE), Run(own_run).model_path(CV, 0)
    (model := load_model(path)).attachments.clear()
    path.write_bytes(dump_model(model, CV))
    assert shiftlab.load(own_run, CV).regions(LIVE) == expected
    tracks_table(3, frames=80).to_csv("rink.csv")
    assert "coverage" in set(shiftlab.evaluate(own_run, model=CV, data="rink.csv").metric)

    settings = own_run / "settings.yaml"
    settings.write_text(settings.read_text().replace("plaza.csv", "gone.csv"))
    metrics = set(shiftlab.evaluate(own_run, model=CV, data="rink.csv").metric)
    assert {"ade", "coverage"} & metrics == {"ade"}
    assert "Regions are not scored" in caplog.text
    assert len(shiftlab.load(own_run, CV).predict(LIVE))
    with pytest.raises(ShiftlabError, match=r"stored before models had regions.*gone\.csv"):
        shiftlab.load(own_run, CV).regions(LIVE)


def test_each_agents_probabilities_sum_to_one(own_run, monkeypatch):
    model, two = shiftlab.load(own_run), pd.concat([LIVE, LIVE.assign(agent="b", y=3.0)])
    assert set(model.predict(two, 4, independent=True).probability) == {0.25}

    def mixture(past, k, by_agent=True):
        return shiftlab.Forecast(model.model.diverse(past, k), weights)

    monkeypatch.setattr(model.model, "mixture", mixture)
    weights = torch.tensor([[3.0, 1], [1, 1]])
    found = model.predict(two, 2).groupby(["agent", "sample"]).probability.unique()
    assert found.explode().tolist() == [0.75, 0.25, 0.5, 0.5]
    weights = -weights
    with pytest.raises(ShiftlabError, match="negative"):
        model.predict(two, 2)


def test_regions_are_written_as_geojson_in_the_files_own_unit(own_run):
    model = shiftlab.load(own_run)
    LIVE.assign(x=LIVE.x * 100, y=100.0).to_csv("live.csv", index=False)
    options = "--regions", "a.geojson", "--coverage", 0.8, "--samples", 2, "--out", "a.csv"
    cli("predict", "live.csv", "unit=cm", "--run", own_run, *options)
    found, metres = json.loads(Path("a.geojson").read_text()), model.regions(LIVE, 0.8)
    assert found == model.regions("live.csv", 0.8, read={"unit": "cm"})
    first = found["features"][0]["properties"]
    assert first == {"scene": 0, "agent": "=a", "frame": 8, "coverage": 0.8, "area": first["area"]}
    areas = np.array(values(metres, "area"))
    assert values(found, "area") == pytest.approx(1e4 * areas, rel=0.01)
    assert (areas < values(model.regions(LIVE, 0.95), "area")).all()
    guesses = pd.read_csv("a.csv").query("sample == 0")[["x", "y"]].to_numpy()
    for feature, guess in zip(found["features"], guesses, strict=True):
        rings = [ring for part in feature["geometry"]["coordinates"] for ring in part]
        assert all(ring[0] == ring[-1] for ring in rings)
        assert sum(Outline(ring).contains_point(guess) for ring in rings) == 1


def test_regions_in_degrees_are_anticlockwise_and_have_square_metres(own_run):
    times = pd.Timestamp("2030-01-01", tz="UTC") + pd.to_timedelta(LIVE.frame, "s")
    table = pd.DataFrame({"time": times, "id": 1, "lon": 179.99989 + LIVE.x / 7e4, "lat": 51.0})
    found = shiftlab.load(own_run, CV).regions(table)
    assert values(found, "frame")[0] == "2030-01-01T00:00:08+00:00"
    rings = outlines(found)
    assert rings[-1][:, 0].min() < 180 < rings[-1][:, 0].max() or rings[-1][:, 0].min() < -180
    areas = [Geod(ellps="WGS84").polygon_area_perimeter(*ring.T)[0] for ring in rings]
    assert areas == pytest.approx(values(found, "area"), rel=0.01, abs=1e-4)


def test_a_refused_request_writes_nothing(own_run, monkeypatch):
    LIVE.to_csv("live.csv", index=False)
    LIVE.to_json("live.json", orient="records")
    before, out = contents(Path()), ("--out", "a.csv")
    command = "predict", "--run", own_run, "--model", CV
    with pytest.raises(FileExistsError):
        cli(*command, "live.csv", *out, "--regions", "live.csv/a.geojson")
    monkeypatch.setattr(predictor, "MAX_REGIONS", 11)
    for options, message in [
        (["live.csv"], "Say where to write"),
        (["live.csv", *out, "--regions", "a.geojson"], "12 regions, over the limit"),
        (["live.csv", *out, "--regions", "a.shp"], "should end in .geojson"),
        (["live.csv", *out, "--regions", own_run / "run.json"], "would be lost"),
        (["live.json", "--regions", "live.json"], "would be lost"),
        (["live.csv", *out, "--coverage", 0.5], "there is no --regions"),
        (["live.csv", "--regions", "a.geojson", "--coverage", 90], "between 0 and 1"),
    ]:
        with pytest.raises(ShiftlabError, match=message):
            cli(*command, *options)
    assert contents(Path()) == before


@pytest.mark.parametrize(
    ("scores", "text"),
    [
        ({"coverage": 0.88, "coverage_se": 0.001}, "hold 88% of the true end points."),
        ({"coverage": 0.8, "coverage_se": 0.06}, "which the test scenes cannot tell from 90%."),
        ({"coverage": 0.98}, "are larger than needed in campus (98%)."),
        ({"coverage": 0.7}, "too few of the true end points in campus (70%)."),
        ({"coverage": 0.7, "coverage:protocol=replay": 0.89}, "repairs that in campus (89%)."),
        ({"coverage": 0.7, "coverage:protocol=replay": 0.8}, "not repair that in campus (80%)."),
        (
            {"coverage": 0.9, "coverage:kind=car": 0.45, "coverage_se:kind=car": 0.1}
            | {"agents:kind=car": 50, "agents:kind=walker": 900},
            "too few of the true end points in car (45%).",
        ),
    ],
)
def test_the_verdict_names_where_coverage_fails_beyond_noise(own_run, scores, text):
    (run := Run(own_run)).results.write(run.results.read().query("~metric.str.contains('replay')"))
    run.results.update(
        [
            {"model": model, "seed": 0, "domain": "campus", "metric": metric, "value": value}
            for metric, value in ({"coverage_se": 0.02} | scores).items()
            for model in ("gcrl", CV)
        ]
    )
    assert dict(verdict_on(Results.of(run)).points)["Regions"].endswith(text)
