"""Assembles a report, and renders its files."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

import jinja2
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from shiftlab.analysis.estimates import summarize
from shiftlab.analysis.extremes import extreme_scenes
from shiftlab.analysis.replays import Curves
from shiftlab.analysis.results import Results
from shiftlab.analysis.searches import searches_of
from shiftlab.analysis.slices import by_agent, families
from shiftlab.analysis.verdict import Verdict, verdict_on
from shiftlab.core.errors import USER_ERRORS
from shiftlab.core.text import printable
from shiftlab.rendering.breakdowns import Breakdowns
from shiftlab.rendering.figures import charts
from shiftlab.rendering.figures.canvas import to_bytes
from shiftlab.rendering.figures.replay import CAPTIONS, CURVES_CAPTION, curves_chart
from shiftlab.rendering.replays import alarm_points, replay_table, sweep_tables
from shiftlab.rendering.report import tables
from shiftlab.rendering.report.markup import escape_markdown, latex, markdown
from shiftlab.rendering.report.protocol import protocol_of
from shiftlab.rendering.table import Table
from shiftlab.storage.replays import picture_path
from shiftlab.storage.tables import as_csv

PAGE = "report.html"
BARS = "Bars: standard error over seeds."
NOT_COMPARABLE = (
    "The runs differ in their test scenes or protocol, so they are not ranked together."
)
_SVG_STYLE = {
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
    def of(cls, figure: Figure, caption: str) -> Self:
        content = base64.b64encode(to_bytes(figure, "svg")).decode()
        return cls(f"data:image/svg+xml;base64,{content}", caption)

    @classmethod
    def stored(cls, path: Path, caption: str) -> Self | None:
        """Return a PNG of the run, if it has that."""
        if not (path.is_file() and (content := path.read_bytes()).startswith(b"\x89PNG")):
            return None
        return cls(f"data:image/png;base64,{base64.b64encode(content).decode()}", caption)


@dataclass(frozen=True)
class Findings:
    title: str
    points: Sequence[tuple[str, str]]
    """Pairs of a topic and its text."""


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Picture | Table | Findings]
    placeholder: str = ""
    """Shown if there are no items."""
    collapsed: Sequence[Table] = ()


@dataclass(frozen=True)
class Report:
    results: Results
    verdict: Verdict
    sections: list[Section]
    drawing_error: Exception | None
    """Why forecasts could not be drawn. It may contain paths, so it is not put on the page."""

    @classmethod
    def of(cls, results: Results) -> Self:
        verdict, extremes, drawing_error = verdict_on(results), [], None
        with style.context(["default", _SVG_STYLE]):
            try:
                if verdict.model:
                    found = extreme_scenes(results, verdict.model)
                    extremes.append(Picture.of(*charts.extremes_chart(found, results.scorer)))
            except (*USER_ERRORS, OSError) as error:
                drawing_error = error
            return cls(results, verdict, list(_sections(results, extremes)), drawing_error)

    @property
    def all_tables(self) -> list[Table]:
        items = (item for section in self.sections for item in (*section.items, *section.collapsed))
        return [item for item in items if isinstance(item, Table)]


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
    floats = (latex(table) for report in reports for table in report.all_tables)
    warning = NOT_COMPARABLE * (len(reports) > 1)
    return {
        PAGE: template.render(reports=reports, warning=warning, protocol_of=protocol_of),
        "tables.md": "\n".join(part for report in reports for part in _markdown(report)),
        "tables.csv": as_csv(pd.concat(summaries)),
        "tables.tex": "\n".join(["% Needs \\usepackage{booktabs}\n", *floats]),
    }


def _markdown(report: Report) -> Iterator[str]:
    yield f"# {escape_markdown(report.results.title)}\n"
    yield f"**{escape_markdown(report.verdict.headline)}**\n"
    yield "".join(f"- {topic}: {escape_markdown(text)}\n" for topic, text in report.verdict.points)
    yield from map(markdown, report.all_tables)


def _error_sections(results: Results) -> Iterator[Section]:
    first, *others = tables.error_tables(results)
    caption = f"{first.title} in each test domain. {BARS}"
    pictures = [Picture.of(figure, caption) for figure in charts.shift_charts(results)]
    scorers = families(results.scorer)
    sweep = Breakdowns.of(results, results.sweep_domains)
    overview = [*map(sweep.by_place, scorers)] if results.split_places else [sweep.by_family()]
    overview = [table for table in overview if table.rows]
    if results.averaged_domains and set(results.domains) == set(results.sweep_domains):
        yield Section("Error by place", [*overview, *pictures], collapsed=[first, *others])
    elif results.split_places or len(sweep.domains) == 1:
        yield Section("Error against shift", [*pictures, first, *overview], collapsed=others)
    else:
        yield Section("Error against shift", [*pictures, first], collapsed=[*overview, *others])
    if results.pairs:
        matrices = [sweep.matrix(model) for model in results.models]
        yield Section("From place to place", matrices)
    valid = Breakdowns.of(results, results.valid_domains)
    if valid.kinds:
        main, *more = (valid.by_kind(each.family(), each) for each in scorers)
        yield Section("Error by kind", [main], collapsed=more)
    if sweep.histories:
        main, *more = map(sweep.by_history, dict.fromkeys(map(by_agent, scorers)))
        yield Section("Error by length of history", [main], collapsed=more)


def _regions_section(results: Results) -> Section:
    found = Breakdowns.of(results, results.domains)
    shown, collapsed = (
        [table for kinds in (False, True) if (table := tabulate(kinds)).rows]
        for tabulate in (found.regions, found.end_nll)
    )
    hint = "The run has no scores of regions. “shiftlab evaluate” adds them."
    return Section("Regions", shown, hint, collapsed)


def _replay_sections(results: Results) -> Iterator[Section]:
    if found := sweep_tables(results, results.valid_domains):
        yield Section("With the site's tracks", found[:2], collapsed=found[2:])
    items: list[Picture | Table | Findings] = []
    for index, curves in enumerate(Curves.stored(results)):
        points = [("Traffic needed", curves.answer()), *alarm_points(curves)]
        items += [Findings(curves.title, points), replay_table(curves)]
        if index < charts.MAX_PANELS:
            items.append(Picture.of(curves_chart(curves), CURVES_CAPTION))
            for name, caption in CAPTIONS.items():
                path = picture_path(curves.run, name, curves.model, curves.seed, curves.domain)
                items += filter(None, [Picture.stored(path, caption)])
    hint = "No recording has been replayed. “shiftlab replay” shows how much traffic a site needs."
    yield Section("Replays", items, hint)


def _sections(results: Results, extremes: list[Picture]) -> Iterator[Section]:
    yield from _error_sections(results)
    yield _regions_section(results)
    yield from _replay_sections(results)

    caption = f"Error after adapting. {BARS}"
    pictures = [Picture.of(figure, caption) for figure in charts.adaptation_by_domain(results)]
    hint = "No model has been adapted. “shiftlab adapt” shows how little new data repairs one."
    yield Section("Adaptation", [*pictures, *tables.adaptation_tables(results)], hint)

    items: list[Picture | Table] = []
    for search in searches_of(results):
        caption = (
            f"Each trial of {search.label} at {search.length}, and last by length. "
            "Red: the chosen one. Blue: trained at full length. Grey: the others."
        )
        items += [tables.search_table(search), Picture.of(charts.search_chart(search), caption)]
    yield Section("Settings", items, "Nothing was searched. “shiftlab sweep” does that.")

    captions = [f"The final models on validation scenes. {BARS}", "Their training losses."]
    pictures = list(map(Picture.of, charts.learning_charts(results), captions, strict=False))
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
