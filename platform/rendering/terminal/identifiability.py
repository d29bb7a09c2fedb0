"""What `identify` shows."""

from __future__ import annotations

import pandas as pd
from rich.console import Console

from shiftlab.analysis.estimates import estimates, over_seeds
from shiftlab.analysis.results import Results
from shiftlab.metrics.scorer import Scorer
from shiftlab.rendering.terminal.console import line, say
from shiftlab.rendering.terminal.grid import show_grid

LABELS = {
    "weak_mcc@paper": "weak MCC, as GCRL's authors",
    "strong_mcc@paper": "strong MCC, as GCRL's authors",
    "weak_mcc": "weak MCC, on other scenes",
    "strong_mcc": "strong MCC, dimensions matched",
} | {
    f"{each}@{suffix}": f"{each.metric.label} from {text}"
    for suffix, text in (("alone", "it alone"), ("all", "all latents"))
    for each in Scorer().family()
}


def show_identifiability(console: Console, results: Results, table: pd.DataFrame) -> None:
    """Show a column for each latent of each model."""
    named = table.assign(model=table.filter(["holdout", "model", "name"]).agg(" ".join, axis=1))
    metrics = list(table.metric.unique())
    found = [estimates(named, metric, "metric") for metric in metrics]
    columns = {
        latent: [
            line(str(each.get(latent, {}).get(m, "")))
            for m, each in zip(metrics, found, strict=True)
        ]
        for latent in named.model.unique()
    }
    labels = [
        LABELS.get(metric, metric.replace("r2_", "R² for ").replace("@test", ", test domains"))
        for metric in metrics
    ]
    say(console, f"Latents on the validation scenes, {over_seeds(table)}", "bold")
    show_grid(console, ["", *labels], columns)
    say(
        console,
        f"Errors are joint best-of-{results.best_of}, in {results.unit}",
    )
    if "weak_mcc" not in metrics:
        say(console, "MCC compares seeds. Run the sweep again with seeds=2 or more", "yellow")
