"""The tables, the plot and the findings that end a run."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd
from rich.console import Console

from shiftlab.analysis.comparisons import best_models, oracle_losses
from shiftlab.analysis.estimates import MISSING, Estimates, estimates, over_seeds, worst_domain
from shiftlab.analysis.reliance import findings
from shiftlab.analysis.results import Results
from shiftlab.analysis.verdict import Verdict
from shiftlab.envs.domain import Domain
from shiftlab.metrics.registry import METRICS
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.rendering.terminal.console import line, say
from shiftlab.rendering.terminal.grid import show_grid
from shiftlab.rendering.terminal.plots import show_plot
from shiftlab.storage.migrations import OLD, OLD_SCORES, retraining
from shiftlab.storage.run import Run
from shiftlab.storage.splits import MEAN

FEW_DOMAINS = 3
"""With more, the screen has no room for MMD² and NLL. They are in `results.csv`."""
MANY_FORECASTS = 20
"""The best of more flatters a model, so the error of one is shown beside it."""


def protocol(results: Results, table: pd.DataFrame) -> str:
    diverse = ", diverse sampler" * (results.scorer.sampler is Sampler.DIVERSE)
    return f"{results.heading()}, {over_seeds(table)}{diverse}"


def show_summary(console: Console, run: Run) -> None:
    """Show the results in the run's own test domains, and what each model relies on."""
    results = Results.of(run)
    if not results.models:
        return
    scores = results.scores[results.scores.domain.isin(results.swept)]
    scores = pd.concat([scores[scores.model == model] for model in results.models])
    if results.holdouts:
        _show_splits(console, results, scores)
        scores = scores[[Domain.named(name).places == (MEAN,) for name in scores.domain]]
    else:
        show_scores(console, results, scores, results.swept)
        for finding in findings(results.probes, results.models):
            say(console, finding)
    for finding in oracle_losses(scores, results.plans, results.scorer):
        say(console, finding)
    if ends := run.manifest.get("ends"):
        say(console, f"Tested on the end of the training tracks, after a gap: {', '.join(ends)}")
    if results.swept[0].endswith(OLD):
        say(console, f"{OLD_SCORES} {retraining(run)}", "yellow")
    say(console, f"Saved in {run}", "dim")


def show_scores(
    console: Console, results: Results, table: pd.DataFrame, domains: list[str] | None = None
) -> None:
    """Show each model in each domain, and more of its worst domain."""
    domains, scorer = domains or list(table.domain.unique()), results.scorer
    errors = estimates(table, scorer)
    details = {label: estimates(table, each) for label, each in detail_rows(scorer).items()}
    if len(domains) <= FEW_DOMAINS:
        details |= _distribution_rows(table)
    best = {domain: best_models(errors, domain, results.oracles) for domain in domains}
    columns = {}
    for model, own in errors.items():
        worst = worst_domain(own)
        flat = len({f"{each.mean:.4g}" for each in own.values()}) == 1 < len(own)
        columns[model] = [
            *(line(str(own.get(d, MISSING)), "green" * (model in best[d])) for d in domains),
            line("all equal" if flat else worst, "bold"),
            *(line(str(detail.get(model, {}).get(worst, ""))) for detail in details.values()),
        ]
    say(console, protocol(results, table), "bold")
    show_grid(console, ["domain", *domains, "worst", *details], columns)
    if " MMD²" in details:
        cases = "agents" if (table.metric == "mmd2@agent").any() else "scenes"
        test = f"; a small p: further from the truth than {table.model.iloc[0]}"
        say(console, f"MMD² ×10³ over {cases}{test * (' its p' in details)}", "dim")
    if scorer.sampler.count(results.best_of) > MANY_FORECASTS:
        say(console, (single := scorer.using(Sampler.SINGLE)).describe(), "bold")
        found = estimates(table, single).items()
        columns = {m: [line(str(own.get(d, MISSING))) for d in domains] for m, own in found}
        show_grid(console, ["domain", *domains], columns)
    if len(domains) > 1:
        show_plot(console, errors, domains)


def detail_rows(scorer: Scorer) -> dict[str, Scorer]:
    """Return what is shown below a table's own metric, by the label of its row."""
    rows = {f" its {each.metric.label}": each for each in scorer.family() if each != scorer}
    if scorer.sampler is not Sampler.INDEPENDENT:
        rows[f" iid {scorer.metric.label}"] = scorer.using(Sampler.INDEPENDENT)
    return rows


def _distribution_rows(table: pd.DataFrame) -> dict[str, Estimates]:
    """Return the rows on distributions and relations that any model has."""
    squared = table.replace({"metric": {"mmd2@agent": "mmd2"}})
    found = {
        " MMD²": estimates(squared.assign(value=1000 * table.value), "mmd2"),
        " its p": estimates(table, f"mmd2_p@{table.model.iloc[0]}"),
        " NLL": estimates(table, "nll"),
        " signs": estimates(table, "sign_accuracy"),
    }
    return {label: values for label, values in found.items() if values}


def _show_splits(console: Console, results: Results, table: pd.DataFrame) -> None:
    """Show a table for each family of metrics, such as the joint ADE / FDE."""
    rows = [(name, name, Sampler.DIVERSE) for name in results.swept if name in results.domains]
    if (mean := results.swept[-1]) in results.domains:
        rows.append((" iid draws", mean, Sampler.INDEPENDENT))
        rows += [(" single", mean, Sampler.SINGLE)] * (results.scorer.sampler is Sampler.SINGLE)
    for family in dict.fromkeys(tuple(Scorer(each).family()) for each in METRICS.values()):
        found = {s: [estimates(table, each.using(s)) for each in family] for s in Sampler}
        columns = {}
        for model in results.models:
            cells = ([each.get(model, {}).get(name) for each in found[s]] for _, name, s in rows)
            columns[model] = [line(" / ".join(str(e) for e in cell if e)) for cell in cells]
        labels = " / ".join(each.metric.label for each in family)
        heading = results.heading(Scorer(replace(family[0].metric, label=labels)))
        say(console, f"{heading}, {over_seeds(table)}, diverse sampler", "bold")
        show_grid(console, ["domain", *(label for label, *_ in rows)], columns)


def show_verdict(console: Console, verdict: Verdict, title: str = "") -> None:
    console.print()
    say(console, f"{title}: " * bool(title) + verdict.headline, "bold")
    for topic, text in verdict.points:
        say(console, f"{topic}: {text}")
