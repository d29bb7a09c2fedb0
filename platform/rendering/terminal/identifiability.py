"""What `identify` shows."""

from __future__ import annotations

import pandas as pd
from rich.console import Console

from shiftlab.rendering.terminal.console import line, say
from shiftlab.rendering.terminal.grid import estimates, show_grid
from shiftlab.rendering.terminal.summary import over_seeds
from shiftlab.storage.folder import Run

LABELS = {
    "weak_mcc@paper": "weak MCC, as GCRL's authors",
    "strong_mcc@paper": "strong MCC, as GCRL's authors",
    "weak_mcc": "weak MCC, on other scenes",
    "strong_mcc": "strong MCC, dimensions matched",
    "joint_ade@alone": "ADE from it alone",
    "joint_fde@alone": "FDE from it alone",
    "joint_ade@all": "ADE from all latents",
    "joint_fde@all": "FDE from all latents",
}


def show_identifiability(console: Console, run: Run, table: pd.DataFrame) -> None:
    """Show a column for each latent of each model."""
    named = table.assign(model=table.model + " " + table.name)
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
        f"Errors are joint best-of-{run.experiment.source.best_of}, in {run.manifest['unit']}",
    )
    if "weak_mcc" not in metrics:
        say(console, "MCC compares seeds. Run the sweep again with seeds=2 or more", "yellow")
