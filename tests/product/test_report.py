"""The page, the tables and the verdict."""

import base64
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import cli, contents, tracks_table

import shiftlab
from shiftlab.analysis.comparisons import lead_interval
from shiftlab.analysis.results import Results
from shiftlab.analysis.verdict import verdict_on
from shiftlab.rendering.figures.charts import adaptation_of_model
from shiftlab.rendering.report.tables import error_tables
from shiftlab.storage.run import Run

ODD = ["<b>", "[red]", "=1+1", "a_b&c", "../x", "$\\x^{|#%駅", "alpha=3"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())

    def pictures(self):
        """The text in each."""
        drawn = (base64.b64decode(link.partition(",")[2]) for link in self.links if link[0] != "#")
        return [set(ElementTree.fromstring(each).itertext()) for each in drawn]


def with_errors(folder, errors):
    """Results in which each model has these errors, by domain and seed."""
    run = Run(folder)
    records = [
        {"model": model, "seed": seed, "domain": domain, "metric": metric, "value": value}
        for model, domains in errors.items()
        for domain, values in domains.items()
        for seed, value in enumerate(values)
        for metric in ("joint_ade", "joint_ade@1")
    ]
    run.results.write(run.results.frame(records))
    return Results.grouped([run])[0]


@pytest.mark.usefixtures("few_steps")
def test_the_page_stands_alone_and_has_every_part(trained_run):
    shiftlab.adapt("alpha=64", trained_run, shots=[8], model="gcrl", method="mixture")
    before = contents(trained_run)
    results = shiftlab.report(trained_run)
    written = {
        path for path, content in contents(trained_run).items() if before.get(path) != content
    }
    assert written == {
        Path("report", n) for n in ("report.html", "tables.md", "tables.csv", "tables.tex")
    }
    page = Page(trained_run / "report/report.html")
    assert all(link.startswith(("#", "data:image/svg")) for link in page.links)
    assert not {"script", "link"} & page.tags
    assert str(trained_run.parent) not in "".join(page.texts)
    drawn = set().union(*page.pictures())
    assert {"alpha", "scenes adapted on", "training loss"} <= drawn
    assert any(text.startswith("Worst: ADE") for text in drawn)
    assert {"Collision rate in %", "the other agents, hidden", "Protocol"} <= set(page.texts)
    table = pd.read_csv(trained_run / "report/tables.csv").set_index(["model", "domain", "metric"])
    values = results.query("model == 'erm' and domain == 'alpha=8' and metric == 'fde'").value
    row = table.loc["erm", "alpha=8", "fde"]
    assert (row["mean"], row.standard_error) == pytest.approx((values.mean(), stats.sem(values)))


def test_the_verdict_ranks_by_the_worst_domain_and_tests_the_lead(trained_run):
    errors = {
        "gcrl": {"A": [0.60, 0.61, 0.62], "B": [0.3, 0.3, 0.3]},
        "erm": {"A": [1.0, 1.0, 1.0], "B": [0.0, 0.0, 0.0]},
        "constant-velocity": {"A": [2.0] * 3, "B": [0.25] * 3},
    }
    results = with_errors(trained_run, errors)
    assert [cells[1].text for _, cells in error_tables(results)[0].totals] == ["0.500", "1.000"]
    verdict = verdict_on(results)
    points = dict(verdict.points)
    assert verdict.model == "gcrl"
    assert re.match(r"It is 0.390 m \(39.0%\) ahead of erm. That exceeds", points["Its lead"])
    assert "worse than constant velocity in B" in points["Where it breaks"]
    assert "erm is up to 100% better in B, but has 1.00 m in A" in points["Where it breaks"]

    errors["erm"]["A"] = [0.5, 0.62, 0.8]
    assert (
        "within the noise" in dict(verdict_on(with_errors(trained_run, errors)).points)["Its lead"]
    )
    errors["gcrl"]["B"][0] = np.nan
    assert verdict_on(with_errors(trained_run, errors)).model == "erm"
    one = with_errors(trained_run, {"gcrl": {"A": [0.5]}, "erm": {"A": [0.6]}})
    assert "One seed cannot tell" in dict(verdict_on(one).points)["Its lead"]
    assert [cell.text for cell in error_tables(one)[0].rows[0][1]] == ["0.500", "0.600"]


