"""The table, the plot and the findings that end a run."""

from __future__ import annotations

import math

import pandas as pd
from rich.console import Console
from rich.text import Text

from shiftlab.config.selection import rule_of, without_rule
from shiftlab.rendering.terminal.console import line, say
from shiftlab.rendering.terminal.grid import Estimate, estimates, show_grid
from shiftlab.rendering.terminal.plots import scatter
from shiftlab.storage.folder import Run
from shiftlab.storage.migrations import OLD, OLD_SCORES, retraining

LEANS_FROM = 0.01
"""An input is in use if disturbing it raises the validation error by this share."""
PLOT_HEIGHT = 4
FEW_DOMAINS = 3
"""With more, the screen has no room for MMD² and NLL. They are in `results.csv`."""
MANY_FORECASTS = 20
"""The best of more flatters a model, so the error of one is shown beside it."""
_MISSING = Estimate(math.nan)


def protocol(run: Run, table: pd.DataFrame) -> str:
    kind = f"Joint best-of-{run.experiment.source.best_of} ADE in {run.manifest['unit']}"
    return f"{kind}, {over_seeds(table)}, diverse sampler"


def over_seeds(table: pd.DataFrame) -> str:
    seeds = table.seed.nunique()
    return f"mean ± s.e. of {seeds} seeds" if seeds > 1 else "one seed"


def show_summary(console: Console, run: Run) -> None:
    """Show the results in the run's own test domains, and what each model relies on."""
    results, models = run.results.read(), list(run.experiment.models)
    domains = run.manifest["test_domains"]
    old = bool(results.domain.isin([name + OLD for name in domains]).any())
    domains = [name + OLD * old for name in domains]
    order = {name: index for index, name in enumerate(models)}
    results = results[results.domain.isin(domains) & results.model.isin(models)]
    if results.empty:
        return
    results = results.assign(order=results.model.map(order))
    show_scores(console, run, results.sort_values("order", kind="stable"), domains)
    for finding in (*findings(run.probes.read(), models), *oracle_losses(results)):
        say(console, finding)
    if ends := run.manifest.get("ends"):
        say(console, f"Tested on the end of the training tracks, after a gap: {', '.join(ends)}")
    if old:
        say(console, f"{OLD_SCORES} {retraining(run)}", "yellow")
    say(console, f"Saved in {run}", "dim")


def show_scores(
    console: Console, run: Run, results: pd.DataFrame, domains: list[str] | None = None
) -> None:
    """Show each model in each domain, and more of its worst domain."""
    domains = domains or list(results.domain.unique())
    ade = estimates(results, "joint_ade", "domain")
    details = {
        " its FDE": estimates(results, "joint_fde", "domain"),
        " iid ADE": estimates(results, "joint_ade@iid", "domain"),
    }
    if len(domains) <= FEW_DOMAINS:
        details |= _distribution_rows(results)
    honest = [scores for model, scores in ade.items() if rule_of(model) != "oracle"]
    best = {d: min((s.get(d, _MISSING).mean for s in honest), default=None) for d in domains}
    columns = {}
    for model, scores in ade.items():
        worst = worst_domain(scores)
        flat = len({f"{score.mean:.4g}" for score in scores.values()}) == 1 < len(scores)
        cells = [scores.get(domain, _MISSING) for domain in domains]
        columns[model] = [
            *(
                line(str(cell), "green" if cell.mean == best[domain] else "")
                for domain, cell in zip(domains, cells, strict=True)
            ),
            line("all equal" if flat else worst, "bold"),
            *(line(str(detail.get(model, {}).get(worst, ""))) for detail in details.values()),
        ]
    say(console, protocol(run, results), "bold")
    show_grid(console, ["domain", *domains, "worst", *details], columns)
    if " MMD²" in details:
        cases = "agents" if (results.metric == "mmd2@agent").any() else "scenes"
        test = f"; a small p: further from the truth than {results.model.iloc[0]}"
        say(console, f"MMD² ×10³ over {cases}{test * (' its p' in details)}", "dim")
    if run.experiment.source.best_of > MANY_FORECASTS:
        say(console, "ADE of a single forecast", "bold")
        single = estimates(results, "joint_ade@1", "domain").items()
        columns = {m: [line(str(s.get(d, _MISSING))) for d in domains] for m, s in single}
        show_grid(console, ["domain", *domains], columns)
    if len(domains) > 1:
        series = {m: [s.get(d, _MISSING).mean for d in domains] for m, s in ade.items()}
        show_plot(console, series, domains)


