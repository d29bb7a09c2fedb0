"""What each model relies on, from the rows of `probes.csv`."""

from typing import NamedTuple

import pandas as pd

from shiftlab.analysis.estimates import summarize

USE_THRESHOLD = 0.01
"""An input is in use if disturbing it raises the validation error by this share."""


def error_rises(probes: pd.DataFrame) -> pd.DataFrame:
    """Return the `mean` rise of the error for each model and each way to disturb an input."""
    rows = probes[probes.metric.str.startswith("error_rise")]
    return summarize(rows, ["model", "input", "name", "metric"])


class ChannelUse(NamedTuple):
    """The mean rise of a model's error when a feature channel is disturbed in either way."""

    shuffled: float
    stretched: float

    @property
    def in_use(self) -> bool:
        return not (self.shuffled < USE_THRESHOLD and self.stretched < USE_THRESHOLD)


def channel_use(probes: pd.DataFrame, model: str) -> dict[str, ChannelUse]:
    rises = error_rises(probes[(probes.model == model) & (probes.input == "channel")])
    table = rises.pivot(index="name", columns="metric", values="mean")
    table = table.reindex(columns=["error_rise", "error_rise_stretched"])
    return {name: ChannelUse(*values) for name, *values in table.itertuples()}


def findings(probes: pd.DataFrame, models: list[str]) -> list[str]:
    """Return sentences on which models use each channel, and on whose latents have collapsed."""
    uses, lines = {model: channel_use(probes, model) for model in models}, []
    for name in probes.name[probes.input == "channel"].unique():
        found = {model: use[name] for model, use in uses.items() if name in use}
        users = [
            f"{model} (error {use.shuffled:+z.0%} if shuffled, {use.stretched:+z.0%} if stretched)"
            for model, use in found.items()
            if use.in_use
        ]
        others = [model for model, use in found.items() if not use.in_use]
        lines.append(f"Leans on channel {name}: {', '.join(users) or 'no model'}")
        if users and others:
            lines.append(f"Does not lean on it: {', '.join(others)}")
    for model in models:
        latents = probes[(probes.input == "latent") & (probes.model == model)]
        by_name = latents.groupby("name", sort=False)
        if states := ", ".join(f"{name} {_latent_state(rows)}" for name, rows in by_name):
            lines.append(f"Latents of {model}: {states}")
    return lines


def _latent_state(latent: pd.DataFrame) -> str:
    rise = latent.value[latent.metric == "error_rise"]
    state, seeds = "COLLAPSED", int((latent.value[latent.metric == "active_dimensions"] == 0).sum())
    if not seeds:
        state, seeds = "UNUSED", int((rise < USE_THRESHOLD).sum())
    share = f" in {seeds} of {len(rise)} seeds" if 0 < seeds < len(rise) else ""
    return f"{state if seeds else 'in use'}{share} ({rise.mean():+z.0%})"
