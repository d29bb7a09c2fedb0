"""Puts a report together, and returns its files."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from shiftlab.analysis.estimates import summarize
from shiftlab.analysis.extremes import extreme_scenes
from shiftlab.analysis.results import Results
from shiftlab.analysis.searches import searches_of
from shiftlab.analysis.verdict import Verdict, verdict_on
from shiftlab.core.errors import USER_ERRORS
from shiftlab.core.text import printable
from shiftlab.rendering.figures import charts
from shiftlab.rendering.figures.adaptation import domain_curves
from shiftlab.rendering.figures.canvas import rendered
from shiftlab.rendering.figures.extremes import extremes_chart
from shiftlab.rendering.figures.searches import search_chart
from shiftlab.rendering.report import tables
from shiftlab.rendering.report.markup import in_markdown, latex, markdown
from shiftlab.rendering.report.protocol import protocol_of
from shiftlab.rendering.report.tables import ReportTable
from shiftlab.storage.tables import as_csv

PAGE = "report.html"
BARS = "Bars: standard error over seeds."
APART = "The runs differ in their test scenes or protocol, so they are not ranked together."
_DRAWING = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shiftlab",
    "text.parse_math": False,
    "font.size": 10,
}


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str

    @classmethod
    def of(cls, figure: Figure, caption: str) -> Picture:
        content = base64.b64encode(rendered(figure, "svg")).decode()
        return cls(f"data:image/svg+xml;base64,{content}", caption)


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Picture | ReportTable]
    otherwise: str = ""
    """What stands there if there are none."""
    folded: Sequence[ReportTable] = field(default=())


@dataclass(frozen=True)
class Report:
    results: Results
    verdict: Verdict
    sections: list[Section]
    lacking: Exception | None
    """Why there is no picture of forecasts. It may hold paths, and so stays off the page."""

    @classmethod
    def of(cls, results: Results) -> Report:
        verdict, extremes, lacking = verdict_on(results), [], None
        with style.context(["default", _DRAWING]):
            try:
                if verdict.model:
                    found = extreme_scenes(results, verdict.model)
                    extremes.append(Picture.of(*extremes_chart(found, results.scorer)))
            except (*USER_ERRORS, OSError) as error:
                lacking = error
            return cls(results, verdict, list(_sections(results, extremes)), lacking)

    @property
    def sheets(self) -> list[ReportTable]:
        items = (item for section in self.sections for item in (*section.items, *section.folded))
        return [item for item in items if isinstance(item, ReportTable)]

    @property
    def protocols(self) -> dict[str, list[tuple[str, str]]]:
        parts = self.results.parts
        return {
            p.prefix + f"with {p.place} held out" * bool(p.place): list(protocol_of(p.run))
            for p in parts
        }


def report_files(reports: Sequence[Report]) -> dict[str, str]:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    summaries = (
        summarize(each.scores, ["model", "domain", "metric"]).assign(unit=each.unit, run=each.title)
        for each in (report.results for report in reports)
    )
    floats = (latex(sheet) for report in reports for sheet in report.sheets)
    return {
        PAGE: template.render(reports=reports, apart=APART * (len(reports) > 1)),
        "tables.md": "\n".join(part for report in reports for part in _markdown(report)),
        "tables.csv": as_csv(pd.concat(summaries)),
        "tables.tex": "\n".join(["% Needs \\usepackage{booktabs}\n", *floats]),
    }


def _markdown(report: Report) -> Iterator[str]:
    yield f"# {in_markdown(report.results.title)}\n\n**{in_markdown(report.verdict.headline)}**\n"
    yield "".join(f"- {topic}: {in_markdown(text)}\n" for topic, text in report.verdict.points)
    yield from map(markdown, report.sheets)


def _sections(results: Results, extremes: list[Picture]) -> Iterator[Section]:
    first, *others = tables.error_tables(results)
    pictures = _pictures(charts.shift_charts(results), f"{first.title} in each test domain. {BARS}")
    yield Section("Error against shift", [*pictures, first], folded=others)

    pictures = _pictures(domain_curves(results), f"Error after adapting. {BARS}")
    hint = "No model has been adapted. “shiftlab adapt” shows how little new data repairs one."
    yield Section("Adaptation", [*pictures, *tables.adaptation_tables(results)], hint)

    items: list[Picture | ReportTable] = []
    for search in searches_of(results):
        caption = f"Each trial of {search.label}. Red: the winner. Grey: stopped early."
        items += [tables.search_table(search), Picture.of(search_chart(search), caption)]
    yield Section("Settings", items, "Nothing was searched. “shiftlab sweep” does that.")

    captions = [f"The final models on validation scenes. {BARS}", "Their training losses."]
    pictures = list(map(Picture.of, charts.learning_charts(results), captions))
    yield Section("Learning curves", pictures, "The run has stored no curves of final models.")

    hint = "They take a verdict, the run's data and its model, and one of these was not at hand."
    yield Section("Best and worst forecasts", extremes, hint)

    hint = (
        "The run has no collision rates. They take a unit of length, or “data.collision”. "
        "“shiftlab evaluate” adds them to a run that has one."
    )
    yield Section("Collisions", tables.collision_tables(results), hint)
    hint = "The run has stored no measure of that."
    yield Section("What each model leans on", tables.reliance_tables(results), hint)


def _pictures(figures: Iterable[Figure], caption: str) -> list[Picture]:
    return [Picture.of(figure, caption) for figure in figures]