def test_a_copy_of_the_best_model_is_not_its_runner_up(own_run):
    shutil.copytree(own_run, "copy")
    shiftlab.evaluate("copy", domain="noise=0.01")
    verdict = verdict_on(*Results.grouped([Run(own_run), Run("copy")]))
    lead = dict(verdict.points)["Its lead"]
    assert ("gcrl" in verdict.model) != ("gcrl" in lead)


def test_a_run_without_the_deciding_metric_gives_no_verdict(own_run):
    other = Run(shutil.copytree(own_run, "other"))
    other.results.write(other.results.read().query("metric != 'joint_ade'"))
    shiftlab.report(own_run, "other", out="out")
    assert "No verdict" in Path("out/tables.md").read_text(encoding="utf-8")


def test_the_error_bars_of_methods_stand_side_by_side(own_run):
    run, key = Run(own_run), {"model": "gcrl", "seed": 0, "domain": "A", "metric": "joint_ade"}
    run.adaptation.update(
        [{**key, "method": method, "shots": 8, "value": 1} for method in ("default", "full")]
    )
    (panel,) = adaptation_of_model(Results.of(run), "gcrl", "A").axes
    assert panel.get_title() == "new domain, best of 20"
    assert len({curve[0].get_xdata()[0] for curve in panel.containers}) == 2


def test_the_interval_of_a_lead_is_welchs():
    a, b = [1.0, 1.2, 0.9], [1.5, 1.1, 1.9, 1.6]
    expected = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert lead_interval(a, b) == pytest.approx(tuple(expected))


def test_runs_are_ranked_together_only_on_the_same_test_scenes(own_run, trained_run, caplog):
    other = Run(shutil.copytree(own_run, "other"))
    other.results.write(other.results.read().eval("value = value / 2"))
    assert set(shiftlab.report(own_run, "other", trained_run, out="out").run) == {
        str(Run(r)) for r in (own_run, "other", trained_run)
    }
    texts = Page("out/report.html").texts
    assert {"mine and other", "moved run", "Verdict: Use other: gcrl."} <= set(texts)
    assert "not ranked together" in caplog.text


@pytest.mark.slow
@pytest.mark.usefixtures("few_steps")
def test_odd_names_stay_text_everywhere():
    tests = {name: tracks_table(seed, frames=120) for seed, name in enumerate(ODD, start=1)}
    data = {"source": "files", "unit": "<i>$", "train": {"=a": tracks_table()}, "test": tests}
    models = {"erm": {"steps": 5, "hidden": 8}}
    results = shiftlab.train(
        {"name": "<u>", "data": data, "models": models, "baselines": [], "seeds": 1}, out="deep/run"
    )
    assert list(results.domain.unique()) == ODD
    for name in ("=1+1", "../x"):
        assert set(shiftlab.adapt(name, shots=[4], method="full").domain) == {name}
    assert set(shiftlab.evaluate(domain=["=1+1/noise=0.1", "alpha=3"]).domain) == {
        "=1+1/noise=0.1",
        "alpha=3",
    }
    output = cli("report")
    assert all(name in output for name in ODD)
    assert {path.name for path in Path("deep").iterdir()} == {"run"}
    assert len(list(Path("deep/run/pictures").iterdir())) == 2

    page = Page("deep/run/report/report.html")
    assert set(ODD) <= set(page.texts) & set().union(*page.pictures())
    assert not {"b", "i", "u"} & page.tags
    for path in Path("deep/run").rglob("*.csv"):
        assert not re.search(r'(^|,)"?=', path.read_text(encoding="utf-8"), re.M), path
    assert r"| &lt;b&gt; |" in Path("deep/run/report/tables.md").read_text(encoding="utf-8")
    tables = Path("deep/run/report/tables.tex").read_text(encoding="utf-8")
    assert r"a\_b\&c & " in tables
    assert "{[}red{]} & " in tables
    if shutil.which("pdflatex"):
        start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        Path("paper.tex").write_text(f"{start}\n{tables}\\end{{document}}", encoding="utf-8")
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], capture_output=True, input=b""
        )
        assert done.returncode == 0, done.stdout[-1000:]


