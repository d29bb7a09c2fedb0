"""Tables and verdicts by place, pair, kind and length of history, from stored scores."""

import io
from itertools import product

import pandas as pd
import pytest
from rich.console import Console
from scipy import stats
from support import tracks_table

from shiftlab.analysis.invariance import invariance_finding
from shiftlab.analysis.leads import Lead
from shiftlab.analysis.results import Results
from shiftlab.analysis.verdict import verdict_on
from shiftlab.config.experiment import Experiment
from shiftlab.metrics.registry import METRICS
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.rendering.breakdowns import Breakdowns
from shiftlab.rendering.replays import sweep_tables
from shiftlab.rendering.report.page import Report, report_files
from shiftlab.rendering.terminal.summary import show_scores, show_summary
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits

CV = "constant-velocity"
SCORERS = [str(Scorer(metric, sampler)) for metric, sampler in product(METRICS.values(), Sampler)]
RISKS = {"erm-vrex": {"risk": "vrex"}, "erm-groupdro": {"risk": "groupdro"}}
ODD_KIND = "[red]<b>a_b|$&\x1b"


def stored(errors, places="abc", metric="ade@1", groups=None, seeds=1, **data):
    """A run of splits in which `errors(model, tested, split, seed, metric)` gave the scores."""
    train = {place: tracks_table(seed, frames=120) for seed, place in enumerate(places)}
    experiment = Experiment.load(
        {
            "data": {"source": "files", "train": train, **(data or {"holdout": "all"})},
            "models": {"gcrl": {}, "grin": {}, "erm": {}, **RISKS},
            "baselines": [CV],
            "search": {"metric": metric, "trials": 0},
            "seeds": seeds,
        }
    )
    splits = RunSplits(Run("run"), experiment)
    with splits.training():
        for place, split in experiment.splits().items():
            (run := splits.runs[place]).begin(split, split.load_data())
            rows = []
            tests = run.manifest["test_domains"]
            for model, seed, domain in product(experiment.models, range(seeds), tests):
                counts = (groups or {}).get(domain, {})
                names = [s + end for s in SCORERS for end in ("", *(f":{g}" for g in counts))]
                values = {name: errors(model, domain, place, seed, name) for name in names}
                values |= {f"agents:{group}": count for group, count in counts.items()}
                key = {"model": model, "seed": seed, "domain": domain}
                rows += [{**key, "metric": name, "value": v} for name, v in values.items()]
            run.results.update(rows)
        splits.write_joined_tables()
    return Results.of(Run("run"))


def by_model(table):
    """Errors from each model's list for the places a, b and c. The others have 0.9."""
    return lambda model, tested, *_: table.get(model, [0.9] * 3)["abc".index(tested)]


def shown(show, *arguments):
    show(console := Console(file=io.StringIO(), width=80), *arguments)
    return console.file.getvalue()


def texts(table):
    return {label: [cell.text for cell in cells] for label, cells in (*table.rows, *table.totals)}


def test_places_are_ranked_by_their_mean_and_the_gain_weighs_them_alike():
    errors = {"gcrl": [0.1, 0.2, 2.1], "grin": [0.4, 0.6, 1.9], CV: [0.2, 0.4, 2.0]}
    results = stored(by_model(errors))
    verdict = verdict_on(results)
    points = dict(verdict.points)
    assert verdict.model == "gcrl"
    assert "0.800 m in the mean of 3 held-out places" in points["Why"]
    assert "The mean gain over it is +31.7%" in points["Why"]
    assert "within the noise between splits" in points["Its lead"]
    assert "worse than constant velocity in c" in points["Where it breaks"]
    assert "grows" not in points["Where it breaks"]
    expected = stats.ttest_rel(errors[CV], errors["gcrl"]).confidence_interval()
    assert Lead.of(results, "gcrl", CV).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("metric", "title"),
    [
        ("joint_fde", "Joint best-of-20 ADE / FDE"),
        ("ade", "Marginal best-of-20 ADE / FDE"),
        ("fde@1", "ADE / FDE of a single forecast"),
        ("joint_ade@1", "ADE / FDE of a single forecast"),
    ],
)
def test_the_metric_of_the_search_leads_the_tables_and_decides(metric, title):
    def errors(model, tested, split, seed, name):
        return 0.5 if (model, name) == ("grin", metric) else 0.6 if model == "gcrl" else 0.9

    results = stored(errors, "ab", metric)
    assert verdict_on(results).model == "grin"
    summary = shown(show_summary, Run("run"))
    assert summary.startswith("Use grin. Its mean error over 2 held-out places is 0.500 m")
    assert summary.splitlines()[1].startswith(title)
    assert summary.count("ADE / FDE") == 3
    mean = Breakdowns.of(results, results.sweep_domains).by_place(results.scorer).totals[0][1]
    assert [cell.best for cell in mean] == [False, True, False, False, False, False]


