"""The tables of a report, before they are written in any markup."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from shiftlab.analysis.comparisons import best_models, domain_means
from shiftlab.analysis.estimates import Estimates, estimates, over_seeds, worst_domain
from shiftlab.analysis.reliance import error_rises
from shiftlab.analysis.results import Results
from shiftlab.analysis.searches import FEWEST_TRIALS, SearchResult
from shiftlab.core.text import format_value
from shiftlab.metrics.registry import METRICS
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.models.settings import Range
from shiftlab.storage.splits import MEAN

SOUND_FROM = 20
DISTURBED = {
    "tracks neighbours": "the other agents, hidden",
    "tracks history": "the tracks before the last move, straightened",
    "channel error_rise": "channel {}, shuffled among agents",
    "channel error_rise_stretched": "channel {}, stretched tenfold",
    "latent error_rise": "latent {}, shuffled among agents",
}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    best: bool = False


@dataclass(frozen=True)
class ReportTable:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Cell]]]
    totals: Sequence[tuple[str, Sequence[Cell]]] = field(default=())
    """Rows that sum up the others."""


def error_tables(results: Results) -> list[ReportTable]:
    """The first is the one that the verdict rests on. Every stored metric has one."""
    own, stored = results.scorer, set(results.scores.metric)
    scorers = dict.fromkeys([own, *map(Scorer, METRICS.values()), *map(own.using, Sampler)])
    return [
        _by_domain(results, results.scores, str(each), results.heading(each))
        for each in scorers
        if each == own or str(each) in stored
    ]


def collision_tables(results: Results) -> list[ReportTable]:
    rates = results.scores[results.scores.metric.str.startswith("collision_rate")]
    if rates.empty:
        return []
    rates = rates.assign(value=100 * rates.value)
    truth = rates[rates.metric == "collision_rate@truth"].drop_duplicates("domain")
    rates = pd.concat([rates, truth.assign(model="the truth", metric="collision_rate")])
    return [_by_domain(results, rates, "collision_rate", "Collision rate in %", ["the truth"])]


def adaptation_tables(results: Results) -> Iterator[ReportTable]:
    table, heading = results.adaptation, results.heading()
    for domain, rows in table.groupby("domain", sort=False):
        found = estimates(
            rows.assign(model=rows.model + " " + rows.method), results.scorer, "shots"
        )
        lines = [(str(count), _row(found, count)) for count in sorted(rows.shots.unique())]
        yield ReportTable(
            f"{heading} after adapting to {domain}", _note(rows), ["scenes", *found], lines
        )
    rows = results.scores[~results.scores.model.isin(results.models)]
    if found := estimates(rows, results.scorer):
        lines = [(domain, _row(found, domain)) for domain in rows.domain.unique()]
        yield ReportTable(f"{heading} of adapted models", _note(rows), ["domain", *found], lines)


def reliance_tables(results: Results) -> list[ReportTable]:
    cells: dict[str, dict[str, Cell]] = {}
    for model, kind, name, metric, mean, *_ in error_rises(results.probes).itertuples(index=False):
        label = DISTURBED[f"{kind} {name if kind == 'tracks' else metric}"].format(name)
        cells.setdefault(label, {})[model] = Cell(f"{mean:+z.1%}")
    models = [model for model in results.models if any(model in own for own in cells.values())]
    rows = [(label, [cells[label].get(m, Cell()) for m in models]) for label in sorted(cells)]
    title = "Rise of the validation error when an input is disturbed"
    note = "Mean over seeds. The error is marginal ADE for agents and tracks, and else joint ADE."
    return [ReportTable(title, note, ["input", *models], rows)] if rows else []


def search_table(search: SearchResult) -> ReportTable:
    trials, shares = search.scored, search.importance()
    rows = [
        (
            key,
            [
                Cell(_range(span)),
                Cell(format_value(search.winner.settings[key])),
                Cell(f"{shares[key]:.0%}" if shares else ""),
            ],
        )
        for key, span in sorted(search.plan.space.items(), key=lambda pair: -shares.get(pair[0], 0))
    ]
    states = ", ".join(f"{count} {state}" for state, count in search.histories.states.items())
    scores = [trial.score or 0 for trial in trials]
    note = f"Trials: {states}. Scores: {min(scores):.4g} to {max(scores):.4g} {search.unit}"
    note = note.rstrip() + "."
    if shares:
        note += " Importance is by PED-ANOVA: how much a setting tells the best quarter from all."
        note += f" With under {SOUND_FROM} trials it is rough." * (len(trials) < SOUND_FROM)
    elif len(trials) < FEWEST_TRIALS:
        note += f" Importance takes {FEWEST_TRIALS} trials."
    return ReportTable(
        f"The search of {search.label}",
        note,
        ["setting", "searched", "chosen", "importance"],
        rows,
    )


def _range(span: Range | list[Any]) -> str:
    if isinstance(span, list):
        return ", ".join(map(format_value, span))
    return f"{format_value(span.low)} to {format_value(span.high)}{', log scale' * span.log}"


def _by_domain(
    results: Results, table: pd.DataFrame, metric: str, title: str, others: Sequence[str] = ()
) -> ReportTable:
    table = table[table.metric == metric]
    found = estimates(table, metric)
    found = {model: found[model] for model in (*results.models, *others) if model in found}
    domains = [d for d in results.domains if any(d in scores for scores in found.values())]
    judged = [domain for domain in results.judged if domain in domains]
    if results.holdouts and set(judged) == set(results.holdouts):
        domains = [domain for domain in domains if domain != MEAN]  # the same as the total
    excluded, note, totals = {*others, *results.oracles}, _note(table), []
    if results.oracles & found.keys():
        note += " An oracle was chosen on the test domains, and is no fair result."
    if len(judged) > 1:
        mean = "mean of all" if "mean" in domains else "mean"
        overall: Estimates = {model: {} for model in found}
        for model, each in domain_means(table[table.model.isin(found)], metric, judged).items():
            worst = worst_domain({domain: found[model][domain] for domain in judged})
            overall[model] = {mean: each, "worst": found[model][worst]}
        totals = [(label, _row(overall, label, excluded)) for label in (mean, "worst")]
        which = "the domains" if judged == domains else f"the {len(judged)} domains of the verdict"
        note += f" The last two rows are over {which}."
    rows = [(domain, _row(found, domain, excluded)) for domain in domains]
    return ReportTable(title, note, ["domain", *found], rows, totals)


def _row(found: Estimates, label: object, excluded: Collection[str] = ()) -> list[Cell]:
    best = best_models(found, label, excluded)
    return [Cell(str(own.get(label, "")), model in best) for model, own in found.items()]


def _note(table: pd.DataFrame) -> str:
    return f"{over_seeds(table).capitalize()}. The lowest is bold."
