"""The tables of a report, before they are written in any markup."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from shiftlab.analysis.results import Results
from shiftlab.config.selection import rule_of
from shiftlab.rendering.terminal.grid import Estimate, estimates
from shiftlab.rendering.terminal.summary import over_seeds, worst_domain
from shiftlab.storage.splits import MEAN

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
class Sheet:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Cell]]]
    totals: Sequence[tuple[str, Sequence[Cell]]] = field(default=())
    """Rows that sum up the others."""


def error_sheets(evidence: Results) -> list[Sheet]:
    """The first is the one that the verdict rests on."""
    k, unit = evidence.best_of, evidence.unit
    titles = {
        "joint_ade": f"Joint best-of-{k} ADE in {unit}",
        "joint_fde": f"Joint best-of-{k} FDE in {unit}",
        "ade": f"Marginal best-of-{k} ADE in {unit}",
        "fde": f"Marginal best-of-{k} FDE in {unit}",
        "joint_ade@iid": f"Joint ADE of the best of {k} independent draws, in {unit}",
        "joint_ade@1": f"ADE of a single forecast in {unit}",
    }
    return [
        _by_domain(evidence, evidence.results, metric, title) for metric, title in titles.items()
    ]


def collision_sheets(evidence: Results) -> list[Sheet]:
    results = evidence.results[evidence.results.metric.str.startswith("collision_rate")]
    if results.empty:
        return []
    results = results.assign(value=100 * results.value)
    truth = results[results.metric == "collision_rate@truth"].drop_duplicates("domain")
    results = pd.concat([results, truth.assign(model="the truth", metric="collision_rate")])
    return [_by_domain(evidence, results, "collision_rate", "Collision rate in %", ["the truth"])]


def adaptation_sheets(evidence: Results) -> Iterator[Sheet]:
    table = evidence.adaptation
    for domain, rows in table.assign(model=table.model + " " + table.method).groupby(
        "domain", sort=False
    ):
        found, shots = estimates(rows, "joint_ade", "shots"), map(str, sorted(rows.shots.unique()))
        title = (
            f"Joint best-of-{evidence.best_of} ADE in {evidence.unit} after adapting to {domain}"
        )
        lines = [(count, _row(found, count)) for count in shots]
        yield Sheet(title, _note(rows), ["scenes", *found], lines)
    rows = evidence.results[~evidence.results.model.isin(evidence.models)]
    if found := estimates(rows, "joint_ade", "domain"):
        lines = [(domain, _row(found, domain)) for domain in rows.domain.unique()]
        title = f"Joint best-of-{evidence.best_of} ADE in {evidence.unit} of adapted models"
        yield Sheet(title, _note(rows), ["domain", *found], lines)


def reliance_sheets(evidence: Results) -> list[Sheet]:
    probes = evidence.probes
    kind = probes.input + " " + probes.name.where(probes.input == "tracks", probes.metric)
    labels = [
        DISTURBED.get(key, "").format(name) for key, name in zip(kind, probes.name, strict=True)
    ]
    labelled = probes.assign(name=labels).query("name != ''")
    if labelled.empty:
        return []
    rises = labelled.groupby(["name", "model"], sort=False).value.mean().to_dict()
    models = [model for model in evidence.models if (labelled.model == model).any()]
    rows = [
        (name, [Cell(f"{rises[name, m]:+z.1%}" if (name, m) in rises else "") for m in models])
        for name in sorted(labelled.name.unique())
    ]
    note = "Mean over seeds. The error is marginal ADE for agents and tracks, and else joint ADE."
    return [
        Sheet(
            "Rise of the validation error when an input is disturbed",
            note,
            ["input", *models],
            rows,
        )
    ]


def summary_table(evidence: Results) -> pd.DataFrame:
    """Return every metric's mean and standard error over seeds. One seed has no error."""
    groups = evidence.results.groupby(["model", "domain", "metric"], sort=False).value
    found = {
        "mean": groups.mean(skipna=False),
        "standard_error": groups.sem(),
        "seeds": groups.size(),
    }
    return pd.DataFrame(found).reset_index().assign(unit=evidence.unit)


def _by_domain(
    evidence: Results, results: pd.DataFrame, metric: str, title: str, others: Sequence[str] = ()
) -> Sheet:
    results = results[results.metric == metric]
    found = estimates(results, metric, "domain")
    found = {model: found[model] for model in (*evidence.models, *others) if model in found}
    domains = [d for d in evidence.domains if any(d in scores for scores in found.values())]
    judged = [domain for domain in evidence.judged if domain in domains]
    if evidence.parts[0].place and set(judged) == {part.place for part in evidence.parts}:
        domains = [domain for domain in domains if domain != MEAN]  # the same as the total
    mean = "mean of all" if "mean" in domains else "mean"
    totals: dict[str, dict[str, Estimate]] = {model: {} for model in found}
    for model, scores in found.items():
        if len(judged) > 1 and scores.keys() >= set(judged):
            own = results[(results.model == model) & results.domain.isin(judged)]
            seeds = own.groupby("seed").value
            totals[model][mean] = Estimate.of(seeds.mean(skipna=False)[seeds.size() == len(judged)])
            totals[model]["worst"] = scores[worst_domain({d: scores[d] for d in judged})]
    note = _note(results)
    if len(judged) > 1:
        which = "the domains" if judged == domains else f"the {len(judged)} domains of the verdict"
        note += f" The last two rows are over {which}."
    return Sheet(
        title,
        note,
        ["domain", *found],
        [(domain, _row(found, domain, others)) for domain in domains],
        [(label, _row(totals, label, others)) for label in (mean, "worst") if len(judged) > 1],
    )


def _row(
    found: Mapping[str, Mapping[str, Estimate]], label: str, others: Sequence[str] = ()
) -> list[Cell]:
    own = {model: scores[label] for model, scores in found.items() if label in scores}
    fair = {
        m: e.mean
        for m, e in own.items()
        if rule_of(m) != "oracle" and m not in others and math.isfinite(e.mean)
    }
    best = min(fair.values()) if len(set(fair.values())) > 1 else math.nan
    return [Cell(str(own.get(model, "")), fair.get(model) == best) for model in found]


def _note(table: pd.DataFrame) -> str:
    oracle = any(rule_of(model) == "oracle" for model in table.model.unique())
    note = f"{over_seeds(table).capitalize()}. The lowest is bold."
    return note + " An oracle was chosen on the test domains, and is no fair result." * oracle
