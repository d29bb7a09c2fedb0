"""The summary of a sweep over several splits."""

from __future__ import annotations

from rich.console import Console

from shiftlab.rendering.terminal.console import line, say
from shiftlab.rendering.terminal.grid import estimates, show_grid
from shiftlab.rendering.terminal.summary import oracle_losses, over_seeds, show_summary
from shiftlab.storage.folder import Run
from shiftlab.storage.splits import MEAN, Splits


def show_run(console: Console, run: Run) -> None:
    """Show the summary that suits the run."""
    if run.experiment.source.holdouts():
        _show_splits(console, Splits(run))
    else:
        show_summary(console, run)


def _show_splits(console: Console, splits: Splits) -> None:
    """Show each split under the last shift and the mean under each, in both kinds of best-of-K."""
    whole, results = splits.whole, splits.whole.results.read()
    results = results[results.model.isin(list(whole.experiment.models))]
    if results.empty:
        return
    first = next(run for run in splits.runs.values() if run.exists()).manifest
    shifts = [f"/{name}" if "=" in name else "" for name in first["test_domains"]]
    means = [MEAN + shift for shift in shifts]
    domains = [place + shifts[-1] for place in splits.runs] + means
    domains = [domain for domain in domains if (results.domain == domain).any()]
    models = [model for model in whole.experiment.models if (results.model == model).any()]
    for kind, prefix in (("Joint", "joint_"), ("Marginal", "")):
        rows = [(domain, domain, "") for domain in domains]
        if means[-1] in domains:
            rows.append((" iid draws", means[-1], "@iid"))
        found = {
            name + sampler: estimates(results, prefix + name + sampler, "domain")
            for name in ("ade", "fde")
            for sampler in ("", "@iid")
        }
        columns = {}
        for model in models:
            pairs = [
                [found[name + sampler][model].get(domain) for name in ("ade", "fde")]
                for _, domain, sampler in rows
            ]
            columns[model] = [line(" / ".join(str(e) for e in pair if e)) for pair in pairs]
        about = f"best-of-{whole.experiment.source.best_of} ADE / FDE in {first['unit']}"
        say(console, f"{kind} {about}, {over_seeds(results)}, diverse sampler", "bold")
        show_grid(console, ["domain", *(label for label, *_ in rows)], columns)
    for finding in oracle_losses(results[results.domain.isin(means)]):
        say(console, finding)
    say(console, f"Saved in {whole}", "dim")