def _distribution_rows(results: pd.DataFrame) -> dict[str, dict[str, dict[str, Estimate]]]:
    """Return the rows on distributions and relations that any model has."""
    squared = results.replace({"metric": {"mmd2@agent": "mmd2"}})
    found = {
        " MMD²": estimates(squared.assign(value=1000 * results.value), "mmd2", "domain"),
        " its p": estimates(results, f"mmd2_p@{results.model.iloc[0]}", "domain"),
        " NLL": estimates(results, "nll", "domain"),
        " signs": estimates(results, "sign_accuracy", "domain"),
    }
    return {label: values for label, values in found.items() if values}


def show_plot(console: Console, series: dict[str, list[float]], ticks: list[str]) -> None:
    if not console.options.ascii_only:
        console.print(Text("\n").join(scatter(series, ticks, console.width, PLOT_HEIGHT)))


def worst_domain(scores: dict[str, Estimate]) -> str:
    """Return the domain with the largest error. One without a finite error is the worst."""
    return max(scores, key=lambda domain: (math.isnan(scores[domain].mean), scores[domain].mean))


def oracle_losses(results: pd.DataFrame) -> list[str]:
    """Say how much each rule's mean error over the test domains exceeds its oracle's."""
    ade = results[results.metric == "joint_ade"].groupby(["model", "seed"], sort=False).value.mean()
    models, lines = list(ade.index.unique("model")), []
    for oracle in (model for model in models if rule_of(model) == "oracle"):
        lines.append(f"{oracle} was chosen on the test domains, so it is no fair result")
        for model in models:
            if model != oracle and without_rule(model) == without_rule(oracle):
                gaps = (ade[model] - ade[oracle]).dropna()
                if len(gaps):
                    share = gaps.mean() / max(ade[oracle].mean(), 1e-12)
                    lines.append(
                        f"The rule {rule_of(model)} ({model}) loses {Estimate.of(gaps)} "
                        f"({share:+z.1%}) of mean ADE against it"
                    )
    return lines


def findings(probes: pd.DataFrame, models: list[str]) -> list[str]:
    """Say who leans on each feature channel, and whether each model's latents have collapsed."""

    def measured(kind: str, name: str, model: str, metric: str) -> pd.Series[float]:
        asked = (probes.input == kind) & (probes.name == name) & (probes.metric == metric)
        return probes.value[asked & (probes.model == model)]

    models = [model for model in models if (probes.model == model).any()]
    lines = []
    for name in probes.name[probes.input == "channel"].unique():
        leaning, others = [], []
        for model in models:
            shuffled = measured("channel", name, model, "error_rise").mean()
            stretched = measured("channel", name, model, "error_rise_stretched").mean()
            if shuffled < LEANS_FROM and stretched < LEANS_FROM:
                others.append(model)
            else:
                rises = f"{shuffled:+z.0%} if shuffled, {stretched:+z.0%} if stretched"
                leaning.append(f"{model} (error {rises})")
        lines.append(f"Leans on channel {name}: {', '.join(leaning) or 'no model'}")
        if leaning and others:
            lines.append(f"Does not lean on it: {', '.join(others)}")
    for model in models:
        states = []
        for name in probes.name[(probes.input == "latent") & (probes.model == model)].unique():
            rise = measured("latent", name, model, "error_rise")
            active = measured("latent", name, model, "active_dimensions")
            state, seeds = "COLLAPSED", int((active == 0).sum())
            if not seeds:
                state, seeds = "UNUSED", int((rise < LEANS_FROM).sum())
            share = f" in {seeds} of {len(rise)} seeds" if 0 < seeds < len(rise) else ""
            states.append(f"{name} {state if seeds else 'in use'}{share} ({rise.mean():+z.0%})")
        if states:
            lines.append(f"Latents of {model}: {', '.join(states)}")
    return lines
