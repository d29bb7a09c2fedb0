"""The tables of a report, independent of any markup."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from shiftlab.analysis.comparisons import best_models, by_method, mean_and_worst
from shiftlab.analysis.estimates import Estimates, describe_seeds, estimates
from shiftlab.analysis.reliance import error_rises
from shiftlab.analysis.results import Results
from shiftlab.analysis.searches import SearchResult
from shiftlab.core.text import format_value
from shiftlab.envs.domain import MEAN
from shiftlab.metrics.registry import METRICS
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.models.settings import Range
from shiftlab.rendering.table import Cell, Table

DISTURBED = {
    "tracks neighbours": "the other agents, hidden",
    "tracks history": "the tracks before the last move, straightened",
    "channel error_rise": "channel {}, shuffled among agents",
    "channel error_rise_stretched": "channel {}, stretched tenfold",
    "latent error_rise": "latent {}, shuffled among agents",
}


def error_tables(results: Results) -> list[Table]:
    """Return a table for each stored metric. The first is for the metric of the verdict."""
    main, stored = results.scorer, set(results.scores.metric)
    scorers = dict.fromkeys([main, *map(Scorer, METRICS.values()), *map(main.using, Sampler)])
    return [
        _by_domain(results, results.scores, str(each), results.heading(each))
        for each in scorers
        if each == main or str(each) in stored
    ]


def collision_tables(results: Results) -> list[Table]:
    rates = results.scores[results.scores.metric.str.startswith("collision_rate")]
    if rates.empty:
        return []
    rates = rates.assign(value=100 * rates.value)
    truth = rates[rates.metric == "collision_rate@truth"].drop_duplicates("domain")
    rates = pd.concat([rates, truth.assign(model="the truth", metric="collision_rate")])
    return [_by_domain(results, rates, "collision_rate", "Collision rate in %", ["the truth"])]


def adaptation_tables(results: Results) -> Iterator[Table]:
    """Yield a table for each domain adapted to, and one of the adapted models' test scores."""
    heading = results.heading()
    for domain, rows in results.adaptation.groupby("domain", sort=False):
        found, shots = by_method(rows, results.scorer), sorted(rows.shots.unique())
        title = f"{heading} after adapting to {domain}"
        yield Table(title, _note(rows), ["scenes", *found], _rows(found, shots))
    rows = results.scores[~results.scores.model.isin(results.models)]
    if found := estimates(rows, results.scorer):
        lines = _rows(found, rows.domain.unique())
        yield Table(f"{heading} of adapted models", _note(rows), ["domain", *found], lines)


def reliance_tables(results: Results) -> list[Table]:
    cells: dict[str, dict[str, Cell]] = {}
    for model, kind, name, metric, mean, *_ in error_rises(results.probes).itertuples(index=False):
        label = DISTURBED[f"{kind} {name if kind == 'tracks' else metric}"].format(name)
        cells.setdefault(label, {})[model] = Cell(f"{mean:+z.1%}")
    models = [model for model in results.models if any(model in row for row in cells.values())]
    rows = [(label, [cells[label].get(m, Cell()) for m in models]) for label in sorted(cells)]
    title = "Rise of the validation error when an input is disturbed"
    note = "Mean over seeds. The error is marginal ADE for agents and tracks, and else joint ADE."
    return [Table(title, note, ["input", *models], rows)] if rows else []


def search_table(search: SearchResult) -> Table:
    plan, effects, rows = search.plan, search.effects, []
    for key in sorted(plan.space, key=lambda key: -effects.get(key, 0)):
        chosen = format_value(search.chosen.settings[key]) if search.chosen else ""
        effect = f"{effects[key]:.0%}" if key in effects else ""
        cells = _range(plan.space[key]), format_value(plan.defaults[key]), chosen, effect
        rows.append((key, list(map(Cell, cells))))
    states = ", ".join(f"{count} {state}" for state, count in search.history.states.items())
    note = f"{search.outcome()} {search.what_matters()} Trials: {states}."
    if effects:
        note += " An effect is how far the fitted score varies over a setting's tried values."
    header = ["setting", "searched", "default", "chosen", "effect"]
    return Table(f"The search of {search.label}", note, header, rows)


def _range(span: Range | list[Any]) -> str:
    if isinstance(span, list):
        return ", ".join(map(format_value, span))
    return f"{format_value(span.low)} to {format_value(span.high)}{', log scale' * span.log}"


def _by_domain(
    results: Results, table: pd.DataFrame, metric: str, title: str, references: Sequence[str] = ()
) -> Table:
    """Tabulate a metric by domain and model. `references` get columns, but are never the best."""
    table = table[table.metric == metric]
    found = estimates(table, metric)
    found = {model: found[model] for model in (*results.models, *references) if model in found}
    domains = [d for d in results.domains if any(d in scores for scores in found.values())]
    common = [domain for domain in results.common_domains if domain in domains]
    if set(common) == results.means.get(MEAN, {}).keys():
        domains = [domain for domain in domains if domain != MEAN]  # it would repeat the total
    excluded, note, totals = {*references, *results.oracles}, _note(table), []
    if results.oracles & found.keys():
        note += " An oracle was chosen on the test domains, and is no fair result."
    if len(common) > 1:
        overall = mean_and_worst(table, common)
        totals = _rows({m: overall.get(m, {}) for m in found}, ["mean", "worst"], excluded)
        if "mean" in domains:
            totals[0] = "mean of all", totals[0][1]
        which = "the domains" if common == domains else f"the {len(common)} domains of the verdict"
        note += f" The last two rows are over {which}."
    return Table(title, note, ["domain", *found], _rows(found, domains, excluded), totals)


def _rows(
    found: Estimates, labels: Iterable[object], excluded: Collection[str] = ()
) -> list[tuple[str, list[Cell]]]:
    """Return a row for each label, with a cell for each model."""
    rows = []
    for label in labels:
        best = best_models(found, label, excluded)
        rows.append((str(label), [Cell(str(found[m].get(label, "")), m in best) for m in found]))
    return rows


def _note(table: pd.DataFrame) -> str:
    return f"{describe_seeds(table).capitalize()}. The lowest is bold."
