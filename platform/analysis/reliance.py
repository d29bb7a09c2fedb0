"""What each model relies on, from the rows of `probes.csv`."""

from __future__ import annotations

import pandas as pd

from shiftlab.analysis.estimates import summarize

LEANS_FROM = 0.01
"""An input is in use if disturbing it raises the validation error by this share."""


def error_rises(probes: pd.DataFrame) -> pd.DataFrame:
    """Return the `mean` rise of the error for each model and each way to disturb an input."""
    rows = probes[probes.metric.str.startswith("error_rise")]
    return summarize(rows, ["model", "input", "name", "metric"])


def channel_use(probes: pd.DataFrame, model: str) -> dict[str, tuple[bool, float, float]]:
    """Return for each channel whether the model leans on it, and the rises behind that."""
    rises = error_rises(probes[(probes.model == model) & (probes.input == "channel")])
    table = rises.pivot(index="name", columns="metric", values="mean")
    table = table.reindex(index=rises.name.unique(), columns=["error_rise", "error_rise_stretched"])
    return {
        name: (not (shuffled < LEANS_FROM and stretched < LEANS_FROM), shuffled, stretched)
        for name, shuffled, stretched in table.itertuples()
    }


def findings(probes: pd.DataFrame, models: list[str]) -> list[str]:
    """Say who leans on each feature channel, and whether each model's latents have collapsed."""
    uses, lines = {model: channel_use(probes, model) for model in models}, []
    for name in probes.name[probes.input == "channel"].unique():
        found = {model: use[name] for model, use in uses.items() if name in use}
        leaning = [
            f"{model} (error {shuffled:+z.0%} if shuffled, {stretched:+z.0%} if stretched)"
            for model, (leans, shuffled, stretched) in found.items()
            if leans
        ]
        others = [model for model, (leans, *_) in found.items() if not leans]
        lines.append(f"Leans on channel {name}: {', '.join(leaning) or 'no model'}")
        if leaning and others:
            lines.append(f"Does not lean on it: {', '.join(others)}")
    for model in models:
        latents = probes[(probes.input == "latent") & (probes.model == model)]
        if states := [f"{n} {_state(rows)}" for n, rows in latents.groupby("name", sort=False)]:
            lines.append(f"Latents of {model}: {', '.join(states)}")
    return lines


def _state(latent: pd.DataFrame) -> str:
    rise = latent.value[latent.metric == "error_rise"]
    state, seeds = "COLLAPSED", int((latent.value[latent.metric == "active_dimensions"] == 0).sum())
    if not seeds:
        state, seeds = "UNUSED", int((rise < LEANS_FROM).sum())
    share = f" in {seeds} of {len(rise)} seeds" if 0 < seeds < len(rise) else ""
    return f"{state if seeds else 'in use'}{share} ({rise.mean():+z.0%})"
