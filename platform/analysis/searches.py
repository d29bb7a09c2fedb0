"""What each searched setting did to the validation score."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from matplotlib.figure import Figure

from shiftlab.analysis.results import Results
from shiftlab.config.models import ModelPlan
from shiftlab.models.settings import Range
from shiftlab.rendering.figures.charts import MOST_PANELS, grid
from shiftlab.rendering.report.sheets import Cell, Sheet
from shiftlab.rendering.terminal.console import settings_text
from shiftlab.storage.trials import Standings, Trial, TrialLog

FEWEST_TRIALS = 5
"""With fewer, no importance is given."""
SOUND_FROM = 20
MOST_CURVES = 100
COLOURS = {"complete": "C0", "pruned": "0.6"}


@dataclass(frozen=True)
class Searched:
    label: str
    plan: ModelPlan
    standings: Standings
    winner: Trial
    unit: str

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.standings.ended if trial.score is not None]

    def sheet(self) -> Sheet:
        trials, shares = self.scored, self.importance()
        rows = [
            (
                key,
                [
                    Cell(_range(span)),
                    Cell(_value(self.winner.settings[key])),
                    Cell(f"{shares[key]:.0%}" if shares else ""),
                ],
            )
            for key, span in sorted(
                self.plan.space.items(), key=lambda pair: -shares.get(pair[0], 0)
            )
        ]
        states = ", ".join(f"{count} {state}" for state, count in self.standings.states.items())
        scores = [trial.score or 0 for trial in trials]
        note = f"Trials: {states}. Scores: {min(scores):.4g} to {max(scores):.4g} {self.unit}."
        if shares:
            note += (
                " Importance is by PED-ANOVA: how much a setting tells the best quarter from all."
            )
            note += f" With under {SOUND_FROM} trials it is rough." * (len(trials) < SOUND_FROM)
        elif len(trials) < FEWEST_TRIALS:
            note += f" Importance takes {FEWEST_TRIALS} trials."
        return Sheet(
            f"The search of {self.label}",
            note,
            ["setting", "searched", "chosen", "importance"],
            rows,
        )

    def importance(self) -> dict[str, float]:
        """A stopped trial counts with the score that it had reached."""
        if len(self.scored) < FEWEST_TRIALS or not find_spec("optuna"):
            return {}
        from shiftlab.execution.study import importance

        return importance(self.plan, [replace(trial, state="complete") for trial in self.scored])

    def chart(self) -> Figure:
        space, trials = list(self.plan.space.items())[: MOST_PANELS - 1], self.scored
        figure, (*axes, curves) = grid(len(space) + 1, 3 if len(space) in (4, 5) else 4, height=2.4)
        colours = ["C3" if trial is self.winner else COLOURS[trial.state] for trial in trials]
        for panel, (key, span) in zip(axes, space, strict=True):
            values = [trial.settings[key] for trial in trials]
            if isinstance(span, list):
                values = list(map(span.index, values))
                panel.set_xticks(range(len(span)), list(map(_value, span)))
                panel.set_xlim(-0.5, len(span) - 0.5)
            elif span.log:
                panel.set_xscale("log")
                ticks = [span.low, math.sqrt(span.low * span.high), span.high]
                panel.set_xticks(
                    ticks, [f"{tick:.2g}" if tick < 100 else f"{tick:.0f}" for tick in ticks]
                )
                panel.set_xticks([], minor=True)
                panel.set_xlim(span.low / 1.15, span.high * 1.15)
            panel.scatter(
                values, [trial.score or 0 for trial in trials], c=colours, s=22, alpha=0.85
            )
            panel.set(xlabel=key)
        for trial, colour in zip(trials, colours, strict=True):
            if trial is self.winner or trial.number % (1 + len(trials) // MOST_CURVES) == 0:
                checks = range(1, len(trial.curve) + 1)
                curves.plot(
                    checks, trial.curve, color=colour, lw=1, zorder=2 + (trial is self.winner)
                )
        curves.set(xlabel="validations so far")
        figure.supylabel(f"score in {self.unit}", fontsize="medium")
        return figure


def searches_of(evidence: Results) -> Iterator[Searched]:
    for part in evidence.parts:
        log = TrialLog(part.run.store)
        for name, plan in part.run.experiment.models.items():
            if winner := log.standings[name].winner:
                label = part.prefix + name + f", with {part.place} held out" * bool(part.place)
                yield Searched(label, plan, log.standings[name], winner, evidence.unit)


def _value(value: Any) -> str:
    return settings_text({"": value}).removeprefix("=")


def _range(span: Range | list[Any]) -> str:
    if isinstance(span, list):
        return ", ".join(map(_value, span))
    return f"{_value(span.low)} to {_value(span.high)}{', log scale' * span.log}"