def test_each_sentence_compares_like_with_like(trained_run):
    def points(errors):
        return dict(verdict_on(with_errors(trained_run, errors)).points)

    errors = {"gcrl": {"A": [0.54], "B": [0.3]}, "constant-velocity": {"A": [0.4], "B": [1.08]}}
    found = points(errors)
    assert "in A, the worst of 2 test domains, is 0.540 m" in found["Why"]
    assert found["Why"].endswith("Constant velocity has 0.400 m there.")
    assert "worst case (A)" in found["Its lead"]
    assert "worst case of constant-velocity (B)" in found["Its lead"]

    errors = {"gcrl": {"A": [0.1], "C": [30.0]}, "erm": {"A": [0.2]}}
    found = points(errors)
    assert "its error grows in C" in found["Where it breaks"]
    assert "Not every model was scored in C" in found["Not compared"]
    errors["erm"]["C"] = errors["gcrl"].pop("C")
    found = points(errors)
    assert found["Where it breaks"].startswith("Not in A, but it was not scored in C")
    assert "the error of erm grows in C" in found["Not compared"]


def test_the_verdict_prints_no_nan(trained_run):
    run, key = Run(trained_run), {"model": "gcrl", "method": "default", "metric": "joint_ade"}
    curves = {"A": [[np.nan, np.nan]], "B": [[0.5, 0.4], [9.0, np.nan]]}
    run.adaptation.update(
        [
            {**key, "domain": domain, "seed": seed, "shots": shots, "value": value}
            for domain, seeds in curves.items()
            for seed, values in enumerate(seeds)
            for shots, value in zip((0, 16), values, strict=True)
        ]
    )
    errors = {"gcrl": {"A": [0.5], "C": [np.nan]}, "constant-velocity": {"A": [np.nan]}}
    found = dict(verdict_on(with_errors(trained_run, errors)).points)
    assert found["Repair"] == "Adapting on 16 scenes of B takes gcrl from 0.500 m to 0.400 m."
    assert not re.search(r"\b(nan|inf)\b", " ".join(found.values()))


@pytest.mark.slow
def test_a_file_counts_once_under_any_name_and_after_an_edit(own_run):
    def ranked():
        return Results.grouped([Run(own_run)])[0].common_domains

    (rink := tracks_table(7)).to_csv("rink.csv")
    for file in (
        "rink.csv",
        shutil.copy("rink.csv", "again.csv"),
        shutil.copy(own_run.parents[1] / "campus.csv", "c.csv"),
    ):
        shiftlab.evaluate(own_run, data=file)
    assert ranked() == ["campus", "rink"]
    shiftlab.evaluate(own_run, data=rink[:-1].round(4))
    assert ranked() == ["campus", "rink"]
    rink[:-5].to_csv("rink.csv")
    shiftlab.evaluate(own_run, data="rink.csv")
    assert len(ranked()) == 2
    assert "rink" not in ranked()


def test_a_table_over_splits_has_one_mean(made_up_recordings):
    data = {"source": "eth-ucy", "holdout": ["eth", "hotel"]}
    shiftlab.train({"data": data, "models": ["constant-velocity"], "baselines": [], "seeds": 1})
    table = error_tables(Results.grouped([Run("runs/sweep")])[0])[0]
    assert [label for label, _ in (*table.rows, *table.totals)] == ["eth", "hotel", "mean", "worst"]