@pytest.mark.parametrize(
    ("vrex", "seeds", "expected"),
    [
        ([1.0, 1.0, 1.0], 1, "It gained nothing. By the mean ADE, erm-vrex is 11.1% worse"),
        ([0.5, 0.9, 1.2], 1, "It gained nothing beyond noise."),
        ([0.7, 0.71, 0.72], 1, "It gained more than noise."),
        ([0.5, 0.9, 1.2], 2, "3.7% better than erm (beyond the noise between seeds)"),
    ],
)
def test_the_summary_says_what_invariance_gained(vrex, seeds, expected):
    finding = invariance_finding(stored(by_model({"erm-vrex": vrex}), seeds=seeds))
    assert expected in finding
    assert "gcrl" not in finding
    assert f"Invariance: {finding}" in shown(show_summary, Run("run"))


def test_kinds_and_histories_are_shown_where_there_are_any_and_stay_text():
    def errors(model, tested, split, seed, name):
        if "history=2" in name:
            return {"a": 1.0, "b": 2.0, "c": 9.0}[tested]
        return {"gcrl": 0.75 if "car" in name else 0.4, CV: 0.5}.get(model, 0.9)

    lengths = {"history=2": 5, "history=8": 1234}
    groups = {
        "a": {"kind=car": 34, f"kind={ODD_KIND}": 1200, "history=1": 3, **lengths},
        "b": {"kind=car": 7, "history=1": 3, **lengths},
        "c": lengths,
    }
    results = stored(errors, groups=groups)
    means = set(results.scores.query("domain == 'mean'").metric)
    assert "ade:history=2" in means
    assert not [name for name in means if "kind" in name or "agents" in name or "=1" in name]

    tables = Breakdowns.of(results, results.sweep_domains)
    kinds = texts(tables.by_kind([results.scorer], results.scorer))
    assert {label: row[:2] for label, row in kinds.items()} == {
        f"a: {ODD_KIND}": ["1,200", "0.400"],
        "a: car": ["34", "0.750"],
    }
    assert texts(tables.by_history(results.scorer))["gcrl"] == ["0.400", "1.500", "0.400"]
    report = Report.of(results)
    assert dict(report.verdict.points)["Kinds"].endswith("velocity's on a: car (+50.0%).")

    summary = shown(show_summary, Run("run"))
    assert r"a: [red]<b>a_b|$&\x1b" in summary
    lines = [line for line in summary.splitlines() if not line.startswith(("Use", "Inv"))]
    assert max(map(len, lines)) <= 80
    assert sum(line.startswith("mean") for line in lines) == 3  # no table is cut in two
    new = results.scores.query("domain != 'mean'")
    new = pd.concat([new[new.model == model] for model in results.models])
    assert shown(show_scores, results, new) in summary

    files = report_files([report])
    assert "<b>" not in files["report.html"] + files["tables.md"] + files["tables.tex"]
    assert r"| a: \[red\]&lt;b&gt;a\_b\|\$&amp;\\x1b | 1,200 |" in files["tables.md"]
    assert r"a\_b\textbar{}\$\&\textbackslash{}x1b & 1,200" in files["tables.tex"]
    assert "are context for the others, and are not scored" in files["report.html"]


def test_the_matrix_has_a_row_for_each_training_place_whatever_its_name():
    places = ["mean", "a/b", "x=1"]

    def errors(model, tested, split, *_):
        return 10 * places.index(split) + places.index(tested) + 50 * (model != "grin")

    results = stored(errors, places, pairs=True)
    matrix = Breakdowns.of(results, results.sweep_domains).matrix("grin")
    frame = pd.DataFrame(texts(matrix), index=matrix.header[1:]).T
    assert list(frame.index) == list(frame.columns) == ['"mean"', '"a/b"', '"x=1"', "mean"]
    assert frame.map(lambda text: text.partition("/")[0]).to_numpy().tolist() == [
        ["", "1.000", "2.000", "1.500"],
        ["10.00", "", "12.00", "11.00"],
        ["20.00", "21.00", "", "20.50"],
        ["15.00", "11.00", "7.000", "11.00"],
    ]
    assert "grin: ADE / FDE of a single forecast" in shown(show_summary, Run("run"))
    report = Report.of(results)
    assert "in the mean of 6 pairs" in dict(report.verdict.points)["Why"]
    assert "held" not in report_files([report])["report.html"]


def test_the_replay_protocol_has_tables_of_its_own_and_changes_no_rank():
    errors = {"gcrl": [1.0, 2.0, 3.0], "grin": [0.5, 0.5, 0.5]}
    replayed = by_model(errors | {"gcrl": [0.1, 0.2, 0.9]})

    def both(*key):
        return (replayed if "protocol" in key[-1] else by_model(errors))(*key)

    results = stored(both, groups={place: {"protocol=replay": 1} for place in "abc"})
    verdict = verdict_on(results)
    assert verdict.model == "grin"
    assert (
        "of gcrl from 2.00 to 0.400 m, by -80.0% in the mean of 3 places, and by -70.0% at worst, "
        "in c"
    ) in dict(verdict.points)["The site's tracks"]
    mean, *_, by_place, _ = sweep_tables(results, results.valid_domains)
    assert texts(mean)["gcrl"] == ["2.000/2.000", "0.400/0.400", "-80.0%/-80.0%"]
    assert texts(mean)[CV][2] == "+0.0%/+0.0%"
    assert texts(by_place)["b: gcrl"][2] == "-90.0%/-90.0%"
    assert "-80.0%/-80.0%" in shown(show_summary, Run("run"))
